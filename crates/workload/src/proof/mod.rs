//! Proves cost settings for the whole server on the user's queries.

pub mod report;
mod result;
pub(crate) mod workload;

use std::time::{Duration, Instant};

use cvmtune_model::proof::{Costs, Finding, LEAST_COVERAGE, Proof, Refusal};
use indicatif::ProgressBar;

pub use self::result::CostProof;
pub(crate) use self::result::candidate;
use self::workload::{Queries, cases};
use crate::runner::{Failed, Planner, Runner};
use crate::sources::{Query, Weights, Workload};
use crate::stopwatch::{Halt, Stopwatch};
use crate::weights::Statistics;
use cvmtune_report::text::{count, percent, printable};

pub struct Options<'a> {
    pub candidates: &'a [Costs],
    pub cpu_tuple_cost: f64,
    pub budget: Duration,
}

/// Returns what was found, and the costs that are proved.
pub fn prove(
    runner: &mut Runner,
    workload: Workload,
    options: &Options,
    progress: &ProgressBar,
) -> (CostProof, Option<Costs>) {
    let mut proof = CostProof::default();
    let mut stopwatch = Stopwatch::new(runner, Some(Instant::now() + options.budget));
    let report = |stage: &str| progress.set_message(printable(stage));
    let outcome = admit(&mut stopwatch, workload, &mut proof)
        .and_then(|queries| judge(&mut stopwatch, &queries, options, &report, &mut proof));
    let (costs, refusal) = match outcome {
        Ok(Some(costs)) => (Some(costs), None),
        Ok(None) => (None, Some(Refusal::NoCandidate.as_str().into())),
        Err(Halt::OutOfTime) => (None, Some("the budget is spent; raise --budget".into())),
        Err(Halt::Failed(cause) | Halt::Stopped(cause)) => (None, Some(cause)),
    };
    proof.refusal = refusal;
    (proof, costs)
}

/// Returns the queries that may run, each with its statement's calls.
fn admit(
    stopwatch: &mut Stopwatch,
    mut workload: Workload,
    proof: &mut CostProof,
) -> Result<Vec<Query>, Halt> {
    let statistics = Statistics::for_workload(stopwatch.runner, &mut workload);
    proof.skipped = std::mem::take(&mut workload.skipped);
    let mut queries = Vec::new();
    for query in &workload.queries {
        let weighed = stopwatch.in_time(|runner| {
            let mut runnable = runner.runnable(query)?;
            if let (Ok(query), Some(statistics)) = (&mut runnable, &statistics) {
                statistics.weigh(runner, query)?;
            }
            Ok(runnable)
        });
        match weighed {
            Ok(Ok(query)) => queries.push(query),
            Ok(Err(skipped)) => proof.skipped.push(skipped),
            Err(Halt::Failed(error)) => proof.failed.push(Failed {
                name: query.name.clone(),
                error,
            }),
            Err(halt) => return Err(halt),
        }
    }
    let (weights, total_ms) = Statistics::settle(statistics, &workload, &mut queries);
    (proof.weights, proof.total_ms) = (Some(weights), total_ms);
    Ok(queries)
}

fn judge(
    stopwatch: &mut Stopwatch,
    queries: &[Query],
    options: &Options,
    report: &dyn Fn(&str),
    result: &mut CostProof,
) -> Result<Option<Costs>, Halt> {
    let queries = Vec::from_iter(queries);
    let planner = |costs: &Costs| Planner::Costs {
        units: costs.units,
        cpu_tuple_cost: options.cpu_tuple_cost,
    };
    let planners = Vec::from_iter(options.candidates.iter().map(planner));
    let (cases, mut workload) = (
        cases(&queries),
        Queries::new(stopwatch, &queries, Planner::stock(), report)?,
    );
    let mut proof = Proof::new(&mut workload, &cases, &planners)?;
    let halves = [&proof.choosing, &proof.confirming]
        .map(|half| Vec::from_iter(half.iter().map(|&at| queries[at])));
    [result.chosen_on, result.confirmed_on] = halves
        .each_ref()
        .map(|half| half.iter().map(|it| it.name.clone()).collect());
    result.queries = halves[0].len() + halves[1].len();
    result.coverage = coverage(&halves.concat(), result.total_ms);
    let findings = check_extent(result, queries.len()).and_then(|()| proof.judge(&planners));
    result
        .failed
        .extend(workload.unplanned().into_iter().map(|at| Failed {
            name: queries[at].name.clone(),
            error: "it cannot be planned; `cvmtune evaluate --details` gives the error".into(),
        }));
    let mut proved = None;
    for (costs, finding) in options.candidates.iter().zip(findings?) {
        if let Finding::Proved(gain) = finding {
            (result.proved, result.gain, proved) =
                (Some(costs.name.as_str().into()), Some(gain), Some(*costs));
        }
        result
            .candidates
            .push(candidate(costs.name.as_str(), finding, &queries));
    }
    Ok(proved)
}

/// A statement counts once, however many sets of constants it has.
fn coverage(queries: &[&Query], total_ms: Option<f64>) -> Option<f64> {
    let statements = queries.iter().flat_map(|it| &it.statement);
    let times = std::collections::BTreeMap::from_iter(statements.map(|it| (&it.id, it.total_ms)));
    let covered_ms = times.into_values().flatten().fold(0.0, |sum, ms| sum + ms);
    Some((covered_ms / total_ms.filter(|&ms| ms > 0.0)?).min(1.0))
}

fn check_extent(proof: &CostProof, admitted: usize) -> Result<(), Halt> {
    let planned = proof.queries;
    let failed = proof.failed.len() + admitted - planned;
    Err(Halt::Failed(match proof.coverage {
        _ if failed > planned => format!(
            "{failed} of the {} failed",
            count(failed + planned, "query", "queries")
        ),
        _ if proof.confirmed_on.is_empty() => {
            "a proof needs two statements or more that can be replayed".into()
        }
        Some(share) if share < LEAST_COVERAGE => format!(
            "the statements that can be replayed account for only {} of {}",
            percent(share),
            proof.weights.unwrap_or(Weights::Files).time()
        ),
        _ => return Ok(()),
    }))
}
