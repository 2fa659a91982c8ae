//! The activity of a statement that takes time: its totals, which of its runs are kept, and when it is replayed.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::counters::{Counter, Sum};
use super::pool::Link;
use super::{CountedRun, End, Obstacle, PlanFingerprint, Sample};

pub(super) const SAMPLES: usize = 6;
/// Values whose runs are alike today can get different plans under new costs, so a proof takes more.
const SAMPLES_FOR_A_PROOF: usize = 16;
/// A band keeps its fastest sample, its slowest and its latest.
const SAMPLES_OF_A_BAND: usize = 3;
/// A run must be this much faster or slower than all of a band's samples to replace one for that.
const NEW_EXTREME_RATIO: f64 = 1.25;
/// A statement is sampled once its runs have taken this long together.
const LEAST_TOTAL_MS: f64 = 100.0;
/// A statement is forgotten if its mean falls to this share of the time from which it is sampled.
const FAST_SHARE: f64 = 0.25;
const SECOND_US: i64 = 1_000_000;
const LEAST_SAMPLING_PAUSE_US: i64 = SECOND_US / 10;
const USUAL_SAMPLING_PAUSE_US: i64 = 10 * SECOND_US;
/// Checking a settled statement again may take this share of the statement's own time.
const CHECK_SHARE: f64 = 0.02;
const LEAST_CHECK_PAUSE_US: i64 = 20 * SECOND_US;
/// A check costs at least the start of a process.
const LEAST_CHECK_MS: f64 = 20.0;
/// The pause after a replay that did not finish is this long, and doubles each time.
const RETRY_PAUSE_US: i64 = 2 * SECOND_US;
const MOST_STARTS: u8 = 8;
/// A weight fades by a factor of e in this time, and so halves in about an hour.
pub const FADING_SECONDS: f64 = 5200.0;
const EARLY_SAMPLES: u64 = 100;
/// These are enough for a prepared statement to reach its generic plan.
const REQUESTED_SAMPLES: u64 = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Totals {
    pub calls: u64,
    pub ms: f64,
}

#[derive(Debug, Default)]
pub(super) struct RunningTotals {
    calls: Counter,
    ms: Sum,
}

#[derive(Debug)]
pub(super) struct Activity {
    /// The runs while the statement had no adopted plan. `after` has the others.
    pub before: RunningTotals,
    pub after: RunningTotals,
    /// Its recent time, by which the statements compete for room and replays.
    pub weight_ms: Sum,
    pub last_run_us: AtomicI64,
    /// The statement's own time that must pass before the next check.
    owed_ms: Sum,
    /// The runs that are sampled before they start, as one was cancelled without a sample.
    early_samples_left: Counter,
    /// The time that its replays have taken.
    pub replay_ms: f64,
    /// The replayed runs of candidates.
    pub trials: u64,
    /// The stock plan of its latest sample, or else of its first run.
    pub stock: PlanFingerprint,
    /// The obstacle, and when it was met.
    pub obstacle: Option<(Obstacle, i64)>,
    /// When a winner was last refuted by a client's run, until the search is repeated.
    pub failed_at_us: Option<i64>,
    /// Whether a replay is due whatever it costs.
    pub is_urgent: bool,
    /// Whether the DBA waits for the next replay, which then waits for nothing but pressure.
    pub is_requested: bool,
    /// Whether only a proof of the server's costs wants it counted and sampled.
    pub is_cheap: bool,
    /// Whether it has become slower since the server's costs changed.
    pub got_slower: bool,
    /// When a first look found nothing, in seconds, until the deep search has followed.
    pub looked_at: Option<NonZeroU32>,
    /// When its counting began, in seconds.
    pub since: u32,
    /// The replays that were started since the last that finished.
    pub starts: u8,
    sampled_at_us: i64,
    replayed_at_us: i64,
}

/// Where a new sample goes.
pub(super) enum Place {
    Added,
    InsteadOf(Link),
}

impl Totals {
    pub fn mean_ms(self) -> Option<f64> {
        (self.calls > 0).then(|| self.ms / self.calls as f64)
    }
}

impl std::ops::Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            ms: self.ms + other.ms,
        }
    }
}

