//! A band holds the runs of one statement that have the same stock plan at about the same cost, and
//! the verdict on them. Times are scaled to the cost of the band's first run.

mod replayed;
mod runs;

pub use runs::{End, Reading, Run};

use super::trying::Trying;
use super::watch::Watch;
use super::{Basis, Candidate, Hold, Kind, PlanFingerprint, Reason, StatementId};
use crate::PlanConfig;
use crate::experiment::Times;

const STOCK_RUNS_BEFORE_A_TRIAL: u8 = 3;
const TIMEOUT_SHARES: f64 = 3.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Observed,
    Learning,
    Waiting,
    Trying,
    Stock,
    Recommended,
    Adopted,
}

/// The current time, and the settings of the current session.
#[derive(Debug, Clone, Copy)]
pub struct Conditions {
    pub now_us: i64,
    pub basis: Basis,
    /// A reason to hold back the trials of every statement.
    pub hold: Option<Hold>,
    pub trial_max_ms: f64,
    pub timeout_ms: Option<f64>,
    pub max_trials: usize,
    pub reopen_after_us: i64,
}

/// The plans that a band needs besides the stock plan.
#[derive(Debug, Clone, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would allocate on every planning"
)]
pub enum Want {
    Nothing,
    Candidates(Vec<(Kind, PlanConfig)>),
    Winner(Candidate),
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "shared memory cannot hold a box")]
pub(super) enum State {
    Observed,
    /// The band is timing the stock plan, which has finished this many runs.
    Learning(u8),
    Trying(Trying),
    Stock,
    /// The winner waits for the DBA to accept it.
    Recommended(Watch),
    Adopted(Watch),
    /// The winner was adopted, and waits for a replay to clear it.
    Suspended(Watch),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Band {
    pub statement: StatementId,
    pub stock: PlanFingerprint,
    pub is_pinned: bool,
    pub runs: u64,
    pub trials: u64,
    /// The time saved by the adopted plan, against stock's at the verdict. It may be negative.
    pub saved_ms: f64,
    /// The time lost to trials that were slower than stock.
    pub lost_ms: f64,
    pub decided_at_us: Option<i64>,
    pub last_used_us: i64,
    pub(super) state: State,
    pub(super) reason: Reason,
    /// A number that changes with the state, so that a cached plan can tell that it is stale.
    pub(super) epoch: u32,
    pub(super) hold: Option<Hold>,
    pub(super) reading: Reading,
    pub(super) stock_times: Times,
    /// The stock plan's time when the verdict was reached.
    pub(super) settled_stock_ms: Option<f64>,
    pub(super) loser: Option<(Kind, Option<f64>)>,
    /// The parameters that the candidates were made from.
    pub(super) basis: Option<Basis>,
    /// The config that `cvmtune tune` found. It is kept as a candidate for the next experiment.
    pub(super) tuned: Option<PlanConfig>,
    /// When the wait for the next reopening began.
    pub(super) resting_since_us: Option<i64>,
    pub(super) is_reopening_owed: bool,
}

impl Verdict {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Observed => "observed",
            Self::Learning => "learning",
            Self::Waiting => "waiting",
            Self::Trying => "trying",
            Self::Stock => "stock",
            Self::Recommended => "recommended",
            Self::Adopted => "adopted",
        }
    }
}

impl Band {
    pub(super) fn new(statement: StatementId, stock: PlanFingerprint, now_us: i64) -> Self {
        Self {
            statement,
            stock,
            is_pinned: false,
            runs: 0,
            trials: 0,
            saved_ms: 0.0,
            lost_ms: 0.0,
            decided_at_us: None,
            last_used_us: now_us,
            state: State::Learning(0),
            reason: Reason::New,
            // The clock makes the epoch differ from that of a band which this one replaces.
            epoch: now_us as u32,
            hold: None,
            reading: Reading::FirstRow,
            stock_times: Times::default(),
            settled_stock_ms: None,
            loser: None,
            basis: None,
            tuned: None,
            resting_since_us: None,
            is_reopening_owed: false,
        }
    }

    pub fn verdict(&self) -> Verdict {
        match self.state {
            State::Observed => Verdict::Observed,
            State::Stock => Verdict::Stock,
            State::Recommended(_) => Verdict::Recommended,
            State::Adopted(_) => Verdict::Adopted,
            State::Suspended(_) => Verdict::Waiting,
            _ if self.hold.is_some() => Verdict::Waiting,
            State::Learning(_) => Verdict::Learning,
            State::Trying(_) => Verdict::Trying,
        }
    }

    pub fn reason(&self) -> &'static str {
        match (self.hold, &self.state) {
            (Some(hold), _) => hold.as_str(),
            (_, State::Suspended(_)) => Reason::Suspended.as_str(),
            (_, State::Learning(STOCK_RUNS_BEFORE_A_TRIAL..)) => {
                "its candidates are planned once a turn is free"
            }
            _ => self.reason.as_str(),
        }
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn stock_ms(&self) -> Option<f64> {
        self.settled_stock_ms.or(self.stock_times.median())
    }

    /// The kind and the time of the winner, or else of the best other candidate.
    pub fn candidate(&self) -> Option<(Kind, Option<f64>)> {
        match &self.state {
            State::Recommended(watch) | State::Adopted(watch) | State::Suspended(watch) => {
                Some((watch.winner.kind, Some(watch.winner_ms)))
            }
            State::Trying(trying) => trying.best().map(|best| (best.candidate.kind, best.ms)),
            _ => self.loser,
        }
    }

