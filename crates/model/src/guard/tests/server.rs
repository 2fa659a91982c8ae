//! A synthetic planner and executor, which drive the table as the extension does.

use std::sync::atomic::AtomicU32;

use crate::cost::Prices;
use crate::guard::*;
use crate::{PlanConfig, Setting};

pub const DAY_US: i64 = 86_400_000_000;
/// The shapes that the units alone, and the units with penalties, give.
pub const FIRST: u32 = 1;
pub const SECOND: u32 = 2;
const NOISE: f64 = 0.1;

pub struct Server {
    pub statement: StatementId,
    pub stock: PlanFingerprint,
    /// Each candidate's time over stock's. A candidate with no entry gives the stock plan.
    pub ratios: Vec<f64>,
    pub first_shape: u32,
    /// A factor on every run time.
    pub load: f64,
    pub conditions: Conditions,
    pub dice: fastrand::Rng,
    pub plannings: u32,
    marks: Vec<AtomicU32>,
    slots: Vec<Option<Band>>,
    common: Common,
}

pub fn statement(queryid: i64) -> StatementId {
    StatementId {
        dbid: 5,
        userid: 10,
        queryid,
    }
}

impl Server {
    pub fn new(seed: u64, ratios: &[f64]) -> Self {
        let basis = Basis {
            prices: Prices {
                formula: crate::cost::Formula::Knee,
                cache_budget_bytes: 3e6,
                eta_dm: 2e-5,
                eta_rmp: 0.008,
                alpha_rmp: 2.0,
            },
            units: [(Setting::SeqPageCost, 14.0)].into_iter().collect(),
        };
        Self {
            statement: statement(1),
            stock: PlanFingerprint {
                shape: 0,
                cost: 1e5,
            },
            ratios: ratios.to_vec(),
            first_shape: FIRST,
            load: 1.0,
            conditions: Conditions {
                now_us: DAY_US,
                basis,
                hold: None,
                trial_max_ms: 1e5,
                timeout_ms: None,
                max_trials: 2,
                reopen_after_us: DAY_US,
            },
            dice: fastrand::Rng::with_seed(seed),
            plannings: 0,
            marks: (0..2 * WAYS).map(|_| AtomicU32::new(0)).collect(),
            slots: vec![None; 2 * WAYS],
            common: Common::default(),
        }
    }

    pub fn table(&mut self) -> Table<'_> {
        Table {
            marks: &self.marks,
            slots: &mut self.slots,
            common: &mut self.common,
            changes: Vec::new(),
        }
    }

    pub fn bands(&self) -> Vec<Band> {
        self.slots.iter().flatten().copied().collect()
    }

    pub fn band(&self) -> &Band {
        self.slots
            .iter()
            .flatten()
            .max_by_key(|band| band.last_used_us)
            .unwrap()
    }

    pub fn run_times(&mut self, count: usize) -> Verdict {
        (0..count).for_each(|_| _ = self.run());
        self.band().verdict()
    }

    pub fn run_until_settled(&mut self) -> Verdict {
        let mut verdicts = (0..32).map(|_| self.run_times(1));
        verdicts
            .find(|verdict| matches!(verdict, Verdict::Stock | Verdict::Adopted))
            .expect("a verdict within 32 runs")
    }

    /// Returns the shape that ran, unless it was stock's.
    pub fn run(&mut self) -> Option<u32> {
        self.run_ending(End::Finished(Reading::Whole))
    }

    pub fn run_ending(&mut self, end: End) -> Option<u32> {
        let Begun { shape, turn, .. } = self.begin();
        let ratio = shape.map_or(1.0, |shape| self.ratios[usize::from(shape == SECOND)]);
        let normal = (0..12).map(|_| self.dice.f64()).sum::<f64>() - 6.0;
        let ms = self.stock.cost / 1000.0 * ratio * self.load * (1.0 + NOISE * normal);
        let run = Run {
            stock: self.stock,
            shape,
            is_turn: turn.is_some(),
            ms,
            end,
        };
        let (statement, conditions) = (self.statement, self.conditions);
        self.table().finish(statement, turn, &run, &conditions);
        shape
    }

    pub fn begin(&mut self) -> Begun {
        self.conditions.now_us += 100_000;
        let (start, conditions, dice) = (self.plan(), self.conditions, self.dice.u32(..));
        self.table().begin(&start, &conditions, dice)
    }

    fn plan(&mut self) -> Start {
        let (statement, stock, conditions) = (self.statement, self.stock, self.conditions);
        let plain = Start {
            statement,
            stock,
            shape: None,
            epoch: None,
            has_candidates: false,
            writes: false,
        };
        if let Approach::Winner(config) = self.table().approach(statement, &conditions) {
            let plan = self.plan_with(&config);
            if let Some((stock, epoch)) =
                self.table()
                    .recognise(statement, &config, Some(plan), &conditions)
            {
                return Start {
                    stock,
                    shape: Some(plan.shape),
                    epoch: Some(epoch),
                    ..plain
                };
            }
        }
        self.plannings += 1;
        match self.table().want(statement, &stock, &conditions) {
            Want::Nothing => plain,
            Want::Winner(winner) => {
                let plan = self.plan_with(&winner.config);
                let audit =
                    |band: &mut Band| (band.audit(&stock, Some(plan), &conditions), band.epoch());
                let (is_same, epoch) = self.table().update(statement, &stock, audit).unwrap();
                Start {
                    shape: is_same.then_some(plan.shape),
                    epoch: Some(epoch),
                    ..plain
                }
            }
            Want::Candidates(configs) => {
                let candidate = |(kind, config)| Candidate {
                    kind,
                    config,
                    plan: self.plan_with(&config),
                    extra_planning_ms: 0.0,
                };
                let candidates: Vec<_> = configs.into_iter().map(candidate).collect();
                let offer = |band: &mut Band| (band.offer(&candidates, &conditions), band.epoch());
                let (has_candidates, epoch) =
                    self.table().update(statement, &stock, offer).unwrap();
                Start {
                    has_candidates,
                    epoch: Some(epoch),
                    ..plain
                }
            }
        }
    }

    fn plan_with(&mut self, config: &PlanConfig) -> PlanFingerprint {
        self.plannings += 1;
        let at = usize::from(config.penalties.is_some());
        let shape = self
            .ratios
            .get(at)
            .map_or(0, |_| [self.first_shape, SECOND][at]);
        PlanFingerprint {
            shape,
            cost: self.stock.cost / 3.0,
        }
    }
}
