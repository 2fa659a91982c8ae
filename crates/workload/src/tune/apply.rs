//! Handing winners to the server's guard.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::Applied;
use crate::runner::{Agreement, Failed, Runner};
use cvmtune_client::connection::{self, Client, Dsn, Server};

const ADOPT: &str = "cvmtune.adopt(jsonb, float8, float8, regrole)";
const UNDO: &str = "cvmtune.undo(int8, regrole)";
/// An undone statement shows as recommended. The rows of other roles may be hidden.
const STANDING: &str = "
    SELECT coalesce(bool_or(verdict = 'recommended'), false), coalesce(bool_or(pinned), false) FROM cvmtune.bands
    WHERE queryid = $1 AND userid = quote_ident($2::text)::regrole
      AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())";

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

pub struct Handover {
    pub name: String,
    /// From `cvmtune.last_plan()`.
    pub record: Value,
    pub rows: Agreement,
    pub logged_query_id: Option<i64>,
    pub stock_ms: f64,
    pub candidate_ms: f64,
}

fn connect(dsn: &Dsn) -> Result<Server> {
    let mut server = connection::connect_alone(dsn)?;
    server
        .client
        .batch_execute("SET cvmtune.verdicts = shared")?;
    Ok(server)
}

/// Refuses what would be refused at the end, before any of the budget is spent.
/// Without a `role`, the plans are for the role that the queries' connection has.
pub fn check(runner: &mut Runner, role: Option<&str>) -> Result<Applied> {
    let own = runner.ask(|client| {
        client
            .query_one("SELECT current_user::text", &[])?
            .try_get(0)
    });
    let own: String = own.map_err(|failure| failure.into_error("the server"))?;
    let role = role.unwrap_or(&own);
    let client = &mut connect(runner.options.dsn_of_admin())?.client;
    let sql = "SELECT EXISTS (SELECT FROM cvmtune.guard), has_function_privilege($1::text, 'EXECUTE'), quote_ident(current_user)";
    let row = client.query_one(sql, &[&ADOPT])?;
    ensure!(
        row.try_get::<bool>(0)?,
        "--apply needs the guard's shared memory; add cvmtune at the end of shared_preload_libraries, and restart PostgreSQL"
    );
    // A grant to the queries' own role would let the application choose plans.
    let (user, grant): (&str, _) = (
        row.try_get(2)?,
        format!("GRANT EXECUTE ON FUNCTION {ADOPT}"),
    );
    let fix = match runner.options.admin_dsn.is_some() {
        true => format!("to allow it: {grant} TO {user}"),
        false => {
            format!("give --admin-dsn a role that has had {grant}. That connection runs no query")
        }
    };
    ensure!(
        row.try_get::<bool>(1)?,
        "--apply hands plans to the guard, which {user} may not do; {fix}"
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
    let client = &mut connect(dsn)?.client;
    for handover in handovers {
        let adopted = match handover.rows {
            Agreement::Agree => adopt(client, handover, &applied.role),
            Agreement::Reordered => Err(anyhow!(
                "it returns rows that tie in another order; add a unique column to the ORDER BY"
            )),
            _ => Err(anyhow!(
                "its rows could not be compared with the stock plan's; if that timed out, raise --timeout"
            )),
        };
        let error = match adopted {
            Ok(()) => {
                applied.adopted.push(handover.name.clone());
                continue;
            }
            Err(error) => format!("{error:#}"),
        };
        applied.refused.push(Failed {
            name: handover.name.clone(),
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
    let costs = handovers
        .iter()
        .filter_map(|handover| handover.record["stock_cost"].as_f64());
    let (quoted, database): (&str, &str) = (row.try_get(1)?, row.try_get(2)?);
    let missed = (above_cost.zip(costs.reduce(f64::min)))
        .filter(|(above_cost, cheapest)| !(0.0..=*cheapest).contains(above_cost));
    Ok(missed.map(|(above_cost, cheapest)| {
        format!("cvmtune.above_cost for {quoted} is {above_cost}, so not all of these plans will run: ALTER ROLE {quoted} IN DATABASE {database} SET cvmtune.above_cost = {}", cheapest.floor())
    }))
}

/// Under the log's id too, which is the one that counts if the application binds other types.
/// The plan is adopted under both ids or under neither.
fn adopt(client: &mut Client, handover: &Handover, role: &str) -> Result<()> {
    let own_id = handover.record["queryid"].as_i64();
    let logged_id = handover.logged_query_id.filter(|&id| Some(id) != own_id);
    let mut ids = Vec::new();
    for id in logged_id.into_iter().chain(own_id) {
        let row = client.query_one(STANDING, &[&id, &role])?;
        ids.push((id, row.try_get::<bool>(0)?, row.try_get::<bool>(1)?));
    }
    if ids.len() > 1 {
        let sql = "SELECT has_function_privilege($1::text, 'EXECUTE'), quote_ident(current_user)";
        let row = client.query_one(sql, &[&UNDO])?;
        ensure!(
            row.try_get::<bool>(0)?,
            "it has two query ids, and the plan must be taken back if the guard refuses one; to allow that: GRANT EXECUTE ON FUNCTION {UNDO} TO {}",
            row.try_get::<&str>(1)?
        );
    }
    // The id that the guard is likely to refuse comes first, so that there is nothing to take back.
    ids.sort_by_key(|&(_, may_be_undone, is_pinned)| (!is_pinned, !may_be_undone));
    let sql = "SELECT cvmtune.adopt($1::text::jsonb || jsonb_build_object('queryid', $2::int8), $3, $4, quote_ident($5::text)::regrole)";
    let (record, stock_ms, candidate_ms) = (
        handover.record.to_string(),
        handover.stock_ms,
        handover.candidate_ms,
    );
    for (at, &(id, may_be_undone, _)) in ids.iter().enumerate() {
        let row = client.query_one(sql, &[&record, &id, &stock_ms, &candidate_ms, &role])?;
        if row.try_get(0)? {
            continue;
        }
        // An undo also stops what an earlier run has adopted under the other id.
        let stopped = if may_be_undone { &ids[..] } else { &ids[..at] };
        let mut accept = format!("cvmtune queries {id} --accept");
        for (other, ..) in stopped.iter().filter(|it| it.0 != id) {
            let sql = "SELECT cvmtune.undo($1::int8, quote_ident($2::text)::regrole) > 0";
            let row = (client.query_one(sql, &[other, &role])).with_context(|| {
                format!("the guard refused query {id}, and the plan may still run as query {other}")
            })?;
            if row.try_get(0)? {
                accept += &format!(" and cvmtune queries {other} --accept");
            }
        }
        bail!(
            "it is pinned, it has been undone, or the guard has no room; see cvmtune.queries. \
             To take an undo back, run {accept}"
        );
    }
    Ok(())
}
