//! What a client's run does to its band.

use super::band::State;
use super::{Band, PlanFingerprint, Reason};
use crate::experiment::FAR_SLOWER_RATIO;

/// Once a replay has cleared a winner, only a run this much slower than its samples suspends it.
const OVER_A_CLEARED_RUN: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Finished,
    Cancelled,
    Failed,
}

#[derive(Debug, Clone, Copy)]
pub struct Run {
    /// The stock plan for this run's constants.
    pub stock: PlanFingerprint,
    /// The shape of the plan that ran, or `None` for the stock plan.
    pub shape: Option<u32>,
    pub ms: f64,
    pub end: End,
}

impl Band {
    /// Counts the run, and returns whether it has suspended the winner.
    pub(super) fn note_run(&mut self, run: &Run, now_us: i64) -> bool {
        if self.is_settled() {
            (self.runs, self.last_used_us) = (self.runs.saturating_add(1), now_us);
        }
        let (State::Adopted(winner), Some(stock_ms)) = (self.state, self.stock_ms) else {
            return false;
        };
        if run.shape != Some(winner.candidate.plan.shape) {
            return false;
        }
        let ms = run.ms + winner.candidate.extra_planning_ms;
        if run.end == End::Finished {
            // The verdict's times are of a slow sample, which says little about a fast value.
            let in_proportion = ms * (stock_ms / winner.ms.max(f64::EPSILON) - 1.0).max(0.0);
            self.saved_ms += (stock_ms - ms).min(in_proportion);
        }
        let least_alarming_ms = (FAR_SLOWER_RATIO * winner.ms)
            .max(stock_ms)
            .max(OVER_A_CLEARED_RUN * self.cleared_ms);
        match run.end {
            _ if self.is_pinned => {}
            // A replay cannot be relied on to meet the rows that raised the error.
            End::Failed => self.settle_on_stock(Reason::Failed, now_us),
            _ if ms > least_alarming_ms => self.state = State::Suspended(winner),
            _ => {}
        }
        matches!(self.state, State::Suspended(_))
    }
}
