//! The screening, in which each candidate runs once, cut off at the best time so far.
//!
//! Only a candidate that gives a new plan runs. The stages are these:
//!
//! 1. Cached subqueries go first, and then a pass in which each candidate gets a small share of
//!    stock's time. A first look ends after that and a longer run of the likeliest candidates,
//!    unless it has found a faster plan.
//! 2. If none is ahead yet, each gets its full run. The settings that have helped are combined, and
//!    the best is tried without workers and without the prices. Any granted `work_mem` follows.
//! 3. If a cache or higher collapse limits help, the other candidates are tried on top of them.
//! 4. If an estimate was wrong, the statement is planned with real row counts. That is left out if
//!    no plan has finished, if custom plans lead, or if no other candidate gave a new plan.
//! 5. The methods are disabled again without the prices.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::configs::{WIDENING, costing_configs, disabling_configs, is_custom, without_prices};
use super::{
    Counted, Depth, LEAST_LIMIT_MS, Planned, Ran, Replayer, Search, StockTime, WORTHWHILE_RATIO,
};
use crate::statement::LiveCosts;
use crate::{Count, Feature, PlanConfig, RowCounts};

/// The candidates first get this share of stock's time, so that a far faster one is found cheaply.
const QUICK_SHARE: f64 = 1.0 / 16.0;
/// In a first look, so many of the likeliest candidates then get this share.
const LIKELIEST: (usize, f64) = (2, 0.4);
/// One wait for a core can last this long, so the candidates of a shorter statement get two chances.
const STALL_MS: f64 = 30.0;
/// A candidate that disables a method and has no prices seldom wins, so it only gets this share of the best time.
const UNPRICED_SHARE: f64 = 0.5;
/// A run must end within this share of the best time so far. A smaller gain is mostly noise.
const AHEAD_RATIO: f64 = 0.95;
/// Each plan that is made with real row counts shows more of them, for the next one.
const CORRECTIONS: usize = 3;
/// Such a plan may take this many times the best time so far, as its counts are worth having.
const COUNTING_RATIO: f64 = 1.5;

/// What tells two plans apart: the shape, JIT, the memory, and being custom in place of generic.
pub type Identity = (u32, bool, Option<u32>, bool);

/// A candidate that finished its one run ahead of all before it.
#[derive(Clone, Copy)]
pub struct Leader {
    pub config: PlanConfig,
    pub planned: Planned,
    pub ms: f64,
}

/// Runs each candidate once on one sample.
pub struct Screening {
    pub sample: usize,
    /// The plans that have had a fair run, on this sample or an earlier one.
    pub tried: HashSet<Identity>,
    pub stock: Option<StockTime>,
    pub stock_counts: Option<Vec<Count>>,
    /// The fastest comes last.
    pub leaders: Vec<Leader>,
}

impl Screening {
    fn best_ms_or(&self, ms: f64) -> f64 {
        self.leaders.last().map_or(ms, |best| best.ms)
    }

    fn to_beat_ms(&self, stock_ms: f64) -> f64 {
        (self.leaders.last()).map_or(WORTHWHILE_RATIO * stock_ms, |best| AHEAD_RATIO * best.ms)
    }

    fn widening_of_the_best(&self) -> Vec<Feature> {
        let best = self.leaders.last().map(|it| it.config.disabled);
        Vec::from_iter((best.unwrap_or_default().iter()).filter(|it| WIDENING.contains(it)))
    }
}

pub fn identity(config: &PlanConfig, planned: &Planned) -> Identity {
    (
        planned.plan.shape,
        planned.has_jit,
        config.work_mem_kib,
        is_custom(config),
    )
}

