//! What a client's run does to its band.

use super::band::BandState;
use super::{Band, Consent, PlanFingerprint, Reason, RunTimes, Winner};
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
    /// PostgreSQL's own query id for this run.
    pub queryid: i64,
    /// The stock plan for this run's constants.
    pub stock: PlanFingerprint,
    /// The shape of the plan that ran, or `None` for the stock plan.
    pub shape: Option<u32>,
    pub ms: f64,
    pub end: End,
    pub consent: Consent,
    /// The mean time from which a statement is sampled.
    pub least_ms: f64,
}

/// A run that the table has counted.
#[derive(Debug, Clone, Copy)]
pub struct CountedRun {
    pub(super) run: Run,
    /// Whether a search could give its band a first verdict.
    pub(super) wants_a_search: bool,
    /// Whether it has suspended its band's winner.
    pub(super) has_suspended: bool,
    pub wants_a_sample: bool,
}

impl Band {
    /// If the run was of the adopted winner: that winner, stock's time at the verdict, and the
    /// run's time with its planning.
    fn timed(&self, run: &Run) -> Option<(&Winner, f64, f64)> {
        match &self.state {
            BandState::Adopted(winner) if run.shape == Some(winner.candidate.plan.shape) => {
                let ms = run.ms + winner.candidate.extra_planning_ms;
                Some((winner, self.stock_ms?, ms))
            }
            _ => None,
        }
    }

    pub(super) fn saved_by(&self, run: &Run) -> Option<f64> {
        let (winner, stock_ms, ms) = self.timed(run).filter(|_| run.end == End::Finished)?;
        // The verdict's times are of a slow sample, which says little about a fast value.
        let in_proportion = ms * (stock_ms / winner.ms.max(f64::EPSILON) - 1.0).max(0.0);
        Some((stock_ms - ms).min(in_proportion))
    }

    /// Whether the run has failed, or was far too slow.
    pub(super) fn is_stopped_by(&self, run: &Run) -> bool {
        let is_alarming = |(winner, stock_ms, ms): (&Winner, f64, f64)| {
            let least_alarming_ms = (FAR_SLOWER_RATIO * winner.ms)
                .max(stock_ms)
                .max(OVER_A_CLEARED_RUN * self.cleared_ms);
            run.end == End::Failed || ms > least_alarming_ms
        };
        !self.is_pinned && self.timed(run).is_some_and(is_alarming)
    }

    pub(super) fn stop_for(&mut self, run: &Run, now_us: i64) {
        let Some((&winner, stock_ms, ms)) = self.timed(run) else {
            return;
        };
        if run.end == End::Failed {
            // A replay cannot be relied on to meet the rows that raised the error.
            return self.settle_on_stock(Reason::Failed, now_us);
        }
        self.state = BandState::Suspended(winner);
        self.deciding_times = Some(RunTimes {
            stock_ms: Some(stock_ms),
            winner_ms: Some(ms),
        });
    }
}
