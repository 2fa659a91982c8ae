//! Keeps a statement from a log or a sample from running with more rights than it had.

mod refusal;
mod roles;
mod rule;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Result, bail};
use cvmtune_client::connection::Server;

use self::roles::Roles;
use self::rule::Author;
use super::role::Role;
use crate::sources::{self, Names, Origin, Query, Refused, Skipped, Workload};

const PRIVILEGED_SETTINGS: &str = "SELECT lower(name) FROM pg_settings WHERE context <> 'user'";

/// Which statements a connection may run, and the role that each begins as.
#[derive(Default)]
pub struct Rights {
    /// The role that the user has named for all of them.
    pub named: Role,
    admitted: HashMap<Origin, Role>,
}

impl Rights {
    /// Moves the queries that may not run among the skipped ones. Fails if that leaves none.
    pub fn admit(
        server: &mut Server,
        workload: &mut Workload,
        named: Option<&str>,
    ) -> Result<Self> {
        let origins = BTreeSet::from_iter(workload.queries.iter().map(|it| it.origin.clone()));
        let mut rights = Self::default();
        let mut is_stood_in_for = false;
        if origins.iter().any(|origin| *origin != Origin::Own) {
            // A log that names some roles has several, so the user's word does not count for the rest.
            let names_roles = origins.iter().any(|it| it.role().is_some());
            let vouched = named.filter(|_| !names_roles);
            let switches = switches(&workload.queries);
            let targets = switches.values().flatten().map(String::as_str);
            let names = origins.iter().filter_map(Origin::role).chain(named);
            let names = Vec::from_iter(names.chain(targets));
            let (login, roles) = read_roles(server, &names)?;
            if named.is_some_and(|name| !roles.0.contains_key(name)) {
                bail!(Role::UNKNOWN);
            }
            let settable = roles.reach(&login, |it| it.can_set);
            let mut reasons = BTreeMap::new();
            for origin in origins.iter().filter(|&origin| *origin != Origin::Own) {
                let Some(name) = origin.role().or(vouched) else {
                    reasons.insert(origin, refusal::UNNAMED.into());
                    continue;
                };
                let could_switch = matches!(origin, Origin::Logged(_));
                let author = Author { name, could_switch };
                if let Some(excess) = rule::excess(&roles, &login, author) {
                    let dsn_for = |user: &str| server.dsn_for(user);
                    let targets = switches.get(origin).map_or(&[][..], Vec::as_slice);
                    let reason = refusal::reason(&roles, &login, author, targets, &excess, dsn_for);
                    reasons.insert(origin, reason);
                    continue;
                }
                let role = match settable.contains(name) {
                    // A sample has its session's settings already.
                    true if !could_switch => Role::without_settings(name),
                    true if name != login => Role::read(&mut server.client, name)?,
                    false if could_switch => Role::only_settings(&mut server.client, name)?,
                    _ => Role::default(),
                };
                if author.had_every_right(&roles) {
                    // The login stands in for every superuser, as it can become none.
                    let is_out_of_reach =
                        |it: String| it == name || roles.leads_to_a_superuser(&it);
                    for query in workload
                        .queries
                        .iter_mut()
                        .filter(|it| it.origin == *origin)
                    {
                        (query.settings)
                            .retain(|it| !sources::role_set_by(it).is_some_and(is_out_of_reach));
                    }
                }
                rights.admitted.insert(origin.clone(), role);
            }
            set_aside(workload, &reasons)?;
            leave_out_privileged_settings(server, &mut workload.queries)?;
            is_stood_in_for =
                named.is_some_and(|name| roles.is_superuser(name)) && !rights.admitted.is_empty();
        }
        // No login that may run a recorded statement can become a superuser.
        if let Some(name) = named.filter(|_| !is_stood_in_for) {
            rights.named = Role::read(&mut server.client, name)?;
        }
        Ok(rights)
    }

