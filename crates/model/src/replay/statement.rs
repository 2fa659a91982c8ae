//! A statement that takes time: its totals, which of its runs are kept, and when it is replayed.

use super::{Measured, Sample};
use crate::guard::{PlanFingerprint, Standing, StatementId};

pub(super) const SAMPLES: usize = 6;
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
const EARLY_SAMPLES: u32 = 100;

/// Why a statement is not replayed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    Writes,
    Volatile,
    TemporaryTable,
    ForeignTable,
    Distributed,
    TooLarge,
    OutOfMemory,
    Redefined,
    Untyped,
    Unprintable,
    RoleRevoked,
    NeverFinished,
    /// With its SQLSTATE. The message is left out, as it may hold values.
    Failed([u8; 5]),
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub calls: u64,
    pub ms: f64,
}

/// One run by a client.
#[derive(Debug, Clone, Copy)]
pub struct Execution {
    pub stock: PlanFingerprint,
    pub ms: f64,
    pub was_cancelled: bool,
    pub measured: Measured,
    pub standing: Standing,
    /// The mean time from which a statement is sampled.
    pub least_ms: f64,
    pub now_us: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct Statement {
    pub id: StatementId,
    /// The runs while the statement had no adopted plan. `after` has the others.
    pub before: Totals,
    pub after: Totals,
    /// The time that its replays have taken.
    pub replay_ms: f64,
    /// The replayed runs of candidates.
    pub trials: u64,
    /// The stock plan of its latest run, and when that was.
    pub latest: (PlanFingerprint, i64),
    /// The obstacle, and when it was met.
    pub obstacle: Option<(Obstacle, i64)>,
    pub has_a_winner: bool,
    /// The stock plan of the band whose two plans are in the notes.
    pub noted_band: Option<PlanFingerprint>,
    /// Its recent time, by which the statements compete for slots and replays.
    pub(super) weight_ms: f64,
    pub(super) samples: [Option<Sample>; SAMPLES],
    pub(super) note_lengths: [usize; 4],
    pub(super) sampled_at_us: i64,
    /// The runs that are sampled before they start, as one was cancelled without a sample.
    pub(super) early_samples_left: u32,
    /// When a winner last raised an error for a client, until the search is repeated.
    pub(super) failed_at_us: Option<i64>,
    /// Whether a replay is due whatever it costs.
    pub(super) is_urgent: bool,
    /// The statement's own time that must pass before the next check.
    pub(super) owed_ms: f64,
    pub(super) replayed_at_us: i64,
    /// The replays that were started since the last that finished.
    pub(super) starts: u8,
}

impl Obstacle {
    pub fn describe(self) -> String {
        let text = match self {
            Self::Writes => "it writes or locks rows",
            Self::Volatile => "it calls a volatile function",
            Self::TemporaryTable => "it reads a temporary table",
            Self::ForeignTable => "it reads a foreign table",
            Self::Distributed => "it has a distributed plan of Citus",
            Self::OutOfMemory => {
                "its replay needs more memory than cvmtune.replay_memory_limit allows"
            }
            Self::Redefined => "what it reads or calls is redefined after each sample",
            Self::TooLarge => "its text, values and settings take over 16 kB",
            Self::Untyped => "one of its values is a record without a named type",
            Self::Unprintable => "PostgreSQL cannot turn it or its values back into text",
            Self::RoleRevoked => "the user who ran it may no longer take its role",
            Self::NeverFinished => {
                "its replay could not connect, or was interrupted again and again"
            }
            Self::Failed(code) => {
                let code = String::from_utf8_lossy(&code);
                return format!("its replay failed with SQLSTATE {code}");
            }
        };
        text.into()
    }
}

impl Totals {
    pub fn mean_ms(self) -> Option<f64> {
        (self.calls > 0).then(|| self.ms / self.calls as f64)
    }
}

impl Statement {
    pub(super) fn new(id: StatementId, weight_ms: f64, run: &Execution) -> Self {
        Self {
            id,
            before: Totals::default(),
            after: Totals::default(),
            replay_ms: 0.0,
            trials: 0,
            latest: (run.stock, run.now_us),
            obstacle: None,
            has_a_winner: false,
            noted_band: None,
            weight_ms,
            samples: [None; SAMPLES],
            note_lengths: [0; 4],
            sampled_at_us: 0,
            early_samples_left: 0,
            failed_at_us: None,
            is_urgent: false,
            owed_ms: 0.0,
            replayed_at_us: 0,
            starts: 0,
        }
    }

    /// What the runs since the adoption would have taken at the earlier mean, less what they took.
    pub fn saved_ms(&self) -> Option<f64> {
        Some((self.before.mean_ms()? - self.after.mean_ms()?) * self.after.calls as f64)
    }

    pub fn has_samples(&self) -> bool {
        self.samples.iter().any(Option::is_some)
    }

    /// Whether its runs are worth sampling. One hiccup of a fast statement must not make them so.
    pub fn is_sampled(&self, least_ms: f64) -> bool {
        let is_slow = self.before.ms >= LEAST_TOTAL_MS && self.before.mean_ms() >= Some(least_ms);
        self.obstacle.is_none() && (is_slow || self.has_a_winner)
    }

    pub fn is_sampled_before_the_run(&self, least_ms: f64) -> bool {
        self.early_samples_left > 0 && self.is_sampled(least_ms)
    }

