//! Finds the best plan for one statement, from the client's side and without changing anything.

use cvmtune_model::experiment::{Arm, Experiment, Judgement, Times};
use cvmtune_model::statement::LiveCosts;
use cvmtune_model::statistics::median;

use super::{Confirmation, Outcome, Tried, TunedStatement};
use crate::replays::{Replay, Replays};
use crate::runner::{Agreement, Digest, Planner};
use crate::stopwatch::{Case, Halt, Stopwatch};

/// `cases` has the most expensive first.
pub fn tune(
    stopwatch: &mut Stopwatch,
    query_id: i64,
    cases: &[Case],
    live_costs: Option<&LiveCosts>,
    report: &dyn Fn(&str),
) -> Result<TunedStatement, Halt> {
    let lead = cases
        .first()
        .ok_or(Halt::Failed("it has no query".into()))?;
    report("stock");
    let stock = stopwatch.time_stock(lead)?;
    let mut replays = Replays::new(stopwatch, &lead.query, live_costs, report);
    replays.has_stock_timed_out = stock.is_cut_off;
    let outcome = replays.search()?;
    let mut statement = TunedStatement {
        name: lead.query.name.clone(),
        sql: lead.query.sql.clone(),
        query_id: live_costs.map(|_| query_id),
        settings: Vec::new(),
        stock_ms: stock.ms,
        stock_timed_out: stock.is_cut_off,
        tried: tried(&replays.trials),
        winner: None,
        reason: outcome.reason.as_str().into(),
        constants: Vec::new(),
    };
    let Some(config) = outcome.winner.map(|winner| winner.candidate.config) else {
        return Ok(statement);
    };
    let (name, planner) = (config.describe(), Planner::of_candidate(config, live_costs));
    report(&format!("confirming {name}"));
    match confirm(stopwatch, cases, &planner, &mut statement.constants) {
        Ok(()) => {
            statement.winner = Some(name);
            statement.settings = planner.settings_by_hand();
            let wins = statement
                .constants
                .iter()
                .filter(|it| it.outcome == Outcome::Faster)
                .count();
            statement.reason = match cases.len() {
                1 => "faster beyond noise".into(),
                sets => format!("faster for {wins} of {sets} sets of constants"),
            };
            if outcome.reason.needs_acceptance() {
                statement.reason = outcome.reason.as_str().into();
            }
            Ok(statement)
        }
        Err(Halt::Failed(reason)) => {
            statement.reason = format!("{name} {reason}");
            Ok(statement)
        }
        Err(halt) => Err(halt),
    }
}

/// Sums up each candidate's runs. One that never finished has the time of its longest.
fn tried(trials: &[Replay]) -> Vec<Tried> {
    let mut configs = Vec::new();
    for config in trials.iter().filter_map(|trial| trial.config) {
        if !configs.contains(&config) {
            configs.push(config);
        }
    }
    let summary = |config| {
        let runs = || (trials.iter().filter(|it| it.config == Some(config))).map(|it| &it.run);
        let finished = runs().flatten().filter(|run| run.rows.is_some());
        let finished_ms = median(finished.map(|run| run.ms));
        let longest_ms = runs().flatten().map(|run| run.ms).reduce(f64::max);
        let error = runs().find_map(|run| run.as_ref().err().cloned());
        Tried {
            variant: config.describe(),
            ms: finished_ms.or(longest_ms).filter(|_| error.is_none()),
            cut_off: finished_ms.is_none() && error.is_none(),
            error,
        }
    };
    configs.into_iter().map(summary).collect()
}

/// Confirms that a candidate is faster for one set of constants and worse for none, or says why not.
fn confirm(
    stopwatch: &mut Stopwatch,
    cases: &[Case],
    planner: &Planner,
    confirmations: &mut Vec<Confirmation>,
) -> Result<(), Halt> {
    for case in cases {
        let name = &case.query.name;
        let confirmation = match confirm_one(stopwatch, case, planner) {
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
    }
    if !confirmations.iter().any(|it| it.outcome == Outcome::Faster) {
        return Err(Halt::Failed("is not clearly faster".into()));
    }
    Ok(())
}

/// These runs are fresh, so the times that are reported did not choose the plan.
fn confirm_one(
    stopwatch: &mut Stopwatch,
    case: &Case,
    planner: &Planner,
) -> Result<Confirmation, Halt> {
    let plan = stopwatch.plan(&case.query, planner)?;
    let mut confirmation = Confirmation {
        name: case.query.name.clone(),
        outcome: Outcome::SamePlan,
        stock_ms: None,
        candidate_ms: None,
        stock_timed_out: false,
        rows: Agreement::Unchecked,
        plan: plan.text,
    };
    if confirmation.plan == case.stock.text && !planner.raises_work_mem() {
        return Ok(confirmation);
    }
    let mut known = Times::default();
    known.push(stopwatch.time_stock(case)?.ms);
    let mut experiment = Experiment::new(1, known);
    let (mut stock, mut candidate) = (Runs::default(), Runs::default());
    while let Some(arm) = experiment.next(fastrand::u32(..)) {
        let run = match arm {
            // A stock plan that keeps timing out is not run again, and its timeout is the time to beat.
            Arm::Stock if stock.is_cut_off() => {
                experiment.note(arm, stock.median_ms());
                continue;
            }
            Arm::Stock => stopwatch.run(&case.query, &Planner::stock(), f64::INFINITY)?,
            Arm::Candidate => {
                let limit_ms = experiment.cut_off_ms().unwrap_or(f64::INFINITY);
                stopwatch.run(&case.query, planner, limit_ms)?
            }
        };
        match (arm, &run.rows) {
            (Arm::Candidate, None) => experiment.note_cut_off(run.ms),
            _ => experiment.note(arm, run.ms),
        }
        let runs = if arm == Arm::Stock {
            &mut stock
        } else {
            &mut candidate
        };
        runs.ms.push(run.ms);
        runs.rows.extend(run.rows);
    }
    confirmation.outcome = match experiment.judgement {
        Judgement::Faster(_) if candidate.median_ms() < stock.median_ms() => Outcome::Faster,
        Judgement::Slower => Outcome::Slower,
        _ => Outcome::Unclear,
    };
    confirmation.stock_ms = Some(stock.median_ms());
    confirmation.candidate_ms = Some(candidate.median_ms());
    confirmation.stock_timed_out = stock.is_cut_off();
    confirmation.rows = Agreement::of(&stock.rows, &candidate.rows);
    Ok(confirmation)
}

/// One plan's runs.
#[derive(Default)]
struct Runs {
    ms: Vec<f64>,
    /// A run that was cut off has none.
    rows: Vec<Digest>,
}

impl Runs {
    /// Whether most of the runs, and at least two, were cut off.
    fn is_cut_off(&self) -> bool {
        self.ms.len() >= 2 && self.ms.len() > 2 * self.rows.len()
    }

    fn median_ms(&self) -> f64 {
        median(self.ms.iter().copied()).unwrap_or(f64::NAN)
    }
}
