//! The best plan for one statement.

use std::collections::HashSet;

use super::apply::Handover;
use super::duel::{self, Side};
use super::stopwatch::{Case, Halt, Stopwatch};
use super::variants::Variant;
use super::{Confirmation, Outcome, Statement, Tried};
use crate::runner::{Agreement, Planning};
use crate::statistics::median;

const MARGIN: f64 = 0.05;
const SLOWER_RATIO: f64 = 1.1;
/// Each is one more chance for noise to pass as a win.
const MOST_CONFIRMED: usize = 2;
/// Of stock's time, for a variant's fresh runs.
const CUT_OFF_RATIO: f64 = 2.0;

/// `cases` has the costliest first. A winner comes with what the guard needs to adopt it.
pub fn tune(
    stopwatch: &mut Stopwatch,
    query_id: i64,
    cases: &[Case],
    variants: &[Variant],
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
    for variant in variants {
        report(&variant.name);
        let mut time = || {
            let plan = stopwatch.plan(&lead.query, &variant.planning)?;
            let is_new = seen.insert(plan.text.clone());
            is_new
                .then(|| stopwatch.time(lead, &variant.planning, &plan, best_ms))
                .transpose()
        };
        let (timing, error) = match time() {
            Ok(None) => continue,
            Err(Halt::Failed(error)) => (None, Some(error)),
            timing => (timing?, None),
        };
        if let Some(timing) = timing.filter(|timing| !timing.is_cut_off) {
            best_ms = best_ms.min(timing.ms);
            finalists.push((timing.ms, variant));
        }
        statement.tried.push(Tried {
            variant: variant.name.clone(),
            ms: timing.map(|timing| timing.ms),
            cut_off: timing.is_some_and(|timing| timing.is_cut_off),
            error,
        });
    }
    finalists.retain(|&(ms, _)| ms < stock.ms * (1.0 - MARGIN));
    finalists.sort_by(|a, b| a.0.total_cmp(&b.0));
    statement.reason = if statement.tried.is_empty() {
        "every variant has stock's plan"
    } else {
        "no other plan is faster"
    }
    .into();

    for (_, variant) in finalists.into_iter().take(MOST_CONFIRMED) {
        report(&format!("confirming {}", variant.name));
        statement.constants.clear();
        match confirm(
            stopwatch,
            cases,
            &variant.planning,
            &mut statement.constants,
        ) {
            Ok(handovers) => {
                statement.winner = Some(variant.name.clone());
                statement.reason = match cases.len() {
                    1 => "faster on fresh runs".into(),
                    sets => format!("faster for {} of {sets} sets of constants", handovers.len()),
                };
                return Ok((statement, handovers));
            }
            Err(Halt::Failed(reason)) => statement.reason = format!("{} {reason}", variant.name),
            Err(halt) => return Err(halt),
        }
    }
    Ok((statement, Vec::new()))
}

/// It must be faster for one set of constants, and worse in no way for any. `Failed` says how it is not.
fn confirm(
    stopwatch: &mut Stopwatch,
    cases: &[Case],
    planning: &Planning,
    confirmations: &mut Vec<Confirmation>,
) -> Result<Vec<Handover>, Halt> {
    let mut handovers = Vec::new();
    for case in cases {
        let name = &case.query.name;
        let (confirmation, handover) = match confirm_one(stopwatch, case, planning) {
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
    planning: &Planning,
) -> Result<(Confirmation, Option<Handover>), Halt> {
    let (plan, record) = stopwatch.plan_with_record(&case.query, planning)?;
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
    let sides = stopwatch.duel(&case.query, [&Planning::STOCK, planning], limits_ms)?;
    confirmation.outcome = outcome(&sides);
    let [stock, candidate] = sides;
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

fn outcome(sides: &[Side; 2]) -> Outcome {
    let ([stock, candidate], ratios) = (sides, duel::ratios(sides));
    let ratio = median(ratios.iter().copied()).unwrap_or(f64::NAN);
    if candidate.is_cut_off() || ratio > SLOWER_RATIO {
        Outcome::Slower
    } else if ratio < 1.0 - MARGIN
        && duel::is_won(&ratios)
        && candidate.median_ms() < stock.median_ms()
    {
        Outcome::Faster
    } else {
        Outcome::Unclear
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_win_needs_the_margin_and_nearly_every_round() {
        let side = |runs_ms: &[f64], cut_offs: usize| Side {
            runs_ms: runs_ms.into(),
            rows: vec![Default::default(); runs_ms.len() - cut_offs],
        };
        let against_stock = |runs_ms: &[f64], cut_offs| {
            outcome(&[
                side(&vec![100.0; runs_ms.len()], 0),
                side(runs_ms, cut_offs),
            ])
        };
        let one_loss = [110.0, 80.0, 80.0, 80.0, 80.0];
        assert_eq!(against_stock(&[90.0; 5], 0), Outcome::Faster);
        assert_eq!(against_stock(&[97.0; 5], 0), Outcome::Unclear);
        assert_eq!(against_stock(&one_loss, 0), Outcome::Unclear);
        assert_eq!(
            against_stock(&[one_loss, [80.0; 5]].concat(), 0),
            Outcome::Faster
        );
        assert_eq!(
            against_stock(&[one_loss, one_loss].concat(), 0),
            Outcome::Unclear
        );
        assert_eq!(against_stock(&[115.0; 5], 0), Outcome::Slower);
        assert_eq!(
            against_stock(&[50.0, 50.0, 50.0, 200.0, 200.0], 2),
            Outcome::Slower
        );
        // Stock timed out twice.
        assert_eq!(
            outcome(&[side(&[100.0; 2], 2), side(&[9.0; 5], 0)]),
            Outcome::Faster
        );
    }
}
