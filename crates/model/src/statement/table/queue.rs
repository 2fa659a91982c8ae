//! The order in which statements are replayed: each gets a first look before any gets a deep search.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::num::NonZeroU32;

use super::{Entry, Table};
use crate::Disabled;
use crate::search::Depth;
use crate::statement::{Band, StatementId};

/// A replay costs about this much besides its runs, counted as the time of one of them.
const OVERHEAD_MS: f64 = 20.0;
/// A first look and a deep search take about so many runs of the stock plan.
const RUNS: [f64; 2] = [1.5, 9.0];
/// After this time a deep search no longer waits for first looks, as new statements may never stop coming.
const LONGEST_DEFERRAL_SECONDS: u32 = 3600;

/// A statement's claim on the replays.
#[derive(Debug, Clone, Copy)]
pub struct Turn {
    id: StatementId,
    /// Whether the DBA waits for it, and whether new costs have slowed it.
    precedence: (bool, bool),
    is_cheap_next: bool,
    /// What it can save for each millisecond of replays.
    gain: u64,
    is_running: bool,
    run_ms: f64,
}

impl Turn {
    fn rank(&self) -> impl Ord + use<> {
        (self.precedence, self.is_cheap_next, self.gain)
    }
}

/// Gives each statement its place in the queue, and the replays' time until it should be settled.
pub fn waits_ms(mut turns: Vec<Turn>) -> HashMap<StatementId, (usize, f64)> {
    turns.sort_by_key(|it| Reverse((it.is_running, it.rank())));
    let mut waits = HashMap::from_iter((1..).zip(&turns).map(|(place, it)| (it.id, (place, 0.0))));
    let looks = turns.iter().filter(|it| it.is_cheap_next);
    let mut ms: f64 = looks.map(|it| RUNS[0] * it.run_ms).sum();
    turns.sort_by_key(|it| Reverse((it.precedence, it.gain)));
    for turn in turns {
        ms += RUNS[1] * turn.run_ms;
        waits
            .entry(turn.id)
            .and_modify(|(_, wait_ms)| *wait_ms = ms);
    }
    waits
}

impl Table {
    pub fn due(&self) -> Option<StatementId> {
        Some(self.due_turns().max_by_key(Turn::rank)?.id)
    }

    /// It is absent unless the statement waits for a search, or is having one.
    pub fn turn(&self, id: StatementId) -> Option<Turn> {
        self.turn_of(self.entry(id).filter(|it| self.awaits_a_replay(it))?)
    }

    /// A first look is of use only while another statement waits.
    pub fn depth_for(&self, id: StatementId) -> Depth {
        let activity = self.entry(id).and_then(|it| it.activity.as_ref());
        match activity.filter(|it| !it.is_requested && !it.got_slower) {
            Some(it) if it.looked_at.is_some() => Depth::AfterALook,
            Some(_) if self.due_turns().any(|it| it.id != id) => Depth::FirstLook,
            _ => Depth::Whole,
        }
    }

    /// Puts the statement back, after a first look that has found nothing.
    pub fn defer(&mut self, id: StatementId) -> Option<()> {
        let now = self.now_seconds();
        let activity = self.activity_mut(id)?;
        (activity.is_urgent, activity.looked_at) = (true, NonZeroU32::new(now.max(1)));
        Some(())
    }

    /// What each of the server's winners does without.
    pub fn winning_features(&self) -> Vec<Disabled> {
        let bands = self.all().flat_map(|(_, it)| self.bands.values(it.bands));
        let winners = bands.filter_map(|it| it.band.proved());
        winners.map(|it| it.candidate.config.disabled).collect()
    }

    fn now_seconds(&self) -> u32 {
        (self.now_us / 1_000_000) as u32
    }

    fn due_turns(&self) -> impl Iterator<Item = Turn> {
        let is_due = |entry: &&Entry| {
            (entry.activity.as_ref())
                .is_some_and(|it| it.is_due(self.has_new_samples(entry), self.now_us))
        };
        (self.all().map(|(_, entry)| entry).filter(is_due)).filter_map(|it| self.turn_of(it))
    }

    fn turn_of(&self, entry: &Entry) -> Option<Turn> {
        let activity =
            (entry.activity.as_ref()).filter(|it| !it.is_cheap && !entry.samples.is_empty())?;
        let run_ms = activity.before.get().mean_ms().unwrap_or_default() + OVERHEAD_MS;
        let is_deferred = (activity.looked_at)
            .is_some_and(|at| self.now_seconds().abs_diff(at.get()) < LONGEST_DEFERRAL_SECONDS);
        Some(Turn {
            id: entry.id,
            precedence: (activity.is_requested, activity.got_slower),
            is_cheap_next: self.awaits_a_replay(entry) && !is_deferred
                || self.holds(entry, Band::is_suspended),
            gain: (1e3 * entry.weight_ms() / run_ms) as u64,
            is_running: activity.starts > 0,
            run_ms,
        })
    }
}
