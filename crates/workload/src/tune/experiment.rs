//! Does the running for one of the model's experiments.

use cvmtune_model::experiment::{Arm, Experiment, Judgement, Times};
use cvmtune_model::statistics::median;

use crate::runner::{Digest, Planner};
use crate::sources::Query;
use crate::stopwatch::{Halt, Stopwatch};

/// An experiment has room for this many candidates, which is more than any here has.
const MOST_CANDIDATES: usize = 16;

/// One query's runs under one arm.
#[derive(Clone, Default)]
pub struct Runs {
    ms: Vec<f64>,
    /// A run that was cut off has none.
    pub rows: Vec<Digest>,
}

impl Runs {
    /// Whether most of the runs, and at least two, were cut off.
    pub fn is_cut_off(&self) -> bool {
        self.ms.len() >= 2 && self.ms.len() > 2 * self.rows.len()
    }

    pub fn median_ms(&self) -> f64 {
        median(self.ms.iter().copied()).unwrap_or(f64::NAN)
    }
}

/// What an experiment showed of one arm.
#[derive(Clone, Default)]
pub struct Shown {
    pub judgement: Judgement,
    /// These are in the order of the queries.
    pub runs: Vec<Runs>,
    pub error: Option<String>,
}

/// A turn is one run of each query. Each query comes with the longest that it may run.
pub struct Setup<'a> {
    pub queries: &'a [(&'a Query, f64)],
    /// The plan to beat.
    pub baseline: Planner,
    /// A turn of the baseline took this long, if that is known.
    pub baseline_ms: Option<f64>,
    pub candidates: &'a [Planner],
}

/// Returns what was shown of the baseline, and of each candidate.
pub fn run(stopwatch: &mut Stopwatch, setup: &Setup) -> Result<(Shown, Vec<Shown>), Halt> {
    let count = setup.candidates.len();
    let mut known = Times::default();
    setup.baseline_ms.into_iter().for_each(|ms| known.push(ms));
    let mut experiment = Experiment::<MOST_CANDIDATES>::new(count, count, known);
    let mut baseline = Shown {
        runs: vec![Runs::default(); setup.queries.len()],
        ..Shown::default()
    };
    let mut candidates = vec![baseline.clone(); count];
    while let Some(arm) = experiment.next(fastrand::u32(..)) {
        let Arm::Candidate(at) = arm else {
            let (ms, _) = turn(stopwatch, setup, &setup.baseline, None, &mut baseline)?;
            experiment.note(arm, ms);
            continue;
        };
        let (planner, shown) = (&setup.candidates[at], &mut candidates[at]);
        let limit_ms = experiment.cut_off_ms(at).unwrap_or(f64::INFINITY);
        match turn(stopwatch, setup, planner, Some(limit_ms), shown) {
            Ok((ms, true)) => experiment.note(arm, ms),
            Ok((ms, false)) => experiment.note_cut_off(at, ms),
            Err(Halt::Failed(error)) => {
                shown.error = Some(error);
                experiment.withdraw(at);
            }
            Err(halt) => return Err(halt),
        }
    }
    for ((_, trials), shown) in experiment.candidates().zip(&mut candidates) {
        shown.judgement = trials.judgement;
    }
    Ok((baseline, candidates))
}

/// Returns the turn's time, and whether every query finished. Only a candidate has a limit.
fn turn(
    stopwatch: &mut Stopwatch,
    setup: &Setup,
    planner: &Planner,
    limit_ms: Option<f64>,
    shown: &mut Shown,
) -> Result<(f64, bool), Halt> {
    let (mut turn_ms, mut has_finished) = (0.0, true);
    for (&(query, longest_ms), runs) in setup.queries.iter().zip(&mut shown.runs) {
        // A baseline that keeps timing out is not run again, and its timeout is the time to beat.
        if limit_ms.is_some() || !runs.is_cut_off() {
            let run = stopwatch.run(
                query,
                planner,
                longest_ms.min(limit_ms.unwrap_or(f64::INFINITY)),
            )?;
            has_finished &= run.rows.is_some();
            runs.ms.push(run.ms);
            runs.rows.extend(run.rows);
        }
        turn_ms += runs.ms.last().unwrap_or(&0.0);
    }
    Ok((turn_ms, has_finished))
}
