//! Counts what the planner hook did, and limits the rate of observing. Nothing here takes a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cvmtune_segment::Heartbeat;

/// A pause is this many times as long as its observation, so observing takes at most 1% of a core.
const PAUSE_PER_OBSERVATION: u32 = 100;
const LEAST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Counter {
    Copied,
    Observed,
    WouldChange,
    Calibrated,
    Changed,
    Passes,
    Fallbacks,
    ExclusiveLocks,
    SessionCpuUs,
    ListedCpuUs,
    QuickRuns,
}

/// The counters' names, in the order of [`Counter`].
const NAMES: [&str; 11] = [
    "copied",
    "observed",
    "would_change",
    "calibrated",
    "changed",
    "passes",
    "fallbacks",
    "exclusive_locks",
    "session_cpu_us",
    "listed_cpu_us",
    "quick_runs",
];

pub struct Tally {
    counts: [AtomicU64; NAMES.len()],
    next_observation_boot_ns: AtomicU64,
}

static SESSION: Tally = Tally::new();

impl Tally {
    pub const fn new() -> Self {
        Self {
            counts: [const { AtomicU64::new(0) }; NAMES.len()],
            next_observation_boot_ns: AtomicU64::new(0),
        }
    }
}

fn server() -> Option<&'static Tally> {
    super::get().map(|shared| &shared.tally)
}

pub fn add(counter: Counter, count: u64) {
    for tally in [Some(&SESSION), server()].into_iter().flatten() {
        tally.counts[counter as usize].fetch_add(count, Relaxed);
    }
}

/// Lists each counter's name, this session's count and, with preloading, the server's count.
pub fn counts() -> impl Iterator<Item = (&'static str, u64, Option<u64>)> {
    NAMES.into_iter().enumerate().map(|(at, name)| {
        let count = |tally: &Tally| tally.counts[at].load(Relaxed);
        (name, count(&SESSION), server().map(count))
    })
}

pub fn is_observation_due() -> bool {
    Heartbeat::now().boot_ns >= next_observation().load(Relaxed)
}

/// Claims the observation that is due. If several backends try, only one succeeds.
pub fn claim_observation(stock_took: Duration) -> bool {
    let now_ns = Heartbeat::now().boot_ns;
    let claim = |due_ns| (now_ns >= due_ns).then(|| after_pause(now_ns, stock_took));
    next_observation()
        .fetch_update(Relaxed, Relaxed, claim)
        .is_ok()
}

pub fn put_off_observing(last_took: Duration) {
    next_observation().fetch_max(after_pause(Heartbeat::now().boot_ns, last_took), Relaxed);
}

fn after_pause(now_ns: u64, took: Duration) -> u64 {
    let pause = took.saturating_mul(PAUSE_PER_OBSERVATION).max(LEAST_PAUSE);
    now_ns.saturating_add(pause.as_nanos() as u64)
}

fn next_observation() -> &'static AtomicU64 {
    &server().unwrap_or(&SESSION).next_observation_boot_ns
}
