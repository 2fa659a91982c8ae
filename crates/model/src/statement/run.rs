//! What a client's run does to its band. The clients' evidence outranks a replay's.
//!
//! A run suspends its winner if it has worked for longer than the stock plan does and three times
//! as long as the winner did, and 10 ms more. Shorter excesses in a row add up.
//!
//! A check clears the winner if its replays were about as slow as that run, and no slower than
//! stock's. Runs of up to twice that time are then tolerated, but the fourth of them brings another
//! check. If the replays were fast, the client has met something that they cannot see, such as rows
//! of its own transaction. A winner that is withdrawn for that is searched again after
//! `cvmtune.reopen_after`, and that search can only recommend a plan.
//!
//! If a check withdraws a winner as slower, the statement gives back the saving that it has claimed
//! since the check before. The server's total is a counter, so it stands still until that is made
//! up.

use super::band::{Alarm, BandState};
use super::{Band, Consent, PlanFingerprint, Reason, RunTimes, Slowest, Winner};
use crate::experiment::FAR_SLOWER_RATIO;
use crate::work::Reads;

/// Once a replay has cleared a winner, only a run this much slower than that suspends it.
const OVER_A_CLEARED_RUN: f64 = 2.0;
/// Runs in a row must be this long over their limit together, as a new session's first can be.
pub(super) const TOLERATED_EXCESS_MS: f64 = 10.0;
const LEAST_GROSS_MS: f64 = 50.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Finished,
    /// It was cancelled, timed out or terminated, so it would have taken longer.
    Cancelled,
    Failed,
}

#[derive(Debug, Clone, Copy)]
pub struct Run {
    /// PostgreSQL's own query id for this run.
    pub queryid: i64,
    /// The stock plan for this run's constants.
    pub stock: PlanFingerprint,
    /// The shape of the winner that ran, or `None` for the stock plan.
    pub shape: Option<u32>,
    /// Its [work](crate::work), over all of its fetches.
    pub ms: f64,
    pub cpu_ms: f64,
    /// Its planning, if that was slow. It makes a statement slow, and says nothing about a plan.
    pub planning_ms: f64,
    pub reads: Reads,
    /// Whether this is the rest of a run whose first row has been counted as a call.
    pub is_the_rest: bool,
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
    /// Whether its band's winner is suspended for it.
    pub(super) has_suspended: bool,
    pub wants_a_sample: bool,
}

impl Run {
    /// A run of the stock plan that has yet to take any time.
    pub fn new(queryid: i64, stock: PlanFingerprint, consent: Consent, least_ms: f64) -> Self {
        Self {
            queryid,
            stock,
            shape: None,
            ms: 0.0,
            cpu_ms: 0.0,
            planning_ms: 0.0,
            reads: Reads::default(),
            is_the_rest: false,
            end: End::Finished,
            consent,
            least_ms,
        }
    }

    pub fn whole_ms(&self) -> f64 {
        self.planning_ms + self.ms
    }

    pub(super) fn calls(&self) -> u64 {
        (!self.is_the_rest).into()
    }
}

impl Band {
    /// The winner, if the run was of it. A run can outlast its winner's suspension.
    fn winner_in(&self, run: &Run) -> Option<&Winner> {
        (self.proved())
            .filter(|it| self.can_be_undone() && run.shape == Some(it.candidate.plan.shape))
    }

    /// The run's time with its second planning.
    pub(super) fn time_of(&self, run: &Run) -> f64 {
        let winner = self.winner_in(run).filter(|_| !run.is_the_rest);
        run.ms + winner.map_or(0.0, |it| it.candidate.extra_planning_ms)
    }

    /// Nothing is known of a saving until clients have run the stock plan.
    pub(super) fn saved_by(&self, run: &Run) -> Option<f64> {
        let before_ms = self.before.mean_ms().filter(|_| run.shape.is_some())?;
        let saved_ms = before_ms * run.calls() as f64 - self.time_of(run);
        Some(match run.end {
            End::Finished => saved_ms,
            _ => saved_ms.min(0.0),
        })
    }

    fn usual_limit_of(&self, winner: &Winner) -> f64 {
        let stocks = [self.stock_ms, self.before.mean_ms()].into_iter().flatten();
        stocks.fold(FAR_SLOWER_RATIO * winner.ms, f64::max)
    }

