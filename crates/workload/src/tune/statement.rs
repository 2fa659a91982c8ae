//! Finds the best plan for one statement.

use std::collections::HashSet;

use cvmtune_model::PlanConfig;
use cvmtune_model::experiment::Judgement;

use super::apply::Handover;
use super::experiment::{self, Runs, Setup, Shown};
use super::stopwatch::{Case, Halt, Stopwatch};
use super::{Confirmation, Outcome, Statement, Tried};
use crate::runner::{Agreement, Planner};

/// This many winners on the first set of constants are tried on the others.
const MOST_CONFIRMED: usize = 2;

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
    let mut seen = HashSet::from([lead.stock.text.clone()]);
    let (mut names, mut planners) = (Vec::new(), Vec::new());
    for (name, config) in candidates {
        let planner = Planner::Fixed(*config);
        let is_new = match stopwatch.plan(&lead.query, &planner) {
            // Its first run will fail too, and that reports the error.
            Err(Halt::Failed(_)) => true,
            plan => seen.insert(plan?.text),
        };
        if is_new {
            names.push(name);
            planners.push(planner);
        }
    }
    report(&format!("stock and {} other plans", planners.len()));
    let (baseline, shown) = beside_stock(stopwatch, lead, &planners)?;
    let mut winners = Vec::new();
    for ((name, planner), shown) in names.into_iter().zip(planners).zip(shown) {
        let runs = shown.runs.first().filter(|_| shown.error.is_none());
        statement.tried.push(Tried {
            variant: name.clone(),
            ms: runs.map(Runs::median_ms),
            cut_off: runs.is_some_and(Runs::is_cut_off),
            error: shown.error.clone(),
        });
        if let Judgement::Faster(ratio) = shown.judgement {
            winners.push((ratio, name, planner, shown));
        }
    }
    winners.sort_by(|a, b| a.0.total_cmp(&b.0));
    statement.reason = if statement.tried.is_empty() {
        "every variant has stock's plan"
    } else {
        "no other plan is faster"
    }
    .into();

    for (_, name, planner, shown) in winners.into_iter().take(MOST_CONFIRMED) {
        report(&format!("confirming {name}"));
        statement.constants.clear();
        let of_lead = [baseline.clone(), shown];
        match confirm(
            stopwatch,
            cases,
            &planner,
            of_lead,
            &mut statement.constants,
        ) {
            Ok(handovers) => {
                statement.winner = Some(name.clone());
                statement.reason = match cases.len() {
                    1 => "faster beyond noise".into(),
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

fn beside_stock(
    stopwatch: &mut Stopwatch,
    case: &Case,
    candidates: &[Planner],
) -> Result<(Shown, Vec<Shown>), Halt> {
    let setup = Setup {
        queries: &[(&case.query, f64::INFINITY)],
        baseline: Planner::stock(),
        baseline_ms: Some(stopwatch.time_stock(case)?.ms),
        candidates,
    };
    experiment::run(stopwatch, &setup)
}

/// Confirms that a candidate is faster for one set of constants and worse for none, or says why not.
fn confirm(
    stopwatch: &mut Stopwatch,
    cases: &[Case],
    planner: &Planner,
    of_lead: [Shown; 2],
    confirmations: &mut Vec<Confirmation>,
) -> Result<Vec<Handover>, Halt> {
    let (mut handovers, mut known) = (Vec::new(), Some(of_lead));
    for case in cases {
        let name = &case.query.name;
        let (confirmation, handover) = match confirm_one(stopwatch, case, planner, known.take()) {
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
        return Err(Halt::Failed("is not clearly faster".into()));
    }
    Ok(handovers)
}

/// `known` has stock's runs and the candidate's, if they have run on these constants already.
fn confirm_one(
    stopwatch: &mut Stopwatch,
    case: &Case,
    planner: &Planner,
    known: Option<[Shown; 2]>,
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
    let [mut baseline, mut shown] = match known {
        Some(known) => known,
        None => {
            let (baseline, mut shown) = beside_stock(stopwatch, case, &[*planner])?;
            [baseline, shown.pop().unwrap_or_default()]
        }
    };
    if let Some(error) = shown.error {
        return Err(Halt::Failed(error));
    }
    let [stock, candidate] = [baseline.runs.pop(), shown.runs.pop()].map(Option::unwrap_or_default);
    confirmation.outcome = match shown.judgement {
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