    pub fn winner(&self) -> Option<&Candidate> {
        match &self.state {
            State::Adopted(watch) => Some(&watch.winner),
            _ => None,
        }
    }

    pub(super) fn is_ready_for_trials(&self) -> bool {
        matches!(
            self.state,
            State::Learning(STOCK_RUNS_BEFORE_A_TRIAL..) | State::Trying(_)
        )
    }

    pub(super) fn hold_under(&self, conditions: &Conditions) -> Option<Hold> {
        let stock_ms = self
            .stock_times
            .median()
            .filter(|_| self.is_ready_for_trials())?;
        let is_near_timeout = conditions
            .timeout_ms
            .is_some_and(|timeout_ms| stock_ms > timeout_ms / TIMEOUT_SHARES);
        (conditions.hold)
            .or((conditions.max_trials == 0).then_some(Hold::NoTrials))
            .or((stock_ms > conditions.trial_max_ms).then_some(Hold::TooLong))
            .or(is_near_timeout.then_some(Hold::NearTimeout))
    }

    pub(super) fn want(&self, conditions: &Conditions) -> Want {
        match &self.state {
            State::Adopted(watch) => Want::Winner(watch.winner),
            _ if !self.is_ready_for_trials() || self.hold_under(conditions).is_some() => {
                Want::Nothing
            }
            State::Trying(trying) => {
                Want::Candidates(trying.open().map(|open| (open.kind, open.config)).collect())
            }
            _ => {
                let tuned = self.tuned.map(|config| (Kind::Tuned, config));
                Want::Candidates(conditions.basis.configs().chain(tuned).collect())
            }
        }
    }

    /// Takes the plans that [`Want::Candidates`] asked for, and says whether their run can take a
    /// turn. It can if they are the plans on trial, so that all arms meet the same constants.
    pub fn offer(&mut self, candidates: &[Candidate], conditions: &Conditions) -> bool {
        if let State::Learning(STOCK_RUNS_BEFORE_A_TRIAL..) = self.state {
            let own_plans = candidates
                .iter()
                .filter(|candidate| candidate.plan.shape != self.stock.shape);
            let trying = Trying::new(own_plans.copied(), self.stock_times);
            self.basis = Some(conditions.basis);
            self.enter(State::Trying(trying), Reason::Differs);
        }
        let State::Trying(trying) = &mut self.state else {
            return false;
        };
        let is_offered = |shape| {
            candidates
                .iter()
                .any(|candidate| candidate.plan.shape == shape)
        };
        let is_whole = trying.open().all(|open| is_offered(open.plan.shape));
        if !is_whole {
            trying.note_stray();
        }
        candidates
            .iter()
            .for_each(|candidate| trying.note_planning(candidate));
        self.review(conditions);
        is_whole && self.is_ready_for_trials()
    }

    /// Takes the plan that [`Want::Winner`] asked for, and says whether it is the one that won.
    pub fn audit(
        &mut self,
        stock: &PlanFingerprint,
        plan: Option<PlanFingerprint>,
        conditions: &Conditions,
    ) -> bool {
        let State::Adopted(watch) = &mut self.state else {
            return false;
        };
        let same = plan.filter(|plan| plan.shape == watch.winner.plan.shape);
        if let Some(plan) = same {
            watch.winner.plan.cost = plan.cost / stock.scale_from(&self.stock);
        }
        watch.note_audit(same.is_some(), conditions.now_us);
        self.review(conditions);
        same.is_some() && self.winner().is_some()
    }

    /// Freezes the verdict. A band that has no verdict yet is pinned to the stock plan.
    pub fn pin(&mut self, to_stock: bool, now_us: i64) {
        if self.state != State::Stock && (to_stock || self.winner().is_none()) {
            self.settle_on_stock(Reason::Pinned, now_us);
        }
        self.is_pinned = true;
    }

    pub fn unpin(&mut self) {
        self.is_pinned = false;
        if self.reason == Reason::Pinned {
            self.learn_again(Reason::Unpinned);
        }
    }

    pub(super) fn enter(&mut self, state: State, reason: Reason) {
        (self.state, self.reason, self.hold) = (state, reason, None);
        self.epoch = self.epoch.wrapping_add(1);
    }

    pub(super) fn settle_on_stock(&mut self, reason: Reason, now_us: i64) {
        self.loser = self.candidate();
        self.settled_stock_ms = self.stock_ms();
        self.decided_at_us = Some(now_us);
        self.resting_since_us = Some(now_us);
        self.enter(State::Stock, reason);
    }

    pub(super) fn adopt(&mut self, watch: Watch, reason: Reason, now_us: i64) {
        self.tuned = (watch.winner.kind == Kind::Tuned).then_some(watch.winner.config);
        self.settled_stock_ms = Some(watch.stock_ms);
        self.decided_at_us = Some(now_us);
        self.enter(State::Adopted(watch), reason);
    }

    pub(super) fn learn_again(&mut self, reason: Reason) {
        self.stock_times = Times::default();
        (self.settled_stock_ms, self.loser, self.decided_at_us) = (None, None, None);
        self.is_reopening_owed = false;
        self.enter(State::Learning(0), reason);
    }
}
