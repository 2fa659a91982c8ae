//! Has the server's worker find the best plan for one statement.
//!
//! A sample can only come from a real run, with its role and settings. So each query runs under
//! `recommend` on its own connection, and the administrator's connection asks for the search.

use std::time::Duration;

use cvmtune_client::connection::{self, Client};
use cvmtune_client::statements;
use cvmtune_model::statement::Reason;

use super::{Confirmation, Outcome, TunedStatement};
use crate::runner::{Agreement, Planner};
use crate::sources::{Origin, Query};
use crate::stopwatch::{Case, Halt, Stopwatch};

/// The plan cache makes five custom plans before it considers the generic one.
const RUNS_OF_A_PREPARED_STATEMENT: usize = 7;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A query whose statement has a winner in the guard.
pub struct Handover {
    pub name: String,
    /// The role and the query id that it was sampled under.
    pub role: String,
    pub query_id: i64,
    pub logged_query_id: Option<i64>,
    pub stock_cost: f64,
    /// What keeps the winner from running before the DBA has accepted it.
    pub caution: Option<Reason>,
}

pub fn query_id(stopwatch: &mut Stopwatch, query: &Query) -> Result<i64, Halt> {
    let id = stopwatch.in_time(|runner| runner.query_id(query))?;
    id.ok_or_else(|| {
        Halt::Stopped("the server makes no query ids; set compute_query_id to auto or on".into())
    })
}

/// Returns `None` for a statement that is too fast for the guard. `cases` has the most expensive first.
pub fn tune(
    stopwatch: &mut Stopwatch,
    cases: &[Case],
    handovers: &mut Vec<Handover>,
    report: &dyn Fn(&str),
) -> Result<Option<TunedStatement>, Halt> {
    let admin = &mut connection::connect_alone(stopwatch.runner.options.dsn_of_admin())
        .map_err(stopped)?
        .client;
    report("sampling");
    let mut sampled = Vec::new();
    for (at, case) in cases.iter().enumerate() {
        match sample(stopwatch, admin, &case.query) {
            Err(Halt::Failed(_)) if at > 0 => {}
            named => sampled.push((case, named?)),
        }
    }
    let mut names = Vec::from_iter(sampled.iter().map(|(_, named)| named));
    names.sort();
    names.dedup();
    // The worker may have begun before the last sample came.
    names
        .iter()
        .try_for_each(|named| request(admin, named).map(drop))?;

    let mut statement: Option<TunedStatement> = None;
    for named in names {
        let Some(row) = verdict(stopwatch, admin, named, report)? else {
            continue;
        };
        let own = || {
            sampled
                .iter()
                .filter(|(_, it)| it == named)
                .map(|(case, _)| case)
        };
        handovers.extend(own().filter(|_| row.winners > 0).map(|case| Handover {
            name: case.query.name.clone(),
            role: named.0.clone(),
            query_id: named.1,
            logged_query_id: case.query.logged_query_id,
            stock_cost: case.stock_cost,
            caution: Reason::caution_in(&row.reason),
        }));
        if statement.as_ref().is_none_or(|it| it.winner.is_none()) {
            statement = cases.first().and_then(|lead| result(&lead.query, row));
        }
    }
    Ok(statement)
}

/// Returns the role and the query id that the guard knows the query by.
fn sample(
    stopwatch: &mut Stopwatch,
    admin: &mut Client,
    query: &Query,
) -> Result<(String, i64), Halt> {
    if let (Origin::Sampled(role), Some(id)) = (&query.origin, query.logged_query_id) {
        return Ok((role.clone(), id));
    }
    let named = (
        stopwatch.in_time(|runner| runner.role_of(query))?,
        query_id(stopwatch, query)?,
    );
    let mut run = |times| {
        stopwatch.in_time(|runner| runner.run_prepared(query, &Planner::Sampled, times))?;
        stopwatch.time_left().map(drop)
    };
    // Only a slow run makes a statement known.
    if !request(admin, &named)? {
        run(1)?;
        if !request(admin, &named)? {
            return Ok(named);
        }
    }
    let is_prepared = query.logged.is_some_and(|it| it.is_prepared) && !query.values.is_empty();
    run(if is_prepared {
        RUNS_OF_A_PREPARED_STATEMENT
    } else {
        1
    })?;
    Ok(named)
}

/// Returns whether the guard knows the statement.
fn request(admin: &mut Client, (role, id): &(String, i64)) -> Result<bool, Halt> {
    let sql = "SELECT cvmtune.search($1::int8, quote_ident($2::text)::regrole) > 0";
    (admin
        .query_one(sql, &[id, role])
        .and_then(|row| row.try_get(0)))
    .map_err(stopped)
}

/// Waits until the worker has judged the statement.
fn verdict(
    stopwatch: &mut Stopwatch,
    admin: &mut Client,
    (role, id): &(String, i64),
    report: &dyn Fn(&str),
) -> Result<Option<statements::Statement>, Halt> {
    let mut pause = FIRST_PAUSE;
    loop {
        let mut rows = statements::named(admin, *id).map_err(stopped)?;
        rows.retain(|it| it.role == *role && it.verdict != "observed");
        match rows.iter().find(|it| it.searching) {
            Some(open) if open.verdict == "waiting" => {
                report(&format!("waiting, as {}", open.reason))
            }
            Some(_) => report("the server's worker is searching"),
            None => return Ok(rows.into_iter().max_by_key(|it| it.winners > 0)),
        }
        std::thread::sleep(pause.min(stopwatch.time_left()?));
        pause = LONGEST_PAUSE.min(pause.mul_f64(1.25));
        // This also notices Ctrl-C, and keeps the queries' connection from being idle.
        stopwatch.runner.ask(|client| client.batch_execute(""))?;
    }
}

fn result(Query { name, sql, .. }: &Query, row: statements::Statement) -> Option<TunedStatement> {
    let caution = Reason::caution_in(&row.reason);
    let stock_timed_out = caution == Some(Reason::StockTimedOut);
    let confirmation = row.winner_ms.map(|_| Confirmation {
        name: name.into(),
        outcome: Outcome::Faster,
        stock_ms: row.stock_ms,
        candidate_ms: row.winner_ms,
        stock_timed_out,
        rows: match caution {
            Some(Reason::StockTimedOut | Reason::RowsUncompared) => Agreement::Unchecked,
            Some(Reason::OtherOrder) => Agreement::Reordered,
            _ => Agreement::Agree,
        },
        plan: row.winning_plan.unwrap_or_default(),
    });
    Some(TunedStatement {
        name: name.into(),
        sql: sql.clone(),
        query_id: Some(row.queryid),
        settings: Vec::new(),
        stock_ms: row.stock_ms.or(row.before_ms)?,
        stock_timed_out,
        tried: Vec::new(),
        winner: row.settings,
        reason: row.reason,
        constants: Vec::from_iter(confirmation),
    })
}

fn stopped(error: impl Into<anyhow::Error>) -> Halt {
    Halt::Stopped(format!("the guard cannot be asked: {:#}", error.into()))
}
