//! Finds the best plan for one statement.

use std::collections::HashSet;

use super::apply::Handover;
use super::stopwatch::{Case, Halt, Stopwatch};
use super::{Confirmation, Outcome, Statement, Tried};
use crate::runner::{Agreement, Planner};
use cvmtune_model::PlanConfig;
use cvmtune_model::experiment::Judgement;

/// A candidate gets fresh runs only if its first ones saved this share of stock's time.
const MARGIN: f64 = 0.05;
/// Each candidate that gets fresh runs takes a share of the statement's error budget.
const MOST_CONFIRMED: usize = 2;
/// A candidate's fresh runs are cut off at this many times stock's time.
const CUT_OFF_RATIO: f64 = 2.0;

/// Returns any winner with what the guard needs to adopt it. `cases` has the most expensive first.
pub fn tune(
    stopwatch: &mut Stopwatch,
    query_id: i64,
    cases: &[Case],
    candidates: &[(String, PlanConfig)],
    report: &dyn Fn(&str),
) -> Result<(Statement, Vec<Handover>), Halt> {
    let lead = cases
        .first()
        .ok_or(Halt::Failed("it has no query".into()))?;
    report("stock");
    let stock = stopwatch.time_stock(lead)?;
    let mut statement = Statement {
        name: lead.query.name.clone(),
        query_id,
        stock_ms: stock.ms,
        stock_timed_out: stock.is_cut_off,
        tried: Vec::new(),
        winner: None,
        reason: String::new(),
        constants: Vec::new(),
    };
    let (mut seen, mut best_ms, mut finalists) = (
        HashSet::from([lead.stock.text.clone()]),
        stock.ms,
        Vec::new(),
    );
    for (name, config) in candidates {
        report(name);
        let planner = Planner::Fixed(*config);
        let mut time = || {
            let plan = stopwatch.plan(&lead.query, &planner)?;
            let is_new = seen.insert(plan.text.clone());
            is_new
                .then(|| stopwatch.time(lead, &planner, &plan, best_ms))
                .transpose()
        };
        let (timing, error) = match time() {
            Ok(None) => continue,
            Err(Halt::Failed(error)) => (None, Some(error)),
            timing => (timing?, None),
        };
        if let Some(timing) = timing.filter(|timing| !timing.is_cut_off) {
            best_ms = best_ms.min(timing.ms);
            finalists.push((timing.ms, name, planner));
        }
        statement.tried.push(Tried {
            variant: name.clone(),
            ms: timing.map(|timing| timing.ms),
            cut_off: timing.is_some_and(|timing| timing.is_cut_off),
            error,
        });
    }
    finalists.retain(|&(ms, ..)| ms < stock.ms * (1.0 - MARGIN));
    finalists.sort_by(|a, b| a.0.total_cmp(&b.0));
    statement.reason = if statement.tried.is_empty() {
        "every variant has stock's plan"
    } else {
        "no other plan is faster"
    }
    .into();

    for (_, name, planner) in finalists.into_iter().take(MOST_CONFIRMED) {
        report(&format!("confirming {name}"));
        statement.constants.clear();
        match confirm(stopwatch, cases, &planner, &mut statement.constants) {
            Ok(handovers) => {
                statement.winner = Some(name.clone());
                statement.reason = match cases.len() {
                    1 => "faster on fresh runs".into(),
                    sets => format!("faster for {} of {sets} sets of constants", handovers.len()),
                };
                return Ok((statement, handovers));
            }
            Err(Halt::Failed(reason)) => statement.reason = format!("{name} {reason}"),
            Err(halt) => return Err(halt),
        }
    }
    Ok((statement, Vec::new()))
}

/// Confirms that a candidate is faster for one set of constants and worse for none, or says why not.
fn confirm(
    stopwatch: &mut Stopwatch,
    cases: &[Case],
    planner: &Planner,
    confirmations: &mut Vec<Confirmation>,
) -> Result<Vec<Handover>, Halt> {
    let mut handovers = Vec::new();
    for case in cases {
        let name = &case.query.name;
        let (confirmation, handover) =
            match confirm_one(stopwatch, case, planner, MOST_CONFIRMED * cases.len()) {
                Err(Halt::Failed(error)) => {
                    return Err(Halt::Failed(format!(
                        "cannot be confirmed for {name}: {error}"
                    )));
                }
                confirmed => confirmed?,
            };
        let flaw = match (confirmation.rows, confirmation.outcome) {
            (Agreement::Differ, _) => Some("gives other rows"),
            (_, Outcome::Slower) => Some("is slower"),
            _ => None,
        };
        confirmations.push(confirmation);
        if let Some(flaw) = flaw {
            return Err(Halt::Failed(format!("{flaw} for {name}")));
        }
        handovers.extend(handover);
    }
    if handovers.is_empty() {
        return Err(Halt::Failed("is not clearly faster on fresh runs".into()));
    }
    Ok(handovers)
}

fn confirm_one(
    stopwatch: &mut Stopwatch,
    case: &Case,
    planner: &Planner,
    candidates: usize,
) -> Result<(Confirmation, Option<Handover>), Halt> {
    let (plan, record) = stopwatch.plan_with_record(&case.query, planner)?;
    let mut confirmation = Confirmation {
        name: case.query.name.clone(),
        outcome: Outcome::SamePlan,
        stock_ms: None,
        candidate_ms: None,
        stock_timed_out: false,
        rows: Agreement::Unchecked,
        plan: plan.text,
    };
    let Some(record) = record.filter(|_| confirmation.plan != case.stock.text) else {
        return Ok((confirmation, None));
    };
    let limits_ms = [
        f64::INFINITY,
        stopwatch.time_stock(case)?.ms * CUT_OFF_RATIO,
    ];
    let queries = [(&case.query, limits_ms)];
    let (judgement, mut runs) =
        stopwatch.experiment(&queries, [&Planner::stock(), planner], candidates)?;
    let [stock, candidate] = runs.pop().unwrap_or_default();
    confirmation.outcome = match judgement {
        Judgement::Faster(_) if candidate.median_ms() < stock.median_ms() => Outcome::Faster,
        Judgement::Slower => Outcome::Slower,
        _ => Outcome::Unclear,
    };
    confirmation.stock_ms = Some(stock.median_ms());
    confirmation.candidate_ms = Some(candidate.median_ms());
    confirmation.stock_timed_out = stock.is_cut_off();
    confirmation.rows = Agreement::of(&stock.rows, &candidate.rows);
    // The guard times execution alone.
    let stock_ms = stock.median_ms() - case.stock.planning_ms;
    let candidate_ms = candidate.median_ms() - plan.planning_ms;
    let (stock_ms, candidate_ms) = if 0.0 < candidate_ms && candidate_ms < stock_ms {
        (stock_ms, candidate_ms)
    } else {
        (stock.median_ms(), candidate.median_ms())
    };
    let handover = (confirmation.outcome == Outcome::Faster).then(|| Handover {
        name: case.query.name.clone(),
        record,
        logged_query_id: case.query.logged_query_id,
        stock_ms,
        candidate_ms,
    });
    Ok((confirmation, handover))
}
