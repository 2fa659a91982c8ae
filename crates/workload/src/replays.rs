//! Runs the guard's own search on one query, from the client's side.

use std::hash::{BuildHasher, RandomState};

use cvmtune_model::guard::{Basis, PlanFingerprint};
use cvmtune_model::replay::{Outcome, Planned, Ran, Replayer, Search};
use cvmtune_model::{Feature, PlanConfig, Units};

use crate::runner::{Agreement, Planner, Run};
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
    pub trials: Vec<Trial>,
    basis: Option<Basis>,
    hasher: RandomState,
}

pub struct Trial {
    /// The config is absent for stock.
    pub config: Option<PlanConfig>,
    pub run: Result<Run, String>,
}

/// Names a candidate. None of them has JIT, so that is named only where nothing else changes.
pub fn name(config: &PlanConfig) -> String {
    let measured = [
        (config.units != Units::default()).then(|| "units".to_owned()),
        config.penalties.map(|_| "penalties".into()),
    ];
    let disabled = config.disabled.iter().filter(|&it| it != Feature::Jit);
    let disabled = disabled.map(|feature| format!("no {}", feature.as_str()));
    let parts = Vec::from_iter(measured.into_iter().flatten().chain(disabled));
    match parts.is_empty() {
        true => "no jit".into(),
        false => parts.join("+"),
    }
}

impl<'a, 'b> Replays<'a, 'b> {
    /// Without a basis, only candidates that are PostgreSQL's own settings are tried.
    pub fn new(
        stopwatch: &'a mut Stopwatch<'b>,
        query: &'a Query,
        basis: Option<&Basis>,
        report: &'a dyn Fn(&str),
    ) -> Self {
        Self {
            stopwatch,
            query,
            report,
            has_stock_timed_out: false,
            hides_plans: false,
            trials: Vec::new(),
            basis: basis.copied(),
            hasher: RandomState::new(),
        }
    }

    fn planner(&self, config: Option<&PlanConfig>) -> Planner {
        config.map_or(Planner::stock(), |&config| {
            Planner::of_candidate(config, self.basis.as_ref())
        })
    }

    pub fn search(&mut self) -> Result<Outcome, Halt> {
        let basis = self.basis;
        let mut search = Search {
            replayer: self,
            samples: &[0],
        };
        search.find(&[0], &[], basis.as_ref())
    }

    /// Returns `None` for a candidate that fails. A failure of stock ends the search.
    fn trial(&mut self, config: Option<&PlanConfig>, limit_ms: f64) -> Result<Option<&Run>, Halt> {
        (self.report)(&config.map_or("stock".into(), name));
        let run = match self
            .stopwatch
            .run(self.query, &self.planner(config), limit_ms)
        {
            Err(Halt::Failed(error)) if config.is_some() => Err(error),
            run => Ok(run?),
        };
        let config = config.copied();
        self.trials.push(Trial { config, run });
        Ok(self.trials.last().and_then(|trial| trial.run.as_ref().ok()))
    }
}

impl Replayer for Replays<'_, '_> {
    type Stop = Halt;

    fn plan(&mut self, _: usize, config: Option<&PlanConfig>) -> Result<Option<Planned>, Halt> {
        // Each run is planned with its values, so there is no generic plan to do without.
        if config.is_some_and(|config| config.disabled.contains(Feature::GenericPlan)) {
            return Ok(None);
        }
        let plan = match self.stopwatch.plan(self.query, &self.planner(config)) {
            Err(Halt::Failed(_)) if config.is_some() => return Ok(None),
            plan => plan?,
        };
        let hidden = config.filter(|_| self.hides_plans).map(name);
        // The text shows JIT, and a run's time includes its planning.
        Ok(Some(Planned {
            plan: PlanFingerprint {
                shape: self.hasher.hash_one((plan.text, hidden)) as u32,
                cost: 0.0,
            },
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
        let rows_of = |trials: &[Trial], wanted: Option<PlanConfig>| {
            let own = trials.iter().filter(|trial| trial.config == wanted);
            Vec::from_iter(own.filter_map(|trial| trial.run.as_ref().ok()?.rows.clone()))
        };
        let agreement = |trials: &[Trial]| {
            Agreement::of(&rows_of(trials, None), &rows_of(trials, Some(*config)))
        };
        if agreement(&self.trials) == Agreement::Differ {
            self.trial(None, self.limit_ms(at))?;
        }
        Ok(agreement(&self.trials))
    }

    fn limit_ms(&self, _: usize) -> f64 {
        self.stopwatch.runner.options.timeout.as_secs_f64() * 1e3
    }

    fn dice(&mut self) -> u32 {
        fastrand::u32(..)
    }
}
