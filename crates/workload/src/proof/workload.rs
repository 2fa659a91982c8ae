//! Does the planning and running for the model's proof, from the client's side.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use cvmtune_client::settings::approximate_indexes;
use cvmtune_model::proof::{Case, Harm, Workload};
use cvmtune_model::search::Ran;

use crate::runner::{Agreement, Digest, Planner};
use crate::sources::Query;
use crate::stopwatch::{Halt, Stopwatch};
use crate::weights::calls_of_each;

/// The data may change between two runs, so rows that differ are compared again.
const COMPARISONS: usize = 3;

pub struct Queries<'a, 'b> {
    stopwatch: &'a mut Stopwatch<'b>,
    queries: &'a [&'a Query],
    present: Planner,
    report: &'a dyn Fn(&str),
    approximate_indexes: Vec<String>,
    /// Each query's plans so far, with their planners.
    plans: Vec<Vec<(Planner, Option<Planned>)>>,
    hides_plans: Vec<Option<bool>>,
    /// The latest rows of each query's plan.
    rows: HashMap<(usize, u64), Digest>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct Planned {
    hash: u64,
    is_approximate: bool,
}

/// Describes the queries to the proof.
pub fn cases(queries: &[&Query]) -> Vec<Case> {
    let case = |(query, calls): (&&Query, f64)| Case {
        statement: query.fingerprint(),
        calls,
        clients_ms: query.logged.map(|it| it.mean_ms),
    };
    queries
        .iter()
        .zip(calls_of_each(queries))
        .map(case)
        .collect()
}

impl<'a, 'b> Queries<'a, 'b> {
    pub fn new(
        stopwatch: &'a mut Stopwatch<'b>,
        queries: &'a [&'a Query],
        present: Planner,
        report: &'a dyn Fn(&str),
    ) -> Result<Self, Halt> {
        Ok(Self {
            approximate_indexes: stopwatch.runner.ask(approximate_indexes)?,
            stopwatch,
            queries,
            present,
            report,
            plans: vec![Vec::new(); queries.len()],
            hides_plans: vec![None; queries.len()],
            rows: HashMap::new(),
            hasher: RandomState::new(),
        })
    }

    /// The queries that could not be planned under the present settings.
    pub fn unplanned(&self) -> Vec<usize> {
        let has_failed = |&at: &usize| matches!(self.plans[at].first(), Some((_, None)));
        (0..self.queries.len()).filter(has_failed).collect()
    }

    fn planned(&mut self, at: usize, planner: Option<&Planner>) -> Result<Option<Planned>, Halt> {
        let planner = *planner.unwrap_or(&self.present);
        if let Some(&(_, known)) = self.plans[at].iter().find(|it| it.0 == planner) {
            return Ok(known);
        }
        (self.report)(&format!("planning {}", self.queries[at].name));
        let planned = match self.plan_anew(at, &planner) {
            Err(Halt::Failed(_)) => None,
            planned => Some(planned?),
        };
        self.plans[at].push((planner, planned));
        Ok(planned)
    }

    fn plan_anew(&mut self, at: usize, planner: &Planner) -> Result<Planned, Halt> {
        let query = self.queries[at];
        let plan = self.stopwatch.plan(query, planner)?;
        let hides_plans = match self.hides_plans[at] {
            Some(known) => known,
            None => self.stopwatch.in_time(|runner| runner.hides_plans(query))?,
        };
        self.hides_plans[at] = Some(hides_plans);
        // EXPLAIN omits the plans inside a function, so any other settings may have changed them.
        let hidden = hides_plans.then(|| self.plans[at].len());
        Ok(Planned {
            hash: self.hasher.hash_one((&plan.text, hidden)),
            is_approximate: self
                .approximate_indexes
                .iter()
                .any(|it| plan.scans_index(it)),
        })
    }

    fn latest_rows(
        &mut self,
        at: usize,
        planner: Option<&Planner>,
    ) -> Result<Option<Digest>, Halt> {
        let planned = self.planned(at, planner)?;
        Ok(planned.and_then(|it| self.rows.get(&(at, it.hash)).cloned()))
    }
}

impl Workload for Queries<'_, '_> {
    type Settings = Planner;
    type Stop = Halt;

    fn plan(&mut self, at: usize, planner: Option<&Planner>) -> Result<Option<u64>, Halt> {
        Ok(self.planned(at, planner)?.map(|it| it.hash))
    }

    fn run(&mut self, at: usize, planner: Option<&Planner>, limit_ms: f64) -> Result<Ran, Halt> {
        let Some(planned) = self.planned(at, planner)? else {
            return Ok(Ran::Failed);
        };
        let (query, planner) = (self.queries[at], planner.unwrap_or(&self.present));
        (self.report)(&format!("running {}", query.name));
        let run = match self.stopwatch.run(query, planner, limit_ms) {
            Err(Halt::Failed(_)) => return Ok(Ran::Failed),
            run => run?,
        };
        Ok(run.rows.map_or(Ran::CutOff, |rows| {
            self.rows.insert((at, planned.hash), rows);
            Ran::Took(run.ms)
        }))
    }

    fn harm(&mut self, at: usize, planner: &Planner) -> Result<Option<Harm>, Halt> {
        let both = [None, Some(planner)];
        for planner in both {
            if self
                .planned(at, planner)?
                .is_some_and(|it| it.is_approximate)
            {
                return Ok(Some(Harm::ApproximateIndex));
            }
        }
        let mut harm = None;
        for comparison in 0..COMPARISONS {
            let mut rows = Vec::new();
            for planner in both {
                if comparison > 0 {
                    self.run(at, planner, f64::INFINITY)?;
                }
                rows.push(self.latest_rows(at, planner)?);
            }
            harm = Some(
                match Agreement::of(rows[0].as_slice(), rows[1].as_slice()) {
                    Agreement::Agree => return Ok(None),
                    Agreement::Unchecked => return Ok(Some(Harm::RowsUncompared)),
                    Agreement::Reordered => Harm::OtherOrder,
                    Agreement::Differ | Agreement::NotRepeatable => Harm::OtherRows,
                },
            );
        }
        Ok(harm)
    }

    fn limit_ms(&self, _: usize) -> f64 {
        self.stopwatch.runner.options.timeout.as_secs_f64() * 1e3
    }

    fn dice(&mut self) -> u32 {
        fastrand::u32(..)
    }
}
