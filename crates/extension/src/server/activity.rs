//! Counts this process's waits for locks, so that a run which met one is not blamed on its plan.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pgrx::pg_sys;

static LOCK_WAITS: AtomicU64 = AtomicU64::new(0);

/// The result grows if this process has waited for a lock since the last call.
pub fn lock_waits() -> u64 {
    // SAFETY: the server sets the mode whenever this process waits, never clears it, and reads it
    // only during a wait.
    unsafe {
        let process = pg_sys::MyProc;
        if !process.is_null() && (*process).waitLockMode != 0 {
            LOCK_WAITS.fetch_add(1, Relaxed);
            if (*process).waitLock.is_null() {
                (*process).waitLockMode = 0;
            }
        }
    }
    LOCK_WAITS.load(Relaxed)
}
