//! Times the user's queries under each way of planning.

mod arms;
mod figures;
mod learn;
mod measure;
pub mod report;
mod result;

use std::collections::BTreeMap;

use indicatif::ProgressBar;

pub use self::arms::Arm;
pub use self::figures::{Figures, LearningCost, Regression, Totals};
pub use self::result::{Evaluation, Learning, Measured, Times};
use super::runner::{Failed, Failure, Runner};
use super::sources::Workload;
use cvmtune_report::text::printable;

pub struct Options {
    /// The arms to run besides the two stock arms.
    pub arms: Vec<Arm>,
    pub runs: usize,
    /// The server's memory, from which pgtune's settings follow.
    pub memory_bytes: Option<u64>,
    pub shares_runs: bool,
}

pub fn evaluate(
    runner: &mut Runner,
    workload: Workload,
    options: &Options,
    progress: &ProgressBar,
) -> Evaluation {
    let started_at = jiff::Timestamp::now();
    let (mut arms, mut unavailable) = (BTreeMap::new(), BTreeMap::new());
    for &arm in [Arm::Stock, Arm::StockAgain].iter().chain(&options.arms) {
        match arm.planner(&runner.server, options.memory_bytes) {
            Ok(planner) => drop(arms.insert(arm, planner)),
            Err(obstacle) => {
                progress.println(format!(
                    "{} is unavailable: {}",
                    arm.label(),
                    printable(&obstacle)
                ));
                unavailable.insert(arm, obstacle);
            }
        }
    }

    let (mut queries, mut failed, mut not_run, mut stopped) =
        (Vec::new(), Vec::new(), Vec::new(), None);
    let mut skipped = workload.skipped;
    progress.set_length(workload.queries.len() as u64);
    for query in workload.queries {
        if stopped.is_none() {
            let report =
                |stage: &str| progress.set_message(format!("{}: {stage}", printable(&query.name)));
            let outcome = runner.runnable(&query).and_then(|runnable| {
                match runnable {
                    Ok(query) => {
                        queries.push(measure::measure(runner, &query, &arms, options, &report)?)
                    }
                    Err(refused) => skipped.push(refused),
                }
                Ok(())
            });
            match outcome {
                Ok(()) => {}
                Err(Failure::Query(error)) => failed.push(Failed {
                    name: query.name.clone(),
                    error,
                }),
                Err(Failure::Stop(reason)) => stopped = Some(reason),
            }
            progress.inc(1);
        }
        if stopped.is_some() {
            not_run.push(query.name);
        }
    }
    Evaluation {
        kind: Evaluation::KIND.into(),
        version: Evaluation::VERSION,
        started_at,
        server: runner.server.clone(),
        runs: options.runs,
        timeout_ms: runner.options.timeout.as_secs_f64() * 1e3,
        settings: arms
            .into_iter()
            .map(|(arm, planner)| (arm, planner.settings()))
            .collect(),
        unavailable,
        stopped,
        totals: Totals::of(&queries),
        queries,
        failed,
        skipped,
        not_run,
    }
}