    /// Whether it has turned out to be fast. Counting its runs takes a lock, so that must end.
    pub(super) fn is_fast(&self, least_ms: f64) -> bool {
        !self.has_a_winner && self.before.mean_ms() < Some(FAST_SHARE * least_ms)
    }

    /// Counts the run, and returns whether a sample of it is wanted.
    pub(super) fn note(&mut self, run: &Execution) -> bool {
        let ms = run.ms + run.standing.extra_planning_ms;
        let totals = match run.standing.is_adopted {
            true => &mut self.after,
            false => &mut self.before,
        };
        (totals.calls, totals.ms) = (totals.calls.saturating_add(1), totals.ms + ms);
        (self.weight_ms, self.owed_ms) = (self.weight_ms + ms, self.owed_ms - ms);
        self.latest = (run.stock, run.now_us);
        self.has_a_winner |= run.standing.is_adopted;
        self.is_urgent |= run.standing.is_suspended;
        if run.standing.has_failed {
            self.failed_at_us = Some(run.now_us);
        }
        let is_wanted = self.is_sampled(run.least_ms) && self.place_for(run).is_some();
        self.early_samples_left = match run.was_cancelled && is_wanted {
            // A check cannot fault the winner without these values, however seldom they come.
            true if run.standing.is_suspended => u32::MAX,
            true => EARLY_SAMPLES.max(self.early_samples_left),
            false => self.early_samples_left.saturating_sub(1),
        };
        is_wanted
    }

    /// The place that a sample of this run should take, if it is worth one.
    pub(super) fn place_for(&self, run: &Execution) -> Option<usize> {
        let all =
            || (self.samples.iter().enumerate()).filter_map(|(at, it)| Some((at, it.as_ref()?)));
        let mut own: Vec<_> = all()
            .filter(|(_, it)| it.stock.is_like(&run.stock))
            .collect();
        own.sort_by(|(_, one), (_, other)| one.ms.total_cmp(&other.ms));
        let is_faster = (own.first()).is_some_and(|(_, it)| run.ms * NEW_EXTREME_RATIO < it.ms);
        let is_slower = run.standing.is_suspended
            || (own.last()).is_some_and(|(_, it)| run.ms > NEW_EXTREME_RATIO * it.ms);
        let empty = self.samples.iter().position(Option::is_none);
        let pause_us = match own.len() < SAMPLES_OF_A_BAND && empty.is_some() {
            _ if is_faster || is_slower || own.is_empty() && run.standing.wants_a_search => 0,
            true => LEAST_SAMPLING_PAUSE_US,
            false => USUAL_SAMPLING_PAUSE_US,
        };
        if !self.has_rested(pause_us, run.now_us) {
            return None;
        }
        // A full band gives up its middle sample, so that both extremes stay.
        if let Some(&(at, _)) = own.get(SAMPLES_OF_A_BAND - 1).and(own.get(1)) {
            return Some(at);
        }
        let spare = all().filter(|(_, it)| {
            !it.stock.is_like(&run.stock) && (it.is_judged || run.standing.is_suspended)
        });
        empty.or(spare.min_by_key(|(_, it)| it.taken_at_us).map(|(at, _)| at))
    }

    pub(super) fn is_due(&self, now_us: i64) -> bool {
        let waited_us = now_us.abs_diff(self.replayed_at_us);
        if self.starts > 0 {
            return self.has_samples()
                && waited_us >= (RETRY_PAUSE_US << self.starts).unsigned_abs();
        }
        let has_new_samples = self.samples.iter().flatten().any(|it| !it.is_judged);
        let is_check_due = self.owed_ms <= 0.0 && waited_us >= LEAST_CHECK_PAUSE_US.unsigned_abs();
        self.is_urgent && self.has_samples() || has_new_samples && is_check_due
    }

    /// Notes that a replay starts, and returns false where too many have not finished.
    pub(super) fn start_replay(&mut self, now_us: i64) -> bool {
        (self.starts, self.replayed_at_us) = (self.starts + 1, now_us);
        if self.starts > MOST_STARTS {
            self.obstruct(Obstacle::NeverFinished, now_us);
        }
        self.obstacle.is_none()
    }

    /// `check_ms` is the part of the replay that was not a first search.
    pub(super) fn finish_replay(&mut self, check_ms: f64, now_us: i64) {
        self.owed_ms = check_ms.max(LEAST_CHECK_MS) / CHECK_SHARE;
        (self.starts, self.replayed_at_us) = (0, now_us);
    }

    pub(super) fn reopen(&mut self) {
        self.is_urgent |= self.has_samples();
        (self.samples.iter_mut().flatten()).for_each(|sample| sample.is_judged = false);
    }

    pub(super) fn obstruct(&mut self, obstacle: Obstacle, now_us: i64) {
        self.samples = [None; SAMPLES];
        // The next sample is of the new definitions, and is replayed after the usual pause.
        if obstacle == Obstacle::Redefined && self.starts < MOST_STARTS {
            return;
        }
        self.obstacle = Some((obstacle, now_us));
        (self.starts, self.is_urgent, self.early_samples_left) = (0, false, 0);
    }

    fn has_rested(&self, pause_us: i64, now_us: i64) -> bool {
        now_us.abs_diff(self.sampled_at_us) >= pause_us.unsigned_abs()
    }
}
