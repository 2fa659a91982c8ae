//! Finds better parameters for a workload, and then a better plan for each of its statements.

pub mod apply;
mod descent;
pub mod report;
mod result;
mod search;
mod statement;
mod worker;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use cvmtune_model::cost::Prices;
use cvmtune_model::statement::LiveCosts;
use indicatif::ProgressBar;

pub use self::result::{Applied, Confirmation, Outcome, Search, Tried, TunedStatement, Tuning};
pub use self::worker::Handover;
use super::runner::{Failed, Planner, Runner};
use super::sources::{Query, Skipped, Workload};
use crate::stopwatch::{Case, Halt, Stopwatch};
use cvmtune_report::text::printable;

/// The statements gain more than the parameters do, so they get the larger share.
const SEARCH_SHARE: f64 = 0.4;

pub struct Options {
    /// The parameters are absent where the extension does not work. Only settings are tried then.
    pub start: Option<Prices>,
    pub budget: Duration,
    pub searches: bool,
    /// Whether the server's worker judges the plans, so that the guard can be given the winners.
    pub applies: bool,
}

pub struct Findings {
    pub tuning: Tuning,
    /// The parameters that won.
    pub prices: Option<Prices>,
    pub handovers: Vec<Handover>,
    /// Whether tuning finished or used up its budget, and was not interrupted or disconnected.
    pub is_whole: bool,
}

pub fn tune(
    runner: &mut Runner,
    workload: Workload,
    options: &Options,
    progress: &ProgressBar,
) -> Findings {
    let tuning = Tuning {
        kind: Tuning::KIND.into(),
        version: Tuning::VERSION,
        started_at: jiff::Timestamp::now(),
        server: runner.server.clone(),
        stopped: None,
        search: Search {
            start: options.start.map(search::by_name).unwrap_or_default(),
            reason: "it did not finish".into(),
            ..Search::default()
        },
        statements: Vec::new(),
        by_the_worker: options.applies,
        applied: None,
        cheap: Vec::new(),
        failed: Vec::new(),
        skipped: workload.skipped,
        not_run: Vec::new(),
    };
    let mut findings = Findings {
        tuning,
        prices: None,
        handovers: Vec::new(),
        is_whole: true,
    };
    let mut stopwatch = Stopwatch::new(runner, Some(Instant::now() + options.budget));
    let mut done = HashSet::new();
    findings.tuning.stopped = match work(
        &mut stopwatch,
        &workload.queries,
        options,
        progress,
        &mut findings,
        &mut done,
    ) {
        Ok(()) => None,
        Err(Halt::OutOfTime) => Some(Halt::OUT_OF_TIME.into()),
        Err(Halt::Stopped(reason) | Halt::Failed(reason)) => {
            findings.is_whole = false;
            Some(reason)
        }
    };
    findings.tuning.not_run = workload
        .queries
        .into_iter()
        .map(|query| query.name)
        .filter(|name| !done.contains(name))
        .collect();
    findings
}

