//! This session's last calibrated plan, which `cvmtune tune` times and may hand to the guard.

use std::cell::Cell;

use cvmtune_model::guard::{Candidate, Kind, PlanFingerprint, Record, StatementId, Winner};
use cvmtune_model::{Feature, PlanConfig};
use serde::{Deserialize, Serialize};

thread_local!(static LAST: Cell<Option<LastPlan>> = const { Cell::new(None) });

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LastPlan {
    pub queryid: i64,
    #[serde(default)]
    pub relations: u64,
    stock_shape: u32,
    stock_cost: f64,
    shape: u32,
    cost: f64,
    #[serde(rename = "recipe")]
    config: PlanConfig,
    #[serde(default)]
    extra_planning_ms: f64,
}

impl LastPlan {
    pub fn note(
        statement: Option<StatementId>,
        stock: PlanFingerprint,
        plan: PlanFingerprint,
        config: PlanConfig,
        extra_planning_ms: f64,
    ) {
        let (
            PlanFingerprint {
                shape: stock_shape,
                cost: stock_cost,
            },
            PlanFingerprint { shape, cost },
        ) = (stock, plan);
        LAST.set(Some(Self {
            queryid: statement.map_or(0, |it| it.queryid),
            relations: statement.map_or(0, |it| it.relations),
            stock_shape,
            stock_cost,
            shape,
            cost,
            config,
            extra_planning_ms,
        }));
    }

    pub fn take() -> Option<Self> {
        LAST.take()
    }

    /// Makes a verdict that adopts this plan. Returns `None` if it is the stock plan.
    pub fn as_winner(
        &self,
        statement: StatementId,
        [stock_ms, ms]: [f64; 2],
        now_us: i64,
    ) -> Option<Record> {
        let stock = PlanFingerprint {
            shape: self.stock_shape,
            cost: self.stock_cost,
        };
        let plan = PlanFingerprint {
            shape: self.shape,
            cost: self.cost,
        };
        let candidate = Candidate {
            kind: Kind::Tuned,
            config: self.config,
            plan,
            extra_planning_ms: self.extra_planning_ms,
            // The application may bind other types, so its own first sample gives these.
            stock_expressions: None,
        };
        Record::tuned(statement, stock, stock_ms, Winner { candidate, ms }, now_us)
            .filter(|_| plan.shape != stock.shape || self.config.disabled.contains(Feature::Jit))
    }
}