impl<R: Replayer> Search<'_, R> {
    /// Returns false after a first look that has found nothing.
    pub(super) fn screen(
        &mut self,
        screening: &mut Screening,
        configs: &[PlanConfig],
        depth: Depth,
    ) -> Result<bool, R::Stop> {
        let mut entrants = Vec::new();
        for &config in configs {
            entrants.extend(self.entrant(screening, config)?);
        }
        let roomy = self.with_more_memory(PlanConfig::default().without([Feature::Jit]));
        let last_resort = match roomy {
            Some(config) => self.entrant(screening, config)?,
            None => None,
        };
        if entrants.is_empty() && last_resort.is_none() {
            return Ok(true);
        }
        // A subquery that runs for each row outweighs any other choice.
        entrants.sort_by_key(|(it, _)| Reverse((it.only_caches(), self.replayer.wins_of(it))));
        let known = self.replayer.known_stock(screening.sample);
        let mut stock = match known {
            Some(known) => known,
            None => self.run_stock(screening)?,
        };
        if !self.look(screening, &entrants, stock.ms, depth)? {
            return Ok(false);
        }
        if screening.leaders.is_empty() {
            // A client's time also has its printing and its cold caches, which would flatter each candidate.
            if known.is_some_and(|it| it.has_finished) {
                stock = self.run_stock(screening)?;
            }
            for _ in 0..if stock.ms < STALL_MS { 2 } else { 1 } {
                if screening.leaders.is_empty() {
                    self.enter_all(screening, &entrants, stock.ms)?;
                }
            }
        }
        screening.stock = Some(stock);
        self.combine(screening)?;
        // Memory comes last, so that a plan gets it only if it is faster than any without.
        let best = screening.leaders.last().map(|best| best.config);
        if let Some((config, planned)) = last_resort {
            self.enter(screening, config, planned, stock.ms)?;
            let both = best.filter(|best| !is_custom(best));
            if let Some(config) = both.and_then(|best| self.with_more_memory(best))
                && let Some((config, planned)) = self.entrant(screening, config)?
            {
                self.enter(screening, config, planned, stock.ms)?;
            }
        }
        Ok(true)
    }

    /// Looks for a far faster plan in short runs. Returns whether the search goes on.
    fn look(
        &mut self,
        screening: &mut Screening,
        entrants: &[(PlanConfig, Planned)],
        stock_ms: f64,
        depth: Depth,
    ) -> Result<bool, R::Stop> {
        let quick_ms = (QUICK_SHARE * stock_ms).max(LEAST_LIMIT_MS);
        // The whole search of a short statement costs little more than a look.
        if depth == Depth::AfterALook || stock_ms < 2.0 * STALL_MS {
            return Ok(true);
        }
        self.enter_all(screening, entrants, quick_ms)?;
        if depth == Depth::Whole || !screening.leaders.is_empty() {
            return Ok(true);
        }
        let (likeliest, others) = entrants.split_at(LIKELIEST.0.min(entrants.len()));
        self.enter_all(screening, likeliest, LIKELIEST.1 * stock_ms)?;
        if !screening.leaders.is_empty() {
            self.enter_all(screening, others, stock_ms)?;
        }
        Ok(!screening.leaders.is_empty())
    }

    /// The one run also counts the plan's rows, where that is allowed.
    fn run_stock(&mut self, screening: &mut Screening) -> Result<StockTime, R::Stop> {
        let (sample, limit_ms) = (screening.sample, self.replayer.limit_ms(screening.sample));
        let counted = match self.replayer.known_stock(sample) {
            Some(_) => self.replayer.count_rows(sample, None, limit_ms)?,
            None => None,
        };
        let ran = match &counted {
            Some(counted) => Ran::Took(counted.ms),
            None => self.replayer.run(sample, None, limit_ms)?,
        };
        screening.stock_counts = counted.map(|it| it.counts);
        let (ms, has_finished) = match ran {
            Ran::Took(ms) => (ms, true),
            Ran::CutOff | Ran::Failed => (limit_ms, false),
        };
        Ok(StockTime { ms, has_finished })
    }

    /// Tries the best candidate with a cache or higher limits, and then each other one with those that helped.
    pub(super) fn build_on_the_best(
        &mut self,
        screening: &mut Screening,
        configs: &[PlanConfig],
    ) -> Result<(), R::Stop> {
        for feature in WIDENING {
            self.vary_the_best(screening, |best| best.without([feature]))?;
        }
        let widening = screening.widening_of_the_best();
        for config in configs.iter().filter(|_| !widening.is_empty()) {
            self.vary_the_best(screening, |_| config.without(widening.clone()))?;
        }
        Ok(())
    }

    /// Counts the rows of the best plan so far, and tries the plans that those counts give.
    pub(super) fn correct_estimates(
        &mut self,
        screening: &mut Screening,
        StockTime {
            ms: stock_ms,
            has_finished,
        }: StockTime,
        live_costs: Option<&LiveCosts>,
    ) -> Result<(), R::Stop> {
        let (sample, best) = (
            screening.sample,
            screening.leaders.last().map(|best| best.config),
        );
        if best.map_or(!has_finished, |best| is_custom(&best)) {
            return Ok(());
        }
        let most_ms = self.replayer.limit_ms(sample);
        let limit_ms = |screening: &Screening| {
            (COUNTING_RATIO * screening.best_ms_or(stock_ms))
                .max(LEAST_LIMIT_MS)
                .min(most_ms)
        };
        let first = match screening.stock_counts.take().filter(|_| best.is_none()) {
            None => (self.replayer.count_rows(sample, best.as_ref(), most_ms)?).map(|it| it.counts),
            counts => counts,
        };
        let (mut row_counts, widening) = (RowCounts::default(), screening.widening_of_the_best());
        let mut is_news = first.is_some_and(|counts| row_counts.learn(&counts));
        for _ in 0..CORRECTIONS {
            if !std::mem::take(&mut is_news) {
                break;
            }
            let configs = costing_configs(live_costs)
                .into_iter()
                .rev()
                .filter(|it| !is_custom(it))
                .map(|it| it.without(widening.clone()));
            for config in Vec::from_iter(configs.map(|it| PlanConfig { row_counts, ..it })) {
                if let Some((config, planned)) = self.entrant(screening, config)?
                    && let Some(Counted { ms, counts }) =
                        (self.replayer).count_rows(sample, Some(&config), limit_ms(screening))?
                {
                    is_news |= row_counts.learn(&counts);
                    if ms < screening.to_beat_ms(stock_ms) {
                        screening.leaders.push(Leader {
                            config,
                            planned,
                            ms,
                        });
                    }
                }
            }
        }
        Ok(())
    }

    /// Tries the candidates that disable a method without the prices, in case those hide a far faster plan.
    pub(super) fn distrust_the_prices(
        &mut self,
        screening: &mut Screening,
        stock_ms: f64,
        live_costs: Option<&LiveCosts>,
    ) -> Result<(), R::Stop> {
        // A short run does not rule a plan out for the next sample.
        let mut tried = screening.tried.clone();
        for priced in disabling_configs(live_costs).filter(|it| it.prices.is_some()) {
            let unpriced =
                self.untried_plan(screening.sample, &mut tried, without_prices(priced))?;
            if let Some((config, planned)) = unpriced {
                let limit_ms = UNPRICED_SHARE * screening.best_ms_or(stock_ms);
                self.enter_within(screening, config, planned, limit_ms)?;
            }
        }
        Ok(())
    }

    pub(super) fn with_more_memory(&self, config: PlanConfig) -> Option<PlanConfig> {
        Some(PlanConfig {
            work_mem_kib: Some(self.replayer.granted_work_mem_kib()?),
            ..config
        })
    }

    /// Adds to the best candidate what the others that helped have. Then it takes its workers
    /// away, and then its prices.
    fn combine(&mut self, screening: &mut Screening) -> Result<(), R::Stop> {
        let helpful = screening.leaders.iter().rev().skip(1).map(|it| it.config);
        for other in Vec::from_iter(helpful) {
            self.vary_the_best(screening, |best| PlanConfig {
                prices: best.prices.or(other.prices),
                ..best.without(other.disabled.iter())
            })?;
        }
        self.vary_the_best(screening, |best| best.without([Feature::Workers]))?;
        self.vary_the_best(screening, without_prices)
    }

    fn vary_the_best(
        &mut self,
        screening: &mut Screening,
        vary: impl Fn(PlanConfig) -> PlanConfig,
    ) -> Result<(), R::Stop> {
        if let Some(best) = screening.leaders.last().copied()
            && let varied = vary(best.config)
            && !is_custom(&varied)
            && let Some((config, planned)) = self.entrant(screening, varied)?
        {
            self.enter(screening, config, planned, best.ms)?;
        }
        Ok(())
    }

    fn entrant(
        &mut self,
        screening: &mut Screening,
        config: PlanConfig,
    ) -> Result<Option<(PlanConfig, Planned)>, R::Stop> {
        self.untried_plan(screening.sample, &mut screening.tried, config)
    }

    /// Returns the config's plan if it is new to `tried`, and adds it there. The prices are left
    /// out where they cannot be used or change nothing, as they slow the planning.
    pub(super) fn untried_plan(
        &mut self,
        sample: usize,
        tried: &mut HashSet<Identity>,
        config: PlanConfig,
    ) -> Result<Option<(PlanConfig, Planned)>, R::Stop> {
        let planned = self.replayer.plan(sample, Some(&config))?;
        if planned.is_some_and(|planned| tried.contains(&identity(&config, &planned))) {
            return Ok(None);
        }
        let mut simplest = planned.map(|planned| (config, planned));
        let simpler = without_prices(config);
        if simpler != config
            && let Some(same) = self.replayer.plan(sample, Some(&simpler))?
            && planned.is_none_or(|planned| planned.plan.shape == same.plan.shape)
        {
            simplest = Some((simpler, same));
        }
        Ok(simplest.filter(|(config, planned)| tried.insert(identity(config, planned))))
    }

    fn enter_all(
        &mut self,
        screening: &mut Screening,
        entrants: &[(PlanConfig, Planned)],
        limit_ms: f64,
    ) -> Result<(), R::Stop> {
        (entrants.iter())
            .try_for_each(|&(config, planned)| self.enter(screening, config, planned, limit_ms))
    }

    fn enter(
        &mut self,
        screening: &mut Screening,
        config: PlanConfig,
        planned: Planned,
        limit_ms: f64,
    ) -> Result<(), R::Stop> {
        let limit_ms = screening.to_beat_ms(limit_ms);
        self.enter_within(screening, config, planned, limit_ms)
    }

    fn enter_within(
        &mut self,
        screening: &mut Screening,
        config: PlanConfig,
        planned: Planned,
        limit_ms: f64,
    ) -> Result<(), R::Stop> {
        if let Ran::Took(ms) = self
            .replayer
            .run(screening.sample, Some(&config), limit_ms)?
            && ms < limit_ms
        {
            screening.leaders.push(Leader {
                config,
                planned,
                ms,
            });
        }
        Ok(())
    }
}