    /// Returns `None` for a query that has not been admitted.
    pub fn role_for(&self, query: &Query) -> Option<&Role> {
        match query.origin {
            Origin::Own => Some(&self.named),
            _ => (self.admitted.get(&query.origin)).map(|own| match self.named.is_taken_on() {
                true => &self.named,
                false => own,
            }),
        }
    }
}

/// The roles that each origin's sessions have changed to.
fn switches(queries: &[Query]) -> BTreeMap<Origin, Vec<String>> {
    let mut switches = BTreeMap::<_, Vec<_>>::new();
    for query in queries {
        for role in query
            .settings
            .iter()
            .filter_map(|it| sources::role_set_by(it))
        {
            let known = switches.entry(query.origin.clone()).or_default();
            if !known.contains(&role) {
                known.push(role);
            }
        }
    }
    switches
}

/// Returns the role that logged in, which a pooler's `SET SESSION AUTHORIZATION` may have hidden.
fn read_roles(server: &mut Server, names: &[&str]) -> Result<(String, Roles)> {
    let mut transaction = server.client.begin("READ ONLY")?;
    transaction.set_local(&["SESSION AUTHORIZATION DEFAULT", "jit = off"])?;
    let login = (transaction.query_one("SELECT session_user::text", &[])?).try_get(0)?;
    Ok((login, Roles::read(&mut transaction, names)?))
}

/// Lists each refused role once, with the calls and the time of its statements.
fn set_aside(workload: &mut Workload, reasons: &BTreeMap<&Origin, String>) -> Result<()> {
    let (mut by_origin, mut counted) = (BTreeMap::new(), HashSet::new());
    let is_refused = |query: &mut Query| reasons.contains_key(&query.origin);
    for query in workload.queries.extract_if(.., is_refused) {
        let Some((&origin, reason)) = reasons.get_key_value(&query.origin) else {
            continue;
        };
        let (skipped, refused) = by_origin.entry(origin).or_insert_with(|| {
            let skipped = Skipped {
                name: query.name.clone(),
                reason: reason.clone(),
                occurrences: 0,
            };
            let refused = Refused {
                role: origin.role().map(Into::into),
                reason: reason.clone(),
                calls: 0,
                total_ms: None,
            };
            (skipped, refused)
        });
        skipped.occurrences += query.occurrences;
        if let Some(statement) = query.statement.filter(|it| counted.insert(it.id.clone())) {
            refused.calls += statement.calls;
            let times = refused.total_ms.into_iter().chain(statement.total_ms);
            refused.total_ms = times.reduce(|sum, ms| sum + ms);
        }
    }
    let mut all = Vec::from_iter(by_origin.into_values());
    let size = |it: &Refused| (it.total_ms.unwrap_or(0.0).to_bits(), it.calls);
    all.sort_by_key(|(_, refused)| std::cmp::Reverse(size(refused)));
    let (skipped, refused): (Vec<_>, _) = all.into_iter().unzip();
    workload.refused = refused;
    if workload.queries.is_empty() {
        workload.skipped = skipped;
        bail!(workload.why_nothing_runs(
            "no statement may run on this connection, as none may get more rights than it had"
        ));
    }
    workload.skipped.splice(..0, skipped);
    Ok(())
}

/// A login may have been granted a setting such as `pgaudit.log`, and a replay must stay audited.
fn leave_out_privileged_settings(server: &mut Server, queries: &mut [Query]) -> Result<()> {
    let rows = server.client.query(PRIVILEGED_SETTINGS, &[])?;
    let privileged = rows.iter().map(|row| row.try_get(0));
    let privileged: HashSet<String> = privileged.collect::<Result<_, _>>()?;
    for query in queries.iter_mut().filter(|it| it.origin != Origin::Own) {
        // A name in Unicode escapes could be any.
        query.settings.retain(|setting| {
            !privileged.contains(&sources::setting_name(setting))
                && !Names::of(setting).has_unicode_escapes
        });
        (query.private_settings).retain(|(name, _)| !privileged.contains(&name.to_lowercase()));
    }
    Ok(())
}
