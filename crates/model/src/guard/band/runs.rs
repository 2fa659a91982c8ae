//! Updates a band with the result of a run.

use super::{Band, Conditions, STOCK_RUNS_BEFORE_A_TRIAL, State};
use crate::guard::candidate::differ_twofold;
use crate::guard::trying::Trial;
use crate::guard::watch::{RUNS_FOR_A_CHANGE, Watch};
use crate::guard::{PlanFingerprint, Reason};

/// How much of its result a finished run was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Reading {
    /// Only the first row was asked for, as by PL/pgSQL's `SELECT INTO`.
    FirstRow,
    Whole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Finished(Reading),
    HalfRead,
    /// The run waited for a lock or lost a conflict, so it says nothing about its plan.
    Disturbed,
    Wrote,
    Cancelled,
    Failed,
}

#[derive(Debug, Clone, Copy)]
pub struct Run {
    /// The stock plan for this run's constants.
    pub stock: PlanFingerprint,
    /// The shape of the plan that ran, or `None` for the stock plan.
    pub shape: Option<u32>,
    /// Whether the run was a turn in an experiment.
    pub is_turn: bool,
    pub ms: f64,
    pub end: End,
}

impl Band {
    pub(in crate::guard) fn note_run(&mut self, run: &Run, conditions: &Conditions) {
        self.runs = self.runs.saturating_add(1);
        let scale = run.stock.scale_from(&self.stock);
        let ms = run.ms / scale;
        if let (State::Learning(_), End::Finished(Reading::Whole), Reading::FirstRow) =
            (self.state, run.end, self.reading)
        {
            self.reading = Reading::Whole;
            self.learn_again(self.reason);
        }
        let end = match run.end {
            End::Finished(reading) if reading != self.reading => End::HalfRead,
            end => end,
        };
        match run.shape {
            _ if end == End::Wrote && self.state != State::Stock && !self.is_pinned => {
                self.settle_on_stock(Reason::Writes, conditions.now_us);
            }
            None => self.note_stock_run(ms, end, run.is_turn),
            Some(shape) if run.is_turn => self.note_trial(shape, ms, scale, end),
            Some(shape) => self.note_adopted_run(shape, ms, scale, end, conditions.now_us),
        }
        self.review(conditions);
    }

    fn note_stock_run(&mut self, ms: f64, end: End, is_turn: bool) {
        let is_finished = matches!(end, End::Finished(_));
        // The first run only warms the caches, so its time is left out.
        if is_finished && self.state != State::Learning(0) {
            self.stock_times.push(ms);
        }
        match &mut self.state {
            State::Learning(runs) if is_finished && *runs < STOCK_RUNS_BEFORE_A_TRIAL => {
                let state = State::Learning(*runs + 1);
                self.enter(state, self.reason);
            }
            State::Trying(trying) if is_turn && is_finished => trying.note_stock_turn(ms),
            State::Trying(trying) if is_turn => trying.note_stray(),
            State::Trying(trying) if is_finished => trying.experiment.note_unscheduled_stock(ms),
            _ => {}
        }
    }

    fn note_trial(&mut self, shape: u32, ms: f64, scale: f64, end: End) {
        self.trials = self.trials.saturating_add(1);
        if let Some(stock_ms) = self.stock_ms().filter(|_| end != End::Disturbed) {
            self.lost_ms += (ms - stock_ms).max(0.0) * scale;
        }
        let State::Trying(trying) = &mut self.state else {
            return;
        };
        let trial = match end {
            End::Finished(_) => Trial::Took(ms),
            End::HalfRead => Trial::TookAtLeast(ms),
            End::Disturbed | End::Wrote => Trial::Void,
            End::Cancelled => Trial::Rejected(Reason::Cancelled),
            End::Failed => Trial::Rejected(Reason::Failed),
        };
        trying.note_trial(shape, trial);
    }

    fn note_adopted_run(&mut self, shape: u32, ms: f64, scale: f64, end: End, now_us: i64) {
        let State::Adopted(watch) = &mut self.state else {
            return;
        };
        if watch.winner.plan.shape != shape {
            return;
        }
        let ms = ms + watch.winner.extra_planning_ms;
        let is_timed = match end {
            End::Finished(_) => true,
            End::HalfRead | End::Cancelled => watch.is_slow(ms),
            _ => false,
        };
        if is_timed {
            watch.note_run(ms);
            self.saved_ms += (watch.stock_ms - ms) * scale;
        }
        let reason = match end {
            _ if self.is_pinned => return,
            End::Cancelled if is_timed => Reason::Cancelled,
            End::Failed => Reason::Failed,
            _ => return,
        };
        self.settle_on_stock(reason, now_us);
        self.is_reopening_owed = true;
    }

    /// Reaches a verdict or reopens one, if the runs so far call for that.
    pub(super) fn review(&mut self, conditions: &Conditions) {
        let now_us = conditions.now_us;
        if self.is_pinned {
            return;
        }
        // A band that `cvmtune tune` made has no basis yet, and takes the current one.
        let has_moved =
            (conditions.basis).has_moved_from(self.basis.get_or_insert(conditions.basis));
        let moved = has_moved.then_some(Reason::ParametersMoved);
        let (fault, change) = match &self.state {
            State::Trying(trying) if trying.is_over() => return self.conclude(now_us),
            State::Adopted(watch) => (
                watch.fault(),
                watch.have_times_changed().then_some(Reason::TimesChanged),
            ),
            State::Stock if self.is_reopening_owed => (None, Some(self.reason)),
            State::Stock => (
                None,
                self.have_stock_times_changed()
                    .then_some(Reason::TimesChanged),
            ),
            _ => return,
        };
        let has_rested = (self.resting_since_us)
            .is_none_or(|since_us| now_us.saturating_sub(since_us) >= conditions.reopen_after_us);
        match (fault, fault.or(change).or(moved)) {
            (_, Some(reason)) if has_rested => {
                self.resting_since_us = Some(now_us);
                self.learn_again(reason);
            }
            // It is too soon to reopen the verdict, so the stock plan runs meanwhile.
            (Some(fault), _) => {
                let since_us = self.resting_since_us;
                self.settle_on_stock(fault, now_us);
                (self.resting_since_us, self.is_reopening_owed) = (since_us, true);
            }
            _ => {}
        }
    }

    fn have_stock_times_changed(&self) -> bool {
        let lately_ms = self
            .stock_times
            .latest(RUNS_FOR_A_CHANGE)
            .and_then(|times| times.median());
        lately_ms
            .zip(self.settled_stock_ms)
            .is_some_and(|(now, then)| differ_twofold(now, then))
    }

    fn conclude(&mut self, now_us: i64) {
        let State::Trying(trying) = self.state else {
            return;
        };
        let Some(best) = trying.best() else {
            return self.settle_on_stock(Reason::SamePlan, now_us);
        };
        match (best.reason, best.ms, trying.experiment.stock_median_ms()) {
            (Reason::Faster, Some(winner_ms), Some(stock_ms)) => {
                self.adopt(
                    Watch::new(best.candidate, winner_ms, stock_ms, now_us),
                    Reason::Faster,
                    now_us,
                );
            }
            (reason, ..) => {
                self.tuned = None;
                self.settle_on_stock(reason, now_us);
                self.is_reopening_owed = reason == Reason::Incomparable;
            }
        }
    }
}
