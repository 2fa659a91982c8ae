//! The screening, in which each candidate runs once, cut off at the best time so far.

use std::collections::HashSet;

use super::configs::{costing_configs, disabling_configs, is_custom, without_prices};
use super::{Counted, LEAST_LIMIT_MS, Planned, Ran, Replayer, Search};
use crate::statement::LiveCosts;
use crate::{Feature, PlanConfig, RowCounts};

/// The candidates first get this share of stock's time, so that a far faster one is found cheaply.
const QUICK_SHARE: f64 = 1.0 / 16.0;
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
    /// Stock's time, and whether it finished.
    pub stock: Option<(f64, bool)>,
    /// The fastest comes last.
    pub leaders: Vec<Leader>,
}

impl Screening {
    fn best_ms_or(&self, ms: f64) -> f64 {
        self.leaders.last().map_or(ms, |best| best.ms)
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
    pub(super) fn screen(
        &mut self,
        screening: &mut Screening,
        configs: &[PlanConfig],
    ) -> Result<(), R::Stop> {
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
            return Ok(());
        }
        let limit_ms = self.replayer.limit_ms(screening.sample);
        let stock = match self.replayer.run(screening.sample, None, limit_ms)? {
            Ran::Took(ms) => (ms, true),
            Ran::CutOff | Ran::Failed => (limit_ms, false),
        };
        screening.stock = Some(stock);
        let quick_ms = Some(stock.0 * QUICK_SHARE).filter(|&ms| ms >= LEAST_LIMIT_MS);
        let again_ms = Some(stock.0).filter(|&ms| ms < STALL_MS);
        for limit_ms in [quick_ms, Some(stock.0), again_ms].into_iter().flatten() {
            if screening.leaders.is_empty() {
                for &(config, planned) in &entrants {
                    self.enter(screening, config, planned, limit_ms)?;
                }
            }
        }
        self.combine(screening)?;
        // Memory comes last, so that a plan gets it only if it is faster than any without.
        let best = screening.leaders.last().map(|best| best.config);
        if let Some((config, planned)) = last_resort {
            self.enter(screening, config, planned, stock.0)?;
            let both = best.filter(|best| !is_custom(best));
            if let Some(config) = both.and_then(|best| self.with_more_memory(best))
                && let Some((config, planned)) = self.entrant(screening, config)?
            {
                self.enter(screening, config, planned, stock.0)?;
            }
        }
        Ok(())
    }

    /// Counts the rows of the best plan so far, and tries the plans that those counts give.
    pub(super) fn correct_estimates(
        &mut self,
        screening: &mut Screening,
        (stock_ms, has_finished): (f64, bool),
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
        let first = self.replayer.count_rows(sample, best.as_ref(), most_ms)?;
        let mut row_counts = RowCounts::default();
        let mut is_news = first.is_some_and(|it| row_counts.learn(&it.counts));
        for _ in 0..CORRECTIONS {
            if !std::mem::take(&mut is_news) {
                break;
            }
            let configs = costing_configs(live_costs)
                .into_iter()
                .rev()
                .filter(|it| !is_custom(it));
            for config in Vec::from_iter(configs.map(|it| PlanConfig { row_counts, ..it })) {
                if let Some((config, planned)) = self.entrant(screening, config)?
                    && let Some(Counted { ms, counts }) =
                        (self.replayer).count_rows(sample, Some(&config), limit_ms(screening))?
                {
                    is_news |= row_counts.learn(&counts);
                    if ms < AHEAD_RATIO * screening.best_ms_or(stock_ms) {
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

    fn enter(
        &mut self,
        screening: &mut Screening,
        config: PlanConfig,
        planned: Planned,
        limit_ms: f64,
    ) -> Result<(), R::Stop> {
        let limit_ms = AHEAD_RATIO * screening.best_ms_or(limit_ms);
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
