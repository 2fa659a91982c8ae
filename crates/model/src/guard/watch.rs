//! Watches an adopted plan for signs that its verdict no longer holds.

use super::candidate::differ_twofold;
use super::{Candidate, Reason};
use crate::experiment::{FAR_SLOWER_RATIO, Times};

/// A change in run time is judged by the median of this many runs.
pub const RUNS_FOR_A_CHANGE: u8 = 5;
/// A plan has slowed if it exceeds both stock's time and its own at the verdict, by these ratios.
const OVER_STOCK: f64 = 1.1;
const OVER_ITSELF: f64 = 1.25;
/// A winner is dropped once its config has produced another plan this many times in a row.
const MOST_STRAYS: u8 = 5;
/// An audit makes the stock plan too, to check that it is still the one that lost.
const AUDIT_EVERY_PLANNINGS: u16 = 128;
const AUDIT_EVERY_US: u64 = 600_000_000;
/// After the winner's config gives an unknown plan, this many plannings are audited.
const PLANNINGS_AFTER_A_MISS: u16 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Watch {
    pub winner: Candidate,
    /// The winner's time at the verdict. `stock_ms` is the stock plan's.
    pub winner_ms: f64,
    pub stock_ms: f64,
    /// The slowest run that a replay has cleared the winner of.
    pub cleared_ms: f64,
    runs: Times,
    strays: u8,
    audited_at_us: i64,
    unaudited_plannings: u16,
    audits_owed: u16,
}

impl Watch {
    pub fn new(winner: Candidate, winner_ms: f64, stock_ms: f64, now_us: i64) -> Self {
        Self {
            winner,
            winner_ms,
            stock_ms,
            cleared_ms: 0.0,
            runs: Times::default(),
            strays: 0,
            audited_at_us: now_us,
            unaudited_plannings: 0,
            audits_owed: 0,
        }
    }

    pub fn note_run(&mut self, ms: f64) {
        self.runs.push(ms);
    }

    pub fn is_slow(&self, ms: f64) -> bool {
        ms > (OVER_STOCK * self.stock_ms).max(OVER_ITSELF * self.winner_ms)
    }

    /// Returns the reason why the adopted plan must stop running, if there is one.
    pub fn fault(&self) -> Option<Reason> {
        let far_slower = self
            .runs
            .iter()
            .filter(|&ms| ms > FAR_SLOWER_RATIO * self.stock_ms);
        if far_slower.count() >= 2 || self.lately_ms().is_some_and(|ms| self.is_slow(ms)) {
            return Some(Reason::Slowed);
        }
        (self.strays >= MOST_STRAYS).then_some(Reason::PlansChanged)
    }

    pub fn have_times_changed(&self) -> bool {
        self.lately_ms()
            .is_some_and(|ms| differ_twofold(ms, self.winner_ms))
    }

    pub fn is_audit_due(&self, now_us: i64) -> bool {
        self.audits_owed > 0
            || self.unaudited_plannings >= AUDIT_EVERY_PLANNINGS
            || now_us.abs_diff(self.audited_at_us) >= AUDIT_EVERY_US
    }

    pub fn note_audit(&mut self, is_same_plan: bool, now_us: i64) {
        self.strays = if is_same_plan {
            0
        } else {
            self.strays.saturating_add(1)
        };
        (self.audited_at_us, self.unaudited_plannings) = (now_us, 0);
        self.audits_owed = self.audits_owed.saturating_sub(1);
    }

    pub fn note_hit(&mut self) {
        self.unaudited_plannings = self.unaudited_plannings.saturating_add(1);
    }

    pub fn note_miss(&mut self) {
        self.audits_owed = PLANNINGS_AFTER_A_MISS;
    }

    fn lately_ms(&self) -> Option<f64> {
        self.runs.latest(RUNS_FOR_A_CHANGE)?.median()
    }
}