    fn limit_of(&self, winner: &Winner) -> f64 {
        self.usual_limit_of(winner)
            .max(OVER_A_CLEARED_RUN * self.cleared_ms)
    }

    /// Whether the run is slow, and would stop its winner if a replay had not cleared one like it.
    pub(super) fn is_tolerating(&self, run: &Run) -> bool {
        let is_slow =
            |it: &Winner| self.time_of(run) > self.usual_limit_of(it) + TOLERATED_EXCESS_MS;
        self.excess_of(run).is_some_and(|ms| ms <= 0.0) && self.winner_in(run).is_some_and(is_slow)
    }

    pub fn alarm_ms(&self) -> Option<f64> {
        self.alarm.map(|it| it.ms.into())
    }

    /// How far the run is over what its winner may take. It is absent where nothing may stop that.
    pub(super) fn excess_of(&self, run: &Run) -> Option<f64> {
        let winner = self.winner_in(run).filter(|_| !self.is_pinned)?;
        Some(self.time_of(run) - self.limit_of(winner))
    }

    /// Whether the run has failed, or was far too slow. `excess_ms` is that of the runs before it.
    pub(super) fn is_stopped_by(&self, run: &Run, excess_ms: f64) -> bool {
        self.excess_of(run).is_some_and(|own_ms| {
            run.end == End::Failed || own_ms > 0.0 && own_ms + excess_ms > TOLERATED_EXCESS_MS
        })
    }

    pub(super) fn stop_for(&mut self, run: &Run, now_us: i64) {
        let Some(&winner) = self.winner_in(run) else {
            return;
        };
        if run.end == End::Failed {
            // A replay cannot be relied on to meet the rows that raised the error.
            return self.settle_on_stock(Reason::Failed, now_us);
        }
        // Values that are slow under any plan come again, so each such check waits four times as long.
        if self.is_tolerating(run) && !self.is_suspended() {
            self.tolerated_slow_runs = self.tolerated_slow_runs.saturating_mul(4);
        }
        let alarm = Alarm {
            ms: run.ms as f32,
            is_gross: run.cpu_ms
                > LEAST_GROSS_MS.max(FAR_SLOWER_RATIO * self.usual_limit_of(&winner)),
        };
        self.alarm = (self
            .alarm
            .filter(|it| self.is_suspended() && it.ms > alarm.ms))
        .or(Some(alarm));
        self.deciding_times = Some(self.clients_times(self.time_of(run)));
        (self.state, self.is_lost) = (BandState::Suspended(winner), false);
    }

    /// Follows a check that has found nothing against the winner. That clears it only if the replays
    /// were about as slow as the client, and so saw what the client did.
    ///
    /// Otherwise a gross run ends the winner, if its own values were replayed. A lesser one is
    /// excused for as long as the winner saves more between two of them than they cost.
    pub(super) fn end_suspension(&mut self, winner: Winner, slowest: Slowest, now_us: i64) {
        let Some(replayed_ms) = slowest.replayed_ms else {
            return self.settle_on_stock(Reason::PlansChanged, now_us);
        };
        self.cleared_ms = replayed_ms;
        let limit_ms = self.limit_of(&winner);
        if let Some(alarm) = self.alarm.take().filter(|it| f64::from(it.ms) > limit_ms) {
            let alarm_ms = f64::from(alarm.ms);
            let is_sampled = slowest.clients_ms >= 0.95 * alarm_ms;
            let has_not_paid = (self.saved_when_excused_ms).is_some_and(|ms| self.saved_ms <= ms);
            let is_gross = alarm.is_gross && alarm_ms > FAR_SLOWER_RATIO * replayed_ms;
            if is_gross && is_sampled || has_not_paid {
                self.deciding_times = Some(self.clients_times(alarm_ms));
                return self.settle_on_stock(Reason::SlowerForClients, now_us);
            }
            self.saved_when_excused_ms = Some(self.saved_ms);
        }
        self.state = BandState::Adopted(winner);
    }

    fn clients_times(&self, winner_ms: f64) -> RunTimes {
        RunTimes {
            stock_ms: self.before.mean_ms().or(self.stock_ms),
            winner_ms: Some(winner_ms),
        }
    }
}
