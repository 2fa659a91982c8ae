//! Detects whether a statement wrote or waited for a lock, by comparing snapshots around it.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pgrx::pg_sys::{self, CommandId, TransactionId};

static LOCK_WAITS: AtomicU64 = AtomicU64::new(0);
static NESTED_WRITES: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Activity {
    lock_waits: u64,
    writes: (TransactionId, CommandId, u64),
}

impl Activity {
    pub fn now() -> Self {
        // SAFETY: the two calls only read the transaction's state. The server sets the mode
        // whenever this process waits, never clears it, and reads it only during a wait.
        unsafe {
            let process = pg_sys::MyProc;
            if !process.is_null() && (*process).waitLockMode != 0 {
                LOCK_WAITS.fetch_add(1, Relaxed);
                if (*process).waitLock.is_null() {
                    (*process).waitLockMode = 0;
                }
            }
            Self {
                lock_waits: LOCK_WAITS.load(Relaxed),
                writes: (
                    pg_sys::GetTopTransactionIdIfAny(),
                    pg_sys::GetCurrentCommandId(false),
                    NESTED_WRITES.load(Relaxed),
                ),
            }
        }
    }

    /// Counts a nested write, as a SQL function's last write does not show in the transaction.
    pub fn note_a_write() {
        NESTED_WRITES.fetch_add(1, Relaxed);
    }

    pub fn has_waited_for_a_lock_since(&self, before: &Self) -> bool {
        self.lock_waits != before.lock_waits
    }

    /// Whether the statement, or a function that it called, has written or locked rows.
    pub fn has_written_since(&self, before: &Self) -> bool {
        self.writes != before.writes
    }
}
