//! Timing within a budget, and a query's stock plan only once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::runner::{Failure, Plan, Planner, Run, Runner};
use crate::sources::{Query, Skipped};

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

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Failed(error) => Self::Query(error),
            Halt::Stopped(reason) => Self::Stop(reason),
            Halt::OutOfTime => Self::Stop(Halt::OUT_OF_TIME.into()),
        }
    }
}

impl Halt {
    pub const OUT_OF_TIME: &str = "the budget is spent";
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

pub struct Stopwatch<'a> {
    pub runner: &'a mut Runner,
    pub deadline: Option<Instant>,
    /// The stock plans' times, by the query's name.
    known: HashMap<String, Timing>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(runner: &'a mut Runner, deadline: Option<Instant>) -> Self {
        Self {
            runner,
            deadline,
            known: HashMap::new(),
        }
    }

    pub fn time_left(&self) -> Result<Duration, Halt> {
        let left = |deadline: Instant| deadline.checked_duration_since(Instant::now());
        (self.deadline.map_or(Some(Duration::MAX), left)).ok_or(Halt::OutOfTime)
    }

    pub fn plan(&mut self, query: &Query, planner: &Planner) -> Result<Plan, Halt> {
        self.in_time(|runner| runner.plan(query, planner))
    }

    pub fn runnable(&mut self, query: &Query) -> Result<Result<Query, Skipped>, Halt> {
        self.in_time(|runner| runner.runnable(query))
    }

    /// Planning can wait for a lock, or fold a slow function.
    pub fn in_time<T>(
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

    pub fn run(&mut self, query: &Query, planner: &Planner, limit_ms: f64) -> Result<Run, Halt> {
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

    /// The better of two runs, as the first may have to warm the caches.
    pub fn time_stock(&mut self, case: &Case) -> Result<Timing, Halt> {
        if let Some(&known) = self.known.get(&case.query.name) {
            return Ok(known);
        }
        let first = self.run(&case.query, &Planner::stock(), f64::INFINITY)?;
        let second = self.run(&case.query, &Planner::stock(), first.ms)?;
        let timing = Timing {
            ms: first.ms.min(second.ms),
            is_cut_off: first.rows.is_none() && second.rows.is_none(),
        };
        self.known.insert(case.query.name.clone(), timing);
        Ok(timing)
    }
}