impl RunningTotals {
    pub fn new(totals: Totals) -> Self {
        Self {
            calls: Counter::new(totals.calls),
            ms: Sum::new(totals.ms),
        }
    }

    pub fn add(&self, calls: u64, ms: f64) {
        self.calls.add(calls);
        self.ms.add(ms);
    }

    pub fn get(&self) -> Totals {
        Totals {
            calls: self.calls.get(),
            ms: self.ms.get(),
        }
    }
}

impl Activity {
    pub fn new(stock: PlanFingerprint, weight_ms: f64, now_us: i64) -> Self {
        Self {
            before: RunningTotals::default(),
            after: RunningTotals::default(),
            weight_ms: Sum::new(weight_ms),
            last_run_us: now_us.into(),
            owed_ms: Sum::default(),
            early_samples_left: Counter::default(),
            replay_ms: 0.0,
            trials: 0,
            stock,
            obstacle: None,
            failed_at_us: None,
            is_urgent: false,
            is_requested: false,
            is_cheap: false,
            got_slower: false,
            looked_at: None,
            since: (now_us / SECOND_US) as u32,
            starts: 0,
            sampled_at_us: 0,
            replayed_at_us: 0,
        }
    }

    /// Whether its runs are worth sampling. One hiccup of a fast statement must not make them so.
    pub fn is_sampled(&self, has_a_winner: bool, least_ms: f64) -> bool {
        let before = self.before.get();
        let is_slow = before.ms >= LEAST_TOTAL_MS && before.mean_ms() >= Some(least_ms);
        self.obstacle.is_none() && (is_slow || has_a_winner || self.is_requested || self.got_slower)
    }

    /// Each sample costs a client more than a cheap statement's run, so those are sampled less often.
    pub fn is_sampled_for_a_proof(&self, samples: usize, now_us: i64) -> bool {
        let pause_us = if self.is_cheap {
            SECOND_US
        } else {
            LEAST_SAMPLING_PAUSE_US
        };
        self.obstacle.is_none()
            && samples < SAMPLES_FOR_A_PROOF
            && now_us.abs_diff(self.sampled_at_us) >= pause_us.unsigned_abs()
    }

    /// The time that it has lately taken in each second. It counts as at least `least_seconds` old.
    pub fn ms_per_second(&self, least_seconds: f64, now_us: i64) -> f64 {
        let age = ((now_us / SECOND_US) as f64 - f64::from(self.since)).max(least_seconds);
        self.weight_ms.get() / (FADING_SECONDS * -(-age / FADING_SECONDS).exp_m1())
    }

    pub fn all_runs(&self) -> Totals {
        self.before.get() + self.after.get()
    }

    pub fn wants_early_samples(&self) -> bool {
        self.early_samples_left.get() > 0
    }

    /// Whether one more run of `ms` shows it to be fast. Counting its runs must then end.
    pub fn is_fast_with(&self, ms: f64, least_ms: f64) -> bool {
        let before = self.before.get();
        (before.ms + ms) / (before.calls as f64 + 1.0) < FAST_SHARE * least_ms
    }

    pub fn count(&self, calls: u64, ms: f64, is_adopted: bool, now_us: i64) {
        let totals = if is_adopted {
            &self.after
        } else {
            &self.before
        };
        totals.add(calls, ms);
        self.weight_ms.add(ms);
        self.owed_ms.add(-ms);
        self.last_run_us.store(now_us, Relaxed);
        self.early_samples_left.decrement();
    }

    /// Nothing can be read from a cancelled run, so the next ones are sampled before they start.
    pub fn sample_early(&mut self, counted: &CountedRun) {
        self.early_samples_left = Counter::new(match counted.has_suspended {
            // A check cannot fault the winner without these values, however seldom they come.
            true => u64::MAX,
            false => EARLY_SAMPLES.max(self.early_samples_left.get()),
        });
    }

    pub fn request(&mut self) {
        (self.is_requested, self.obstacle, self.starts) = (true, None, 0);
        self.early_samples_left =
            Counter::new(REQUESTED_SAMPLES.max(self.early_samples_left.get()));
    }

    pub fn put_off_sampling(&mut self, now_us: i64) {
        self.sampled_at_us = now_us;
    }

