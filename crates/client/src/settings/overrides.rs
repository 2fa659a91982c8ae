//! Finds what would keep a set of costs from taking effect whole.
//!
//! The costs mean something only beside each other. If one page cost moved and the other did not,
//! the planner would work with a ratio that nobody has measured or chosen.

use anyhow::Result;
use cvmtune_model::{Setting, Units};

use super::{InForce, Source};
use crate::connection::Client;

/// Finds each role, database or tablespace that sets one page cost and takes the other from the server.
/// The columns are the start of an ALTER statement for it, and the page cost that it sets.
const SPLIT_PAGE_COSTS: &str = "
    SELECT scope, min(name) FROM (
        SELECT CASE WHEN setrole = 0 AND setdatabase <> 0 THEN format('DATABASE %I', datname)
                    ELSE concat('ROLE ', coalesce(quote_ident(rolname), 'ALL'), ' IN DATABASE ' || quote_ident(datname)) END,
               setconfig
        FROM pg_db_role_setting LEFT JOIN pg_roles role ON role.oid = setrole LEFT JOIN pg_database base ON base.oid = setdatabase
        UNION ALL SELECT format('TABLESPACE %I', spcname), spcoptions FROM pg_tablespace
    ) scopes (scope, settings), unnest(settings) AS setting, lower(split_part(setting, '=', 1)) AS name
    WHERE name IN ('seq_page_cost', 'random_page_cost') GROUP BY scope HAVING count(*) = 1 ORDER BY scope";

pub struct Overrides {
    /// The overrides that hold for the whole server, or that hide its values from us.
    absolute: Vec<String>,
    /// The overrides that hold for some sessions or tables, which the user may accept.
    partial: Vec<String>,
}

impl Overrides {
    pub fn read(client: &mut Client, units: Units, in_force: &InForce) -> Result<Self> {
        let names_from = |source| {
            let from_there = (in_force.settings.iter()).filter(|&(&setting, current)| {
                units[setting].is_some() && current.source == source
            });
            let names: Vec<_> = from_there.map(|(setting, _)| setting.as_str()).collect();
            (!names.is_empty()).then(|| names.join(" and "))
        };
        let absolute = [
            names_from(Source::CommandLine).map(|names| format!(
                "the server's command line sets {names}, and overrides ALTER SYSTEM; take that off the command line, \
                 or put there all the values that `cvmtune settings apply --format conf` prints"
            )),
            names_from(Source::Session).map(|names| format!(
                "this role, database or DSN sets {names}, which hides the server's value; reset that, or connect as one that sets none"
            )),
        ];
        let mut partial = Vec::new();
        if units[Setting::SeqPageCost].is_some() || units[Setting::RandomPageCost].is_some() {
            for row in client.begin_read()?.query(SPLIT_PAGE_COSTS, &[])? {
                let (scope, name): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
                let name_in_sql = match scope.starts_with("TABLESPACE") {
                    true => format!("({name})"),
                    false => name.into(),
                };
                partial.push(format!(
                    "{scope} sets {name} alone, so its page costs would be at a ratio that nobody measured; \
                     give it both, or run ALTER {scope} RESET {name_in_sql}"
                ));
            }
        }
        Ok(Self {
            absolute: absolute.into_iter().flatten().collect(),
            partial,
        })
    }

    pub fn refusal(&self, accepts_partial: bool) -> Option<String> {
        let partial = self.partial.iter().filter(|_| !accepts_partial);
        let cause = self.absolute.iter().chain(partial).next()?;
        Some(format!("no setting is changed, because {cause}"))
    }

    pub fn warnings(&self) -> Vec<String> {
        [&self.absolute[..], &self.partial].concat()
    }
}
