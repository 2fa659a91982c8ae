//! Timing within a budget, and each plan of a query only once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::runner::{Digest, Failure, Plan, Planner, Run, Runner};
use crate::sources::{Query, Skipped};
use cvmtune_model::cost::Prices;
use cvmtune_model::experiment::{Arm, Experiment, Judgement, Limits, Times};
use cvmtune_model::statistics::median;
use cvmtune_model::{PlanConfig, Units};

pub enum Halt {
    Failed(String),
    OutOfTime,
    Stopped(String),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Query(error) => Self::Failed(error),
            Failure::Stop(reason) => Self::Stopped(reason),
        }
    }
}

/// A statement with one set of constants.
pub struct Case {
    pub query: Query,
    pub stock: Plan,
    pub stock_cost: f64,
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub ms: f64,
    pub is_cut_off: bool,
}

/// One query's runs under one arm of an experiment.
#[derive(Default)]
pub struct Runs {
    ms: Vec<f64>,
    /// A run that was cut off has none.
    pub rows: Vec<Digest>,
}

impl Runs {
    /// Whether two runs were cut off. It is then not run again, and its limit stands for its time.
    pub fn is_cut_off(&self) -> bool {
        self.ms.len() > self.rows.len() + 1
    }

    pub fn median_ms(&self) -> f64 {
        median(self.ms.iter().copied()).unwrap_or(f64::NAN)
    }
}

pub struct Stopwatch<'a> {
    pub runner: &'a mut Runner,
    pub deadline: Instant,
    /// By the query's name and its plan.
    known: HashMap<(String, String), Timing>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(runner: &'a mut Runner, deadline: Instant) -> Self {
        Self {
            runner,
            deadline,
            known: HashMap::new(),
        }
    }

    /// The measured units, or none where something keeps them out of a plan.
    pub fn units(&self) -> Units {
        let server = &self.runner.server;
        match server.no_units {
            None => server.units,
            Some(_) => Units::default(),
        }
    }

    /// Plans with the units and these penalties.
    pub fn calibrated(&self, prices: Prices) -> Planner {
        Planner::Fixed(PlanConfig::calibrated(Some(prices), self.units()))
    }

    fn time_left(&self) -> Result<Duration, Halt> {
        self.deadline
            .checked_duration_since(Instant::now())
            .ok_or(Halt::OutOfTime)
    }

    pub fn plan(&mut self, query: &Query, planner: &Planner) -> Result<Plan, Halt> {
        self.in_time(|runner| runner.plan(query, planner))
    }

    pub fn runnable(&mut self, query: &Query) -> Result<Result<Query, Skipped>, Halt> {
        self.in_time(|runner| runner.runnable(query))
    }

    /// Planning can wait for a lock, or fold a slow function.
    fn in_time<T>(
        &mut self,
        work: impl FnOnce(&mut Runner) -> Result<T, Failure>,
    ) -> Result<T, Halt> {
        let timeout = self.runner.options.timeout;
        self.runner.options.timeout = timeout.min(self.time_left()?);
        let outcome = work(self.runner);
        self.runner.options.timeout = timeout;
        if let Err(Failure::Query(_)) = outcome {
            self.time_left()?;
        }
        Ok(outcome?)
    }

    /// Also the extension's record of the plan, which a cheap query lacks.
    pub fn plan_with_record(
        &mut self,
        query: &Query,
        planner: &Planner,
    ) -> Result<(Plan, Option<Value>), Halt> {
        self.take_record()?;
        Ok((self.plan(query, planner)?, self.take_record()?))
    }

    fn take_record(&mut self) -> Result<Option<Value>, Halt> {
        let json: Option<String> = (self.runner).ask(|client| {
            client
                .query_one("SELECT cvmtune.last_plan()::text", &[])?
                .try_get(0)
        })?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    fn run(&mut self, query: &Query, planner: &Planner, limit_ms: f64) -> Result<Run, Halt> {
        let timeout = self.runner.options.timeout;
        let limit =
            Duration::try_from_secs_f64(limit_ms / 1e3).map_or(timeout, |limit| limit.min(timeout));
        let left = self.time_left()?;
        let run = self.runner.run(query, planner, limit.min(left))?;
        if run.rows.is_none() && left < limit {
            return Err(Halt::OutOfTime);
        }
        Ok(run)
    }

    pub fn time_stock(&mut self, case: &Case) -> Result<Timing, Halt> {
        self.time(case, &Planner::stock(), &case.stock, f64::INFINITY)
    }

    /// The better of two runs, as the first may have to warm what only this plan reads.
    pub fn time(
        &mut self,
        case: &Case,
        planner: &Planner,
        plan: &Plan,
        limit_ms: f64,
    ) -> Result<Timing, Halt> {
        let limit_ms = limit_ms.min(self.runner.options.timeout.as_millis() as f64);
        let key = (case.query.name.clone(), plan.text.clone());
        if let Some(&known) = self
            .known
            .get(&key)
            .filter(|known| !known.is_cut_off || known.ms >= limit_ms)
        {
            return Ok(known);
        }
        let first = self.run(&case.query, planner, limit_ms)?;
        let second = self.run(&case.query, planner, limit_ms.min(first.ms))?;
        let timing = Timing {
            ms: first.ms.min(second.ms),
            is_cut_off: first.rows.is_none() && second.rows.is_none(),
        };
        self.known.insert(key, timing);
        Ok(timing)
    }

    /// Runs an experiment, in which a turn is one run of each query. The planners, each query's
    /// limits and each query's runs are pairs: the plan to beat first, and then the candidate.
    /// `candidates` is how many share the error budget.
    pub fn experiment(
        &mut self,
        queries: &[(&Query, [f64; 2])],
        planners: [&Planner; 2],
        candidates: usize,
    ) -> Result<(Judgement, Vec<[Runs; 2]>), Halt> {
        let mut experiment = Experiment::<1>::new(1, Limits::patient(candidates), Times::default());
        let mut all_runs: Vec<[Runs; 2]> = queries.iter().map(|_| Default::default()).collect();
        while let Some(arm) = experiment.next(fastrand::u32(..)) {
            let (side, mut turn_ms) = (usize::from(arm != Arm::Stock), 0.0);
            for (&(query, limits_ms), runs) in queries.iter().zip(&mut all_runs) {
                let runs = &mut runs[side];
                if !runs.is_cut_off() {
                    let run = self.run(query, planners[side], limits_ms[side])?;
                    runs.ms.push(run.ms);
                    runs.rows.extend(run.rows);
                }
                turn_ms += runs.ms.last().unwrap_or(&0.0);
            }
            experiment.note(arm, turn_ms);
            if all_runs.iter().any(|[_, own]| own.is_cut_off()) {
                return Ok((Judgement::Slower, all_runs));
            }
        }
        let judgement = experiment.best().map(|(_, trials)| trials.judgement);
        Ok((judgement.unwrap_or_default(), all_runs))
    }
}