fn work(
    stopwatch: &mut Stopwatch,
    queries: &[Query],
    options: &Options,
    progress: &ProgressBar,
    findings: &mut Findings,
    done: &mut HashSet<String>,
) -> Result<(), Halt> {
    let tuning = &mut findings.tuning;
    progress.set_message("planning");
    let mut statements: BTreeMap<i64, Vec<Case>> = BTreeMap::new();
    // As in the guard, an `IN` list's length does not make another statement.
    let mut query_ids = HashMap::new();
    for query in queries {
        let name = query.name.clone();
        match survey(stopwatch, query, options.start.is_some()) {
            Ok(Survey::Case(query_id, case)) => {
                let text = (query.fingerprint(), &query.settings);
                let query_id = *query_ids.entry(text).or_insert(query_id);
                statements.entry(query_id).or_default().push(*case);
                continue;
            }
            Ok(Survey::Cheap) => tuning.cheap.push(name),
            Ok(Survey::Skipped(skipped)) => tuning.skipped.push(skipped),
            Err(Halt::Failed(error)) => tuning.failed.push(Failed { name, error }),
            Err(halt) => return Err(halt),
        }
        done.insert(query.name.clone());
    }
    progress.set_length(statements.len() as u64);

    if let Some(start) = options.start.filter(|_| options.searches) {
        let deadline = stopwatch.deadline;
        let share = options.budget.mul_f64(SEARCH_SHARE);
        stopwatch.deadline = deadline.min(Some(Instant::now() + share));
        // The parameters reach only the statements that `always` would calibrate.
        let above_cost = stopwatch.runner.server.above_cost;
        let is_cheap = |cases: &[Case]| cases.iter().all(|it| Some(it.stock_cost) < above_cost);
        let reached = statements.values().filter(|cases| !is_cheap(cases));
        let queries = Vec::from_iter(reached.flatten().map(|case| &case.query));
        let report = |stage: &str| progress.set_message(printable(stage));
        match search::search(stopwatch, &queries, start, &mut tuning.search, &report) {
            Err(Halt::OutOfTime) => {
                tuning.search.reason =
                    "its share of the budget was too short; raise --budget".into()
            }
            Err(Halt::Failed(error)) => {
                tuning.search.reason = format!("a query failed while it was judged: {error}")
            }
            won => findings.prices = won?,
        }
        stopwatch.deadline = deadline;
    } else {
        tuning.search.reason = match &stopwatch.runner.server.no_search {
            Some(obstacle) => obstacle.clone(),
            None => "the search was not asked for".into(),
        };
    }

    let units = stopwatch.runner.server.usable_units();
    let live_costs = findings
        .prices
        .or(options.start)
        .map(|prices| LiveCosts { prices, units });
    // The most expensive statements come first, in case the budget ends.
    let cost = |cases: &[Case]| -> f64 {
        let logged_ms = cases
            .iter()
            .find_map(|case| case.query.statement.as_ref()?.total_ms);
        logged_ms.unwrap_or_else(|| {
            cases
                .iter()
                .map(|case| case.stock_cost * case.query.occurrences as f64)
                .sum()
        })
    };
    let mut statements: Vec<_> = statements.into_iter().collect();
    statements.sort_by(|a, b| cost(&b.1).total_cmp(&cost(&a.1)));
    for (query_id, mut cases) in statements {
        cases.sort_by(|a, b| b.stock_cost.total_cmp(&a.stock_cost));
        let mut cases = &cases[..];
        // A set of constants that fails under stock leaves the lead to the next.
        while let Some((lead, others)) = cases.split_first() {
            let name = lead.query.name.clone();
            let report =
                |stage: &str| progress.set_message(format!("{}: {stage}", printable(&name)));
            let tuned = match options.applies {
                true => worker::tune(stopwatch, cases, &mut findings.handovers, &report),
                false => statement::tune(stopwatch, query_id, cases, live_costs.as_ref(), &report)
                    .map(Some),
            };
            match tuned {
                Ok(statement) => {
                    match statement {
                        Some(statement) => tuning.statements.push(statement),
                        None => (tuning.cheap).extend(cases.iter().map(|it| it.query.name.clone())),
                    }
                    done.extend(
                        std::mem::take(&mut cases)
                            .iter()
                            .map(|case| case.query.name.clone()),
                    );
                }
                Err(Halt::Failed(error)) => {
                    done.insert(name.clone());
                    tuning.failed.push(Failed { name, error });
                    cases = others;
                }
                Err(halt) => return Err(halt),
            }
        }
        progress.inc(1);
    }
    Ok(())
}

enum Survey {
    /// The query can be tuned, and has this query id.
    Case(i64, Box<Case>),
    /// The extension would leave the query alone.
    Cheap,
    Skipped(Skipped),
}

/// Without the extension, a statement is known by its text.
fn survey(
    stopwatch: &mut Stopwatch,
    query: &Query,
    has_the_extension: bool,
) -> Result<Survey, Halt> {
    let query = match stopwatch.runnable(query)? {
        Ok(query) => query,
        Err(skipped) => return Ok(Survey::Skipped(skipped)),
    };
    let stock = stopwatch.plan(&query, &Planner::stock())?;
    let server = &stopwatch.runner.server;
    if has_the_extension && !server.is_guarded(&stock) {
        return Ok(Survey::Cheap);
    }
    // The slowest plans have costs that are far too low, so a cheap query is timed.
    let (is_costly, least_ms) = (
        has_the_extension && stock.cost >= server.above_cost,
        server.sample_min_ms,
    );
    let query_id = match has_the_extension {
        true => worker::query_id(stopwatch, &query)?,
        false => query.fingerprint() as i64,
    };
    let case = Case {
        stock_cost: stock.cost.unwrap_or_default(),
        query,
        stock,
    };
    Ok(
        match is_costly || stopwatch.time_stock(&case)?.ms >= least_ms {
            true => Survey::Case(query_id, case.into()),
            false => Survey::Cheap,
        },
    )
}
