//! Gathers the current time and the settings that the guard's decisions depend on.

use std::time::{Duration, SystemTime};

use cvmtune_model::guard::{Conditions, Hold, MOST_TRIALS};

use crate::settings::{self, Scope};
use crate::{feed, server, shared};

/// Checks whether the server has been promoted, as PostgreSQL has no hook for that.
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

/// Returns the current conditions, or `None` if there are no parameters.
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
        basis: feed::basis()?,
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
