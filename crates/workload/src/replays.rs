//! Runs the guard's own search on one query, from the client's side.

use std::hash::{BuildHasher, RandomState};

use cvmtune_model::search::{Planned, Ran, Replayer, Search};
use cvmtune_model::statement::{LiveCosts, Outcome, PlanFingerprint, Reason};
use cvmtune_model::{Feature, PlanConfig};

use crate::runner::{Agreement, Planner, Run, Runner};
use crate::sources::Query;
use crate::stopwatch::{Halt, Stopwatch};

pub struct Replays<'a, 'b> {
    stopwatch: &'a mut Stopwatch<'b>,
    query: &'a Query,
    report: &'a dyn Fn(&str),
    /// Whether stock is known not to finish, so that nobody need wait for that again.
    pub has_stock_timed_out: bool,
    /// Whether each config counts as a plan of its own, as EXPLAIN omits the plans of functions.
    pub hides_plans: bool,
    pub trials: Vec<Replay>,
    live_costs: Option<LiveCosts>,
    hasher: RandomState,
}

pub struct Replay {
    /// The config is absent for stock.
    pub config: Option<PlanConfig>,
    pub run: Result<Run, String>,
}

impl<'a, 'b> Replays<'a, 'b> {
    /// Without live costs, only candidates that are PostgreSQL's own settings are tried.
    pub fn new(
        stopwatch: &'a mut Stopwatch<'b>,
        query: &'a Query,
        live_costs: Option<&LiveCosts>,
        report: &'a dyn Fn(&str),
    ) -> Self {
        Self {
            stopwatch,
            query,
            report,
            has_stock_timed_out: false,
            hides_plans: false,
            trials: Vec::new(),
            live_costs: live_costs.copied(),
            hasher: RandomState::new(),
        }
    }

    fn planner(&self, config: Option<&PlanConfig>) -> Planner {
        config.map_or(Planner::stock(), |&config| {
            Planner::of_candidate(config, self.live_costs.as_ref())
        })
    }

    pub fn search(&mut self) -> Result<Outcome, Halt> {
        let live_costs = self.live_costs;
        let mut search = Search {
            replayer: self,
            samples: &[0],
        };
        search.find_on_all(live_costs.as_ref())
    }

    /// Returns `None` for a candidate that fails. A failure of stock ends the search.
    fn trial(&mut self, config: Option<&PlanConfig>, limit_ms: f64) -> Result<Option<&Run>, Halt> {
        (self.report)(&config.map_or("stock".into(), PlanConfig::describe));
        let run = match self
            .stopwatch
            .run(self.query, &self.planner(config), limit_ms)
        {
            Err(Halt::Failed(error)) if config.is_some() => Err(error),
            run => Ok(run?),
        };
        let config = config.copied();
        self.trials.push(Replay { config, run });
        Ok(self.trials.last().and_then(|trial| trial.run.as_ref().ok()))
    }
}

impl Replayer for Replays<'_, '_> {
    type Stop = Halt;

    fn plan(&mut self, _: usize, config: Option<&PlanConfig>) -> Result<Option<Planned>, Halt> {
        // Each run is planned with its values, so there is no generic plan to do without.
        let lacks = |feature| config.is_some_and(|config| config.disabled.contains(feature));
        // Only the extension can cache a subquery.
        if lacks(Feature::GenericPlan) || lacks(Feature::SubplanReruns) && self.live_costs.is_none()
        {
            return Ok(None);
        }
        let plan = match self.stopwatch.plan(self.query, &self.planner(config)) {
            Err(Halt::Failed(_)) if config.is_some() => return Ok(None),
            plan => plan?,
        };
        let hidden = config
            .filter(|_| self.hides_plans)
            .map(PlanConfig::describe);
        // The text shows JIT, and a run's time includes its planning.
        Ok(Some(Planned {
            plan: PlanFingerprint::new(self.hasher.hash_one((plan.text, hidden)) as u32, 0.0),
            has_jit: false,
            extra_planning_ms: 0.0,
            stock_expressions: None,
        }))
    }

    fn run(&mut self, at: usize, config: Option<&PlanConfig>, limit_ms: f64) -> Result<Ran, Halt> {
        if config.is_none() && self.has_stock_timed_out && limit_ms >= self.limit_ms(at) {
            return Ok(Ran::CutOff);
        }
        Ok(match self.trial(config, limit_ms)? {
            None => Ran::Failed,
            Some(Run { rows: None, .. }) => Ran::CutOff,
            Some(run) => Ran::Took(run.ms),
        })
    }

    /// Every run has had its rows digested. Stock runs once more, in case the data has changed.
    fn compare_rows(&mut self, at: usize, config: &PlanConfig) -> Result<Agreement, Halt> {
        let rows_of = |trials: &[Replay], wanted: Option<PlanConfig>| {
            let own = trials.iter().filter(|trial| trial.config == wanted);
            Vec::from_iter(own.filter_map(|trial| trial.run.as_ref().ok()?.rows.clone()))
        };
        let agreement = |trials: &[Replay]| {
            Agreement::of(&rows_of(trials, None), &rows_of(trials, Some(*config)))
        };
        if agreement(&self.trials) == Agreement::Differ {
            self.trial(None, self.limit_ms(at))?;
        }
        Ok(agreement(&self.trials))
    }

    /// Only the extension can tell, and only of the statement's own plan.
    fn hazard(&mut self, _: usize, config: &PlanConfig) -> Result<Option<Reason>, Halt> {
        let (query, planner) = (self.query, self.planner(Some(config)));
        let ask = |runner: &mut Runner| runner.hazard(query, &planner);
        match self.live_costs.map(|_| self.stopwatch.in_time(ask)) {
            None | Some(Err(Halt::Failed(_))) => Ok(None),
            Some(hazard) => hazard,
        }
    }

    fn granted_work_mem_kib(&self) -> Option<u32> {
        self.live_costs
            .and(self.stopwatch.runner.server.granted_work_mem_kib)
    }

    fn limit_ms(&self, _: usize) -> f64 {
        self.stopwatch.runner.options.timeout.as_secs_f64() * 1e3
    }

    fn dice(&mut self) -> u32 {
        fastrand::u32(..)
    }
}
