//! The times that the guard's decisions depend on.

use std::time::{Duration, SystemTime};

use crate::shared;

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

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
