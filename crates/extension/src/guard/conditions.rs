//! The moment and the settings that the guard decides under.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use cvmtune_model::guard::{Conditions, Hold, MOST_TRIALS};
use cvmtune_segment::Heartbeat;

use crate::feed;
use crate::server::{self, shared};
use crate::settings::{self, Scope};

/// When the server started or was promoted, after which its caches are cold.
pub struct Epoch {
    began_boot_ns: AtomicU64,
    was_in_recovery: AtomicBool,
}

impl Epoch {
    pub fn new() -> Self {
        Self {
            began_boot_ns: AtomicU64::new(Heartbeat::now().boot_ns),
            was_in_recovery: AtomicBool::new(true),
        }
    }

    fn age(&self) -> Duration {
        let now_ns = Heartbeat::now().boot_ns;
        if self.was_in_recovery.load(Relaxed) && !server::is_in_recovery() {
            self.began_boot_ns.store(now_ns, Relaxed);
            self.was_in_recovery.store(false, Relaxed);
        }
        Duration::from_nanos(now_ns.saturating_sub(self.began_boot_ns.load(Relaxed)))
    }
}

/// Nothing announces a promotion, so someone must look.
pub fn note_recovery() {
    if let Some(shared) = shared::get() {
        shared.epoch.age();
    }
}

pub fn now_us() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_micros() as i64)
}

/// None without parameters.
pub fn now(scope: Scope) -> Option<Conditions> {
    let limits = settings::trial_limits();
    let hold = shared::get()
        .filter(|_| scope == Scope::Shared)
        .and_then(|shared| {
            let is_just_started = shared.epoch.age() < limits.delay;
            (feed::is_holding().then_some(Hold::Holding))
                .or(is_just_started.then_some(Hold::JustStarted))
        });
    Some(Conditions {
        now_us: now_us(),
        basis: settings::basis()?,
        hold,
        trial_max_ms: ms(limits.max_time),
        timeout_ms: server::statement_timeout().map(ms),
        max_trials: if scope == Scope::Shared {
            limits.at_once
        } else {
            MOST_TRIALS
        },
        reopen_after_us: limits.reopen_after.as_micros() as i64,
    })
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
