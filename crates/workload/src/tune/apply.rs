//! Puts the winners of the server's worker in force.

use anyhow::{Context, Result, ensure};

use super::{Applied, Handover};
use crate::runner::{Failed, Runner};
use cvmtune_client::connection::{self, Client, Dsn};
use cvmtune_client::statements;

/// A sample stays on the server that took it.
const SERVER: &str =
    "SELECT current_user::text, extract(epoch FROM pg_postmaster_start_time())::text";
const RIGHTS: &str = "
    SELECT has_function_privilege('cvmtune.search(int8, regrole)', 'EXECUTE')
           AND has_function_privilege('cvmtune.apply(int8, regrole, regrole, int8)', 'EXECUTE'),
           pg_has_role('pg_read_all_stats', 'USAGE'), quote_ident(current_user), current_setting('cvmtune.max_trials') <> '0'";

/// The role's own setting is the first of these that exists. The server's shows only through a
/// session that has none of its own.
const ROLE: &str = "
    SELECT r.rolname::text, quote_ident(r.rolname), quote_ident(current_database()), coalesce(
        (SELECT lower(split_part(setting, '=', 2)) FROM pg_db_role_setting, unnest(setconfig) AS setting
         WHERE starts_with(setting, $2 || '=') AND setrole IN (0, r.oid)
           AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
         ORDER BY setrole = 0, setdatabase = 0 LIMIT 1),
        (SELECT setting FROM pg_settings WHERE name = $2::text
           AND (source IN ('configuration file', 'command line') OR source = 'default' AND name = 'cvmtune.mode')))
    FROM pg_roles r WHERE r.rolname = $1::text";

/// Refuses what would be refused at the end, before any of the budget is spent.
/// Without a `role`, the plans are for the role that the queries' connection has.
pub fn check(runner: &mut Runner, role: Option<&str>) -> Result<Applied> {
    let server = |client: &mut Client| {
        let row = client.query_one(SERVER, &[])?;
        Ok((row.try_get::<String>(0)?, row.try_get::<String>(1)?))
    };
    let (own, started) =
        (runner.ask(server)).map_err(|failure| failure.into_error("the server"))?;
    let role = role.unwrap_or(&own);
    let client = &mut connection::connect_alone(runner.options.dsn_of_admin())?.client;
    let (admin, admins_started) = server(client)?;
    ensure!(
        started == admins_started,
        "--apply has one server sample and judge the statements; give --dsn and --admin-dsn the same one"
    );
    drop(statements::begin(client)?);
    let row = client.query_one(RIGHTS, &[])?;
    let user: &str = row.try_get(2)?;
    let sees_the_verdicts = row.try_get(1)? || admin == own && role == own;
    let grants = [
        (
            row.try_get(0)?,
            "EXECUTE ON FUNCTION cvmtune.search, cvmtune.apply",
        ),
        (sees_the_verdicts, "pg_read_all_stats"),
    ];
    let missing = Vec::from_iter(
        (grants.into_iter().filter(|(has_it, _)| !has_it))
            .map(|(_, it)| format!("GRANT {it} TO {user}")),
    );
    // A grant to the queries' own role would let the application choose plans.
    let fix = match runner.options.admin_dsn.is_some() {
        true => format!("to allow it: {}", missing.join("; ")),
        false => "give --admin-dsn a role that has pg_read_all_stats, and EXECUTE on cvmtune.search and cvmtune.apply. That connection runs no query".into(),
    };
    ensure!(
        missing.is_empty(),
        "--apply has the guard search and adopt plans, which {user} may not do; {fix}"
    );
    ensure!(
        row.try_get::<bool>(3)?,
        "--apply needs the server's worker, which cvmtune.max_trials = 0 stops; set that to 1, and reload"
    );

    let row = (client.query_opt(ROLE, &[&role, &"cvmtune.mode"])?)
        .context("--role names no role; write it as pg_roles does, without quotes")?;
    let (quoted, database, mode): (&str, &str, Option<String>) =
        (row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
    let state = match mode.as_deref() {
        Some("guarded" | "recommend") => None,
        Some(mode) => Some(format!("is {mode}")),
        None => Some("cannot be read from this connection".into()),
    };
    let warning = state.map(|state| {
        format!("cvmtune.mode for {quoted} {state}, and only guarded and recommend run these plans: ALTER ROLE {quoted} IN DATABASE {database} SET cvmtune.mode = guarded")
    });
    Ok(Applied {
        role: row.try_get(0)?,
        mode,
        warning,
        ..Applied::default()
    })
}

pub fn apply(dsn: &Dsn, handovers: &[Handover], applied: &mut Applied) -> Result<()> {
    let client = &mut connection::connect_alone(dsn)?.client;
    for handover in handovers {
        let Handover {
            name,
            role,
            query_id,
            ..
        } = handover;
        let sql = "SELECT cvmtune.apply($1::int8, quote_ident($2::text)::regrole, quote_ident($3::text)::regrole, $4::int8) > 0";
        let logged_id = handover.logged_query_id.unwrap_or(*query_id);
        if client
            .query_one(sql, &[query_id, role, &applied.role, &logged_id])?
            .try_get(0)?
        {
            applied.adopted.push(name.clone());
            continue;
        }
        let error = match handover.caution {
            Some(caution) => format!(
                "{}. To run it all the same: cvmtune queries {query_id} --accept",
                caution.as_str()
            ),
            None => format!(
                "it is pinned, it has been undone, or the guard has no room; see cvmtune queries {logged_id}"
            ),
        };
        applied.refused.push(Failed {
            name: name.clone(),
            error,
        });
    }
    if let Some(warning) = out_of_reach(client, handovers, &applied.role)? {
        let earlier = applied.warning.take().into_iter();
        applied.warning = Some(earlier.chain([warning]).collect::<Vec<_>>().join("; "));
    }
    Ok(())
}

/// A threshold that is set for the role or the server keeps its guard from cheaper statements.
fn out_of_reach(client: &mut Client, handovers: &[Handover], role: &str) -> Result<Option<String>> {
    let row = client.query_one(ROLE, &[&role, &"cvmtune.above_cost"])?;
    let above_cost = row
        .try_get::<Option<&str>>(3)?
        .and_then(|cost| cost.parse::<f64>().ok());
    let costs = handovers.iter().map(|handover| handover.stock_cost);
    let (quoted, database): (&str, &str) = (row.try_get(1)?, row.try_get(2)?);
    let missed = (above_cost.zip(costs.reduce(f64::min)))
        .filter(|(above_cost, cheapest)| !(0.0..=*cheapest).contains(above_cost));
    Ok(missed.map(|(above_cost, cheapest)| {
        format!("cvmtune.above_cost for {quoted} is {above_cost}, so not all of these plans will run: ALTER ROLE {quoted} IN DATABASE {database} SET cvmtune.above_cost = {}", cheapest.floor())
    }))
}
