//! What becomes of a band through replays, and through the DBA's answer to them.

use super::{Band, End, Reading, State};
use crate::experiment::FAR_SLOWER_RATIO;
use crate::guard::watch::Watch;
use crate::guard::{Candidate, Kind, PlanFingerprint, Reason, Run, StatementId};
use crate::replay::Outcome;

/// Once a replay has cleared a winner, only a run this much slower than its samples suspends it.
const OVER_A_CLEARED_RUN: f64 = 2.0;

impl Band {
    /// Makes the band of a finished search. A winner is only recommended.
    pub fn searched(
        statement: StatementId,
        stock: PlanFingerprint,
        outcome: &Outcome,
        now_us: i64,
    ) -> Self {
        let state = match (outcome.winner, outcome.stock_ms) {
            (Some(winner), Some(stock_ms)) => {
                State::Recommended(Watch::new(winner.candidate, winner.ms, stock_ms, now_us))
            }
            _ => State::Stock,
        };
        Self {
            state,
            reason: outcome.reason,
            reading: Reading::Whole,
            settled_stock_ms: outcome.stock_ms,
            decided_at_us: Some(now_us),
            resting_since_us: Some(now_us),
            ..Self::new(statement, stock, now_us)
        }
    }

    /// The plan that won, whether or not it runs.
    pub fn proved(&self) -> Option<&Candidate> {
        match &self.state {
            State::Recommended(watch) | State::Adopted(watch) | State::Suspended(watch) => {
                Some(&watch.winner)
            }
            _ => None,
        }
    }

    pub fn is_settled(&self) -> bool {
        self.state == State::Stock || self.proved().is_some()
    }

    pub fn is_accepted(&self) -> bool {
        matches!(self.state, State::Adopted(_) | State::Suspended(_))
    }

    pub(in crate::guard) fn runs_a_searched_plan(&self) -> bool {
        (self.winner()).is_some_and(|winner| winner.kind == Kind::Searched)
    }

    pub fn accept(&mut self) {
        if let State::Recommended(watch) = self.state {
            self.enter(State::Adopted(watch), self.reason);
        }
    }

    /// Goes back to the stock plan, and keeps the winner as a recommendation.
    pub fn undo(&mut self) {
        if let State::Adopted(watch) | State::Suspended(watch) = self.state {
            self.enter(State::Recommended(watch), self.reason);
        }
    }

    /// Takes the result of checking the winner again: the reason that it failed, if it did.
    /// `slowest_ms` is the longest that a client took for one of the samples that were checked.
    pub fn note_check(&mut self, fault: Option<Reason>, slowest_ms: f64, now_us: i64) {
        match (fault, self.state) {
            _ if self.is_pinned => {}
            (Some(fault), _) => self.settle_on_stock(fault, now_us),
            (None, State::Suspended(mut watch)) => {
                watch.cleared_ms = slowest_ms;
                self.enter(State::Adopted(watch), self.reason);
            }
            (None, _) => {}
        }
    }

    /// Counts a client's run, and returns whether it has suspended the winner.
    pub(in crate::guard) fn note_live_run(&mut self, run: &Run, now_us: i64) -> bool {
        (self.runs, self.last_used_us) = (self.runs.saturating_add(1), now_us);
        let State::Adopted(watch) = self.state else {
            return false;
        };
        if run.shape != Some(watch.winner.plan.shape) || run.end == End::Disturbed {
            return false;
        }
        let ms = run.ms + watch.winner.extra_planning_ms;
        if let End::Finished(_) = run.end {
            // The verdict's times are of a slow sample, which says little about a fast value.
            let in_proportion = ms * (watch.stock_ms / watch.winner_ms.max(f64::EPSILON) - 1.0);
            self.saved_ms += (watch.stock_ms - ms).min(in_proportion);
        }
        let least_alarming_ms = (FAR_SLOWER_RATIO * watch.winner_ms)
            .max(watch.stock_ms)
            .max(OVER_A_CLEARED_RUN * watch.cleared_ms);
        match run.end {
            _ if self.is_pinned => {}
            // A replay cannot be relied on to meet the rows that raised the error.
            End::Failed => self.settle_on_stock(Reason::Failed, now_us),
            _ if ms > least_alarming_ms => {
                self.enter(State::Suspended(watch), self.reason);
                return true;
            }
            _ => {}
        }
        false
    }
}
