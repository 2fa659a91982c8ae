//! The plan tag: what the executor must know about a winner, stored in it so that copies keep it.

#![allow(unsafe_code)]

use cvmtune_model::statement::{PlanFingerprint, StatementId};
use pgrx::pg_sys::PlannedStmt;

use crate::planner::Plan;
use crate::store::invalidation;

const NO_CACHE: i32 = i32::from_be_bytes(*b"cvmt");

#[derive(Clone, Copy)]
pub struct PlanTag {
    pub stock: PlanFingerprint,
    /// The shape of this plan, or `None` if it is the stock plan.
    pub shape: Option<u32>,
    pub work_mem_kib: Option<u32>,
    /// The time to make a custom plan that we have caused, which its one run pays.
    pub planning_ms: f32,
}

impl PlanTag {
    pub fn plain(stock: PlanFingerprint) -> Self {
        Self {
            stock,
            shape: None,
            work_mem_kib: None,
            planning_ms: 0.0,
        }
    }

    pub fn attach_to(self, mut plan: Plan, statement: StatementId) -> Plan {
        let cost = self.stock.cost.to_bits();
        let words = [
            self.stock.shape,
            self.stock.lasting_shape,
            (cost >> 32) as u32,
            cost as u32,
            self.shape.is_some().into(),
            self.shape.unwrap_or_default(),
            self.work_mem_kib.unwrap_or_default(),
            self.planning_ms.to_bits(),
        ];
        // A verdict holds for one role, so another role must plan again.
        plan.depend_on_role();
        plan.depend_on(invalidation::CACHE, invalidation::hash(statement.queryid));
        plan.carry(NO_CACHE, words);
        plan
    }

    pub fn is_on(plan: &Plan) -> bool {
        // SAFETY: a live plan.
        unsafe { Self::of(plan.as_raw()) }.is_some()
    }

    /// Reads a plan's tag. Every statement calls this unguarded, so it must not panic or raise.
    ///
    /// # Safety
    /// `statement` is a live plan.
    pub unsafe fn of(statement: *const PlannedStmt) -> Option<Self> {
        // SAFETY: the caller's promise.
        let [
            stock,
            lasting_shape,
            high,
            low,
            has_a_shape,
            shape,
            work_mem_kib,
            planning_ms,
        ] = unsafe { Plan::carried(statement, NO_CACHE) }?;
        Some(Self {
            stock: PlanFingerprint {
                shape: stock,
                lasting_shape,
                cost: f64::from_bits(u64::from(high) << 32 | u64::from(low)),
            },
            shape: (has_a_shape == 1).then_some(shape),
            work_mem_kib: (work_mem_kib > 0).then_some(work_mem_kib),
            planning_ms: f32::from_bits(planning_ms),
        })
    }
}
