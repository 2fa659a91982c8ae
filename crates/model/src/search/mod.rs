//! Searches for a faster plan for the samples of one band, and checks a winner again later.
//!
//! In the screening each candidate runs once, cut off at the best time so far. One run is no verdict,
//! so the best few must then be confirmed against stock in fresh rounds, by the one rule. A client
//! only ever runs a plan that has been confirmed. `docs/guard.md` lists the candidates.
//!
//! If the stock plan does not finish, its limit is the time to beat. The rows then cannot be
//! compared, so the winner is only recommended, unless it only caches subqueries.

mod configs;
mod confirmation;
pub mod constants;
#[cfg(feature = "serde")]
pub mod counts;
pub mod hazard;
mod screening;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use self::configs::{all_configs, is_custom};
use self::screening::{Identity, Screening, identity};
use crate::digest::Agreement;
use crate::experiment::{FAR_SLOWER_RATIO, Rounds, schedule};
use crate::statement::{Candidate, Check, LiveCosts, Outcome, PlanFingerprint, Reason, RunTimes};
use crate::{Count, Feature, PlanConfig};

/// A shorter limit is finer than a run can be cut off.
const LEAST_LIMIT_MS: f64 = 10.0;
/// A plan that takes more than this share of stock's time is not pursued.
const WORTHWHILE_RATIO: f64 = 0.9;
/// A winner that takes under this share of stock's time on a sample needs no second round there.
const CLEARLY_AHEAD_RATIO: f64 = 0.4;
/// One that takes under this share needs no third.
const AHEAD_TWICE_RATIO: f64 = 0.8;
const USUAL_ROUNDS_ON_A_SAMPLE: u32 = 6;
/// One that looks slower, if perhaps by chance, gets more rounds to settle that.
const MOST_ROUNDS_ON_A_SAMPLE: u32 = 24;
/// A winner is checked again and again, so this many checks share one error budget.
const CHECKS: usize = 20;

/// A plan that a config gives for a sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Planned {
    pub plan: PlanFingerprint,
    pub has_jit: bool,
    /// What a client would spend on planning it, beyond planning the stock plan.
    pub extra_planning_ms: f64,
    pub stock_expressions: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ran {
    /// The time includes the planning that a client would do for each run.
    Took(f64),
    CutOff,
    /// Only a candidate fails. A failure of the stock plan stops the search.
    Failed,
}

/// The stock plan's time on one sample, or its limit if it does not finish.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StockTime {
    pub ms: f64,
    pub has_finished: bool,
}

/// How much of a search is made.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Depth {
    /// It goes on only if a few short runs show a far faster plan, after which the rest is cheap.
    FirstLook,
    AfterALook,
    #[default]
    Whole,
}

/// A run whose rows were counted.
pub struct Counted {
    pub ms: f64,
    pub counts: Vec<Count>,
}

/// Plans and runs a band's samples, which are known by their numbers. `None` is the stock plan.
pub trait Replayer {
    type Stop;

    /// Returns `None` where the config cannot be used.
    fn plan(
        &mut self,
        sample: usize,
        config: Option<&PlanConfig>,
    ) -> Result<Option<Planned>, Self::Stop>;
    fn run(
        &mut self,
        sample: usize,
        config: Option<&PlanConfig>,
        limit_ms: f64,
    ) -> Result<Ran, Self::Stop>;
    /// Returns `None` if the run did not finish, or if no counts may be used.
    fn count_rows(
        &mut self,
        _sample: usize,
        _config: Option<&PlanConfig>,
        _limit_ms: f64,
    ) -> Result<Option<Counted>, Self::Stop> {
        Ok(None)
    }
    /// Compares the config's rows with stock's, in one snapshot.
    fn compare_rows(&mut self, sample: usize, config: &PlanConfig)
    -> Result<Agreement, Self::Stop>;
    /// Returns what [the rule](hazard) has against the config's plan.
    fn hazard(
        &mut self,
        _sample: usize,
        _config: &PlanConfig,
    ) -> Result<Option<Reason>, Self::Stop> {
        Ok(None)
    }
    /// The longest that any run of the sample may take.
    fn limit_ms(&self, sample: usize) -> f64;
    /// What is known of the stock plan's time without another run, as from its clients.
    fn known_stock(&self, _sample: usize) -> Option<StockTime> {
        None
    }
    /// The number of the server's winners that do without the same features.
    fn wins_of(&self, _config: &PlanConfig) -> usize {
        0
    }
    /// The `work_mem` that a candidate may have, where the DBA has granted any.
    fn granted_work_mem_kib(&self) -> Option<u32> {
        None
    }
    fn dice(&mut self) -> u32;
}

pub struct Search<'a, R> {
    pub replayer: &'a mut R,
    /// All samples of the band.
    pub samples: &'a [usize],
}