    pub fn note_sample(&mut self, counted: &CountedRun, now_us: i64) {
        self.is_urgent |= self.is_requested && self.wants_early_samples();
        (self.stock, self.sampled_at_us) = (counted.run.stock, now_us);
        if counted.run.end == End::Cancelled {
            self.early_samples_left = Counter::default();
        }
    }

    /// The place that a sample of this run should take among the statement's, if it is worth one.
    pub fn place_for<'a>(
        &self,
        counted: &CountedRun,
        all: impl Iterator<Item = (Link, &'a Sample)> + Clone,
        now_us: i64,
    ) -> Option<Place> {
        let CountedRun {
            run, has_suspended, ..
        } = *counted;
        let own = all.clone().filter(|(_, it)| it.stock.is_like(&run.stock));
        let by_time =
            |one: &(Link, &Sample), other: &(Link, &Sample)| one.1.ms.total_cmp(&other.1.ms);
        let (fastest, slowest) = (own.clone().min_by(by_time), own.clone().max_by(by_time));
        let is_faster = fastest.is_some_and(|(_, it)| run.ms * NEW_EXTREME_RATIO < it.ms);
        let is_slower =
            has_suspended || slowest.is_some_and(|(_, it)| run.ms > NEW_EXTREME_RATIO * it.ms);
        let is_band_full = own.clone().count() >= SAMPLES_OF_A_BAND;
        let has_room = all.clone().count() < SAMPLES;
        let pause_us = match has_room && !is_band_full {
            _ if self.is_requested && self.wants_early_samples() => 0,
            _ if is_faster || is_slower || fastest.is_none() && counted.wants_a_search => 0,
            true => LEAST_SAMPLING_PAUSE_US,
            false => USUAL_SAMPLING_PAUSE_US,
        };
        if now_us.abs_diff(self.sampled_at_us) < pause_us.unsigned_abs() {
            return None;
        }
        let spare = match (is_band_full, has_room) {
            // A full band gives up its middle sample, so that both extremes stay.
            (true, _) => {
                let extremes = [fastest, slowest].map(|it| it.map(|(link, _)| link));
                own.clone()
                    .find(|&(link, _)| !extremes.contains(&Some(link)))
            }
            (false, true) => return Some(Place::Added),
            (false, false) => (all.filter(|(_, it)| !it.stock.is_like(&run.stock)))
                .filter(|(_, it)| it.is_judged || has_suspended)
                .min_by_key(|(_, it)| it.taken_at_us),
        };
        spare.map(|(link, _)| Place::InsteadOf(link))
    }

    /// Only a statement that has samples is asked.
    pub fn is_due(&self, has_new_samples: bool, now_us: i64) -> bool {
        let waited_us = now_us.abs_diff(self.replayed_at_us);
        if self.starts > 0 {
            return waited_us >= (RETRY_PAUSE_US << self.starts).unsigned_abs();
        }
        let is_check_due =
            self.owed_ms.get() <= 0.0 && waited_us >= LEAST_CHECK_PAUSE_US.unsigned_abs();
        self.is_urgent || has_new_samples && is_check_due
    }

    /// Notes that a replay starts, and returns false where too many have not finished.
    pub fn start_replay(&mut self, now_us: i64) -> bool {
        (self.starts, self.replayed_at_us) = (self.starts + 1, now_us);
        self.starts <= MOST_STARTS
    }

    /// `check_ms` is the part of the replay that was not a first search.
    pub fn finish_replay(&mut self, check_ms: f64, now_us: i64) {
        self.owed_ms = Sum::new(check_ms.max(LEAST_CHECK_MS) / CHECK_SHARE);
        (self.starts, self.replayed_at_us, self.looked_at) = (0, now_us, None);
        // A request that came during the replay has another one follow.
        self.is_requested &= self.is_urgent;
    }

    pub fn obstruct(&mut self, obstacle: Obstacle, now_us: i64) {
        // The next sample is of the new definitions, and is replayed after the usual pause.
        if matches!(obstacle, Obstacle::Redefined | Obstacle::OtherPlan)
            && self.starts < MOST_STARTS
        {
            return;
        }
        self.obstacle = Some((obstacle, now_us));
        (self.starts, self.is_urgent, self.is_requested) = (0, false, false);
        self.early_samples_left = Counter::default();
    }
}
