//! Times the user's queries under each way of planning.

mod answer;
mod arms;
mod figures;
mod learn;
mod measure;
mod measured;
mod order;
pub mod report;
mod result;
mod saving;
pub(crate) mod summary;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

pub use self::answer::Answer;
pub use self::arms::Arm;
pub use self::figures::{Figures, LearningCost, Regression, Totals};
pub use self::measured::{Learning, Measured, Times};
pub use self::result::Evaluation;
use super::runner::{Failed, Failure, Runner};
use super::sources::{Skipped, Workload};
use super::weights::Statistics;
use cvmtune_report::text::printable;

pub struct Options {
    /// The arms to run besides the two stock arms.
    pub arms: Vec<Arm>,
    pub runs: usize,
    /// The server's memory, from which pgtune's settings follow.
    pub memory_bytes: Option<u64>,
    pub shares_runs: bool,
    /// Whether the server may have statistics of these queries. It has none of TPC-H that mean anything.
    pub is_users_own: bool,
    /// No query begins after this long.
    pub budget: Option<Duration>,
}

pub fn evaluate(
    runner: &mut Runner,
    mut workload: Workload,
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
        (BTreeMap::new(), Vec::new(), Vec::new(), None);
    let begun = Instant::now();
    let statistics = (options.is_users_own)
        .then(|| Statistics::for_workload(runner, &mut workload))
        .flatten();
    let (mut skipped, mut past_the_budget) = (std::mem::take(&mut workload.skipped), None);
    progress.set_length(workload.queries.len() as u64);
    for (place, query) in order::by_importance(workload.queries.clone()) {
        if stopped.is_none()
            && !queries.is_empty()
            && options
                .budget
                .is_some_and(|budget| begun.elapsed() > budget)
        {
            let reason =
                "the budget was spent on the statements that matter more; --budget gives more"
                    .into();
            past_the_budget
                .get_or_insert(Skipped {
                    name: query.name,
                    reason,
                    occurrences: 0,
                })
                .occurrences += query.occurrences;
            continue;
        }
        if stopped.is_none() {
            let report =
                |stage: &str| progress.set_message(format!("{}: {stage}", printable(&query.name)));
            let outcome = runner.runnable(&query).and_then(|runnable| {
                match runnable {
                    Ok(mut query) => {
                        if let Some(statistics) = &statistics {
                            statistics.weigh(runner, &mut query)?;
                        }
                        queries.insert(
                            place,
                            measure::measure(runner, &query, &arms, options, &report)?,
                        );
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
    skipped.extend(past_the_budget);
    let mut queries = Vec::from_iter(queries.into_values());
    let measured = queries.iter_mut().map(|it| &mut it.query);
    let (weights, total_ms) = Statistics::settle(statistics, &workload, measured);
    let mut evaluation = Evaluation {
        answer: None,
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
        refused: workload.refused,
        not_run,
    };
    evaluation.answer = Some(Answer::of(&evaluation, weights, total_ms));
    evaluation
}
