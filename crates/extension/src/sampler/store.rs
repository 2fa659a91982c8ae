//! Stores the slow statements and their samples, in shared memory under one lock.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::null_mut;
use std::slice;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

use cvmtune_model::guard::{self, StatementId, WAYS};
use cvmtune_model::replay::{STATEMENT_BYTES, Statement, Statements};
use pgrx::pg_sys::{self, LWLock};

use crate::settings;
use crate::shared::{Locked, allocated, filled};

const NAME: &CStr = c"cvmtune samples";

struct Store {
    marks: &'static [AtomicU32],
    /// There is one slot, and [`STATEMENT_BYTES`], for each mark.
    slots: *mut Option<Statement>,
    bytes: *mut u8,
    lock: *mut LWLock,
}

static STORE: AtomicPtr<Store> = AtomicPtr::new(null_mut());

fn slots() -> usize {
    settings::replay::max_statements().next_multiple_of(WAYS)
}

/// Requests the shared memory and the lock. Call it only from `shmem_request_hook`.
pub fn reserve() {
    let slot_bytes = size_of::<AtomicU32>() + size_of::<Option<Statement>>() + STATEMENT_BYTES;
    let alignment_bytes = 3 * pg_sys::PG_CACHE_LINE_SIZE as usize;
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::RequestAddinShmemSpace(slots() * slot_bytes + alignment_bytes);
        pg_sys::RequestNamedLWLockTranche(NAME.as_ptr(), 1);
    }
}

/// Creates the table. Call it only from `shmem_startup_hook`, which the postmaster runs.
pub fn attach() {
    let count = slots();
    let marks = filled(c"cvmtune statement marks", count, || AtomicU32::new(0));
    // SAFETY: the marks were just written, and stay mapped. The tranche was requested.
    let store = unsafe {
        Store {
            marks: slice::from_raw_parts(marks, count),
            slots: filled(c"cvmtune statements", count, || None),
            bytes: allocated(NAME, count * STATEMENT_BYTES),
            lock: &raw mut (*pg_sys::GetNamedLWLockTranche(NAME.as_ptr())).lock,
        }
    };
    STORE.store(Box::leak(Box::new(store)), Relaxed);
}

/// Whether the statement may have a slot. It takes no lock, and neither panics nor raises.
pub fn is_known(statement: StatementId) -> bool {
    existing().is_some_and(|store| guard::is_known(store.marks, statement))
}

/// Runs `work`, which must not call the server, on the table. Returns `None` without preloading.
pub fn with<T>(work: impl FnOnce(&mut Statements) -> T) -> Option<T> {
    let store = existing()?;
    let count = store.marks.len();
    // SAFETY: the lock keeps other processes out. The kernel has zeroed the bytes.
    unsafe {
        let _locked = Locked::new(store.lock);
        Some(work(&mut Statements {
            marks: store.marks,
            slots: slice::from_raw_parts_mut(store.slots, count),
            bytes: slice::from_raw_parts_mut(store.bytes, count * STATEMENT_BYTES),
        }))
    }
}

fn existing() -> Option<&'static Store> {
    // SAFETY: the pointer is null, or comes from a leaked box.
    unsafe { STORE.load(Relaxed).as_ref() }
}