impl<R: Replayer> Search<'_, R> {
    /// Looks for a winner on each of `leads` in turn. A plan that the `searched` samples can have
    /// too has lost an earlier search, and is not run again. Returns `None` only after a first look
    /// that has settled nothing.
    pub fn find(
        &mut self,
        [leads, searched]: [&[usize]; 2],
        live_costs: Option<&LiveCosts>,
        depth: Depth,
    ) -> Result<Option<Outcome>, R::Stop> {
        let configs = all_configs(live_costs);
        let mut tried = HashSet::new();
        let roomy = self.with_more_memory(PlanConfig::default().without([Feature::Jit]));
        for &sample in searched {
            for &config in configs.iter().chain(&roomy) {
                self.untried_plan(sample, &mut tried, config)?;
            }
        }
        let first = leads.first().copied().unwrap_or_default();
        let mut outcome = Outcome::without_a_winner(first, Reason::SamePlan);
        for &sample in leads {
            let mut screening = self.start_screening(sample, tried)?;
            // A look is only at the first sample that has any candidates.
            let depth = outcome.stock_ms.map_or(depth, |_| Depth::Whole);
            if !self.screen(&mut screening, &configs, depth)? {
                return Ok(None);
            }
            if let Some(stock) = screening.stock {
                self.build_on_the_best(&mut screening, &configs)?;
                self.correct_estimates(&mut screening, stock, live_costs)?;
                self.distrust_the_prices(&mut screening, stock.ms, live_costs)?;
                let found = self.confirm(&screening, stock)?;
                if found.winner.is_some() {
                    return Ok(Some(found));
                }
                if outcome.stock_ms.is_none() {
                    outcome = found;
                }
            }
            tried = screening.tried;
        }
        Ok(Some(outcome))
    }

    /// Makes the whole search on all samples.
    pub fn find_on_all(&mut self, live_costs: Option<&LiveCosts>) -> Result<Outcome, R::Stop> {
        let found = self.find([self.samples, &[]], live_costs, Depth::Whole)?;
        Ok(found.unwrap_or(Outcome::without_a_winner(0, Reason::SamePlan)))
    }

    /// Tries only settings that have won elsewhere. They must pass all that any winner must.
    pub fn try_first(
        &mut self,
        sample: usize,
        config: PlanConfig,
    ) -> Result<Option<Outcome>, R::Stop> {
        let mut screening = self.start_screening(sample, HashSet::new())?;
        self.screen(&mut screening, &[config], Depth::Whole)?;
        let found = (screening.stock.map(|stock| self.confirm(&screening, stock))).transpose()?;
        Ok(found.filter(|found| found.winner.is_some()))
    }

    fn start_screening(
        &mut self,
        sample: usize,
        mut tried: HashSet<Identity>,
    ) -> Result<Screening, R::Stop> {
        let stock = self.replayer.plan(sample, None)?;
        tried.extend(stock.map(|stock| identity(&PlanConfig::default(), &stock)));
        Ok(Screening {
            sample,
            tried,
            stock: None,
            stock_counts: None,
            leaders: Vec::new(),
        })
    }

    /// Checks a winner beside stock on `samples`. Both run at one time, so a server that is merely
    /// busier withdraws nothing.
    pub fn check(&mut self, winner: &Candidate, samples: &[usize]) -> Result<Check, R::Stop> {
        let mut times = RunTimes::default();
        let objection = self.objection_on(samples, winner, &mut times)?;
        Ok(Check { objection, times })
    }

    fn objection_on(
        &mut self,
        samples: &[usize],
        winner: &Candidate,
        times: &mut RunTimes,
    ) -> Result<Option<Reason>, R::Stop> {
        let (mut is_still_planned, mut cautions) = (None, Vec::new());
        for &sample in samples {
            let is_planned = self.gives_the_plan(sample, winner)?;
            is_still_planned = is_still_planned.max(is_planned);
            if is_planned == Some(true) {
                match self.rounds_on(sample, &winner.config, times)? {
                    None => return Ok(Some(Reason::Failed)),
                    Some(rounds) if rounds.is_slower(CHECKS) => {
                        return Ok(Some(Reason::SlowerOnASample));
                    }
                    Some(_) => {}
                }
                match self.objection_to_rows(sample, &winner.config, true)? {
                    Some(Reason::OtherRows) => return Ok(Some(Reason::OtherRows)),
                    caution => cautions.extend(caution),
                }
            }
        }
        if is_still_planned == Some(false) {
            is_still_planned = self.is_still_planned(winner)?;
        }
        Ok(match is_still_planned {
            Some(false) => Some(Reason::PlansChanged),
            _ if self.has_outdated_counts(winner)? => Some(Reason::RowCountsChanged),
            _ => weightiest(cautions),
        })
    }

    /// Whether some sample could be counted, and none gives the winner's row counts any more.
    fn has_outdated_counts(&mut self, winner: &Candidate) -> Result<bool, R::Stop> {
        let (config, mut is_outdated) = (&winner.config, false);
        for &sample in (self.samples.iter()).filter(|_| !config.row_counts.is_empty()) {
            let limit_ms = self.replayer.limit_ms(sample);
            match self.replayer.count_rows(sample, Some(config), limit_ms)? {
                Some(it) if config.row_counts.still_hold(&it.counts) => return Ok(false),
                counted => is_outdated |= counted.is_some(),
            }
        }
        Ok(is_outdated)
    }

    /// Whether the winner's settings give its plan for any sample. Returns `None` if no sample's
    /// session can use those settings.
    pub fn is_still_planned(&mut self, winner: &Candidate) -> Result<Option<bool>, R::Stop> {
        let mut is_planned = None;
        for &sample in self.samples {
            if is_planned != Some(true) {
                is_planned = is_planned.max(self.gives_the_plan(sample, winner)?);
            }
        }
        Ok(is_planned)
    }

    /// Compares the rows on one sample, if stock `may_finish`, and asks what other values could do.
    pub fn objection_to_rows(
        &mut self,
        sample: usize,
        config: &PlanConfig,
        may_finish: bool,
    ) -> Result<Option<Reason>, R::Stop> {
        let agreement = match may_finish {
            true => self.replayer.compare_rows(sample, config)?,
            false => Agreement::Unchecked,
        };
        let seen = match agreement {
            Agreement::Agree => None,
            Agreement::Unchecked if config.only_caches() => None,
            Agreement::Unchecked => Some(Reason::RowsUncompared),
            Agreement::Reordered => Some(Reason::OtherOrder),
            Agreement::Differ | Agreement::NotRepeatable => return Ok(Some(Reason::OtherRows)),
        };
        match config.only_caches() {
            true => Ok(seen),
            false => Ok(self.replayer.hazard(sample, config)?.or(seen)),
        }
    }

    /// Whether a client would run the winner for this sample, and not fall back on the stock plan.
    /// Returns `None` where the sample's session cannot use the winner's settings at all.
    fn gives_the_plan(
        &mut self,
        sample: usize,
        winner: &Candidate,
    ) -> Result<Option<bool>, R::Stop> {
        let planned = self.replayer.plan(sample, Some(&winner.config))?;
        let is_it = |it: Planned| {
            it.plan.is_the_plan_of(&winner.plan)
                && (winner.stock_expressions).is_none_or(|own| it.stock_expressions == Some(own))
        };
        Ok(planned.map(|it| is_custom(&winner.config) || is_it(it)))
    }

    /// Runs a config beside stock until it is clearly ahead or behind. Returns `None` if it fails.
    /// It leaves the last round's times in `last`.
    fn rounds_on(
        &mut self,
        sample: usize,
        config: &PlanConfig,
        last: &mut RunTimes,
    ) -> Result<Option<Rounds>, R::Stop> {
        *last = RunTimes::default();
        let (mut rounds, mut limit_ms) = (Rounds::default(), self.replayer.limit_ms(sample));
        while rounds.count() < USUAL_ROUNDS_ON_A_SAMPLE
            || rounds.count() < MOST_ROUNDS_ON_A_SAMPLE && rounds.looks_slower()
        {
            let order = match rounds.count() {
                // The config most likely finishes first, which spares stock a whole run.
                0 => vec![1, 0],
                _ => Vec::from_iter(schedule(2, 1, || self.replayer.dice())),
            };
            let mut ms = [0.0; 2];
            for arm in order {
                ms[arm] = match self
                    .replayer
                    .run(sample, (arm == 1).then_some(config), limit_ms)?
                {
                    Ran::Took(ms) => ms,
                    Ran::CutOff => limit_ms,
                    Ran::Failed => return Ok(None),
                };
                limit_ms = limit_ms.min((FAR_SLOWER_RATIO * ms[arm]).max(LEAST_LIMIT_MS));
            }
            rounds.push(ms[0], ms[1]);
            [last.stock_ms, last.winner_ms] = ms.map(Some);
            let enough_ratio = match rounds.count() {
                1 => CLEARLY_AHEAD_RATIO,
                _ => AHEAD_TWICE_RATIO,
            };
            if rounds.ratio() < enough_ratio || rounds.is_slower(CHECKS) {
                break;
            }
        }
        Ok(Some(rounds))
    }
}

/// A hazard that was found says more than a comparison that was not made.
fn weightiest(cautions: Vec<Reason>) -> Option<Reason> {
    (cautions.into_iter()).min_by_key(|&caution| caution == Reason::RowsUncompared)
}
