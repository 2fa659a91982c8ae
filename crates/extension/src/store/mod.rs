//! Keeps the table of statements in shared memory, under one lock.
//!
//! It is locked as `pg_stat_statements` is. A lookup takes the lock shared, and so does counting a
//! run, as the counters are atomic. Only a new entry, sample or verdict takes it exclusively. The
//! marks are read without it, so a statement that has no entry takes no lock at all. A reader of many
//! entries takes the lock anew for each, or a waiting writer would hold every client up.

#![allow(unsafe_code)]

mod clock;
pub mod file;
pub mod invalidation;
pub mod running;

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use cvmtune_model::statement::{Marks, Sizes, StatementId, Table};
use pgrx::pg_sys::{self, LWLock, LWLockMode};

pub use self::clock::{ms, note_recovery, now_us};
use crate::settings;
use crate::shared::tally::{self, Counter};
use crate::shared::{Locked, SharedMemory};

const LOCK_NAME: &CStr = c"cvmtune statements";

/// Each process has a copy of its own, which it inherits from the postmaster. It is never freed.
struct Store {
    marks: Marks,
    table: *mut Table,
    lock: *mut LWLock,
}

static STORE: AtomicPtr<Store> = AtomicPtr::new(null_mut());

fn sizes() -> Sizes {
    Sizes {
        statements: settings::replay::max_statements(),
        verdicts: settings::max_verdicts(),
    }
}

/// Requests the table's shared memory and lock. Call it only from `shmem_request_hook`.
pub fn reserve() {
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::RequestAddinShmemSpace(sizes().bytes() + running::bytes());
        pg_sys::RequestNamedLWLockTranche(LOCK_NAME.as_ptr(), 1);
    }
}

/// Creates the table. Call it only from `shmem_startup_hook`, which the postmaster runs.
pub fn attach() {
    let mut table = Table::new(&mut SharedMemory, sizes());
    table.now_us = now_us();
    file::restore(&mut table);
    running::attach();
    let store = Store {
        marks: table.marks(),
        table: Box::leak(Box::new(table)),
        // SAFETY: the tranche was requested.
        lock: unsafe { &raw mut (*pg_sys::GetNamedLWLockTranche(LOCK_NAME.as_ptr())).lock },
    };
    STORE.store(Box::leak(Box::new(store)), Relaxed);
}

fn existing() -> Option<&'static Store> {
    // SAFETY: the pointer is null, or comes from a leaked box.
    unsafe { STORE.load(Relaxed).as_ref() }
}

/// Returns `None` without preloading. It takes no lock, and neither panics nor raises.
pub fn marks() -> Option<Marks> {
    existing().map(|store| store.marks)
}

pub fn is_timed(statement: StatementId) -> bool {
    marks().is_some_and(|marks| marks.is_timed(statement))
}

pub fn admits_all() -> bool {
    marks().is_some_and(Marks::admits_all)
}

pub fn has_bands(statement: StatementId) -> bool {
    marks().is_some_and(|marks| marks.has_bands(statement))
}

/// Runs `work`, which must not call the server, under the shared lock. Returns `None` without preloading.
pub fn read<T>(work: impl FnOnce(&Table) -> T) -> Option<T> {
    locked(LWLockMode::LW_SHARED, |table| work(table))
}

/// As [`read`], under the exclusive lock.
pub fn write<T>(work: impl FnOnce(&mut Table) -> T) -> Option<T> {
    let (result, changes) = locked(LWLockMode::LW_EXCLUSIVE, |table| {
        (work(table), std::mem::take(&mut table.changes))
    })?;
    tally::add(Counter::ExclusiveLocks, 1);
    invalidation::broadcast(&changes);
    Some(result)
}

/// Reads each statement in turn.
pub fn read_each<T>(
    read_one: impl Fn(&Table, StatementId) -> Option<T>,
) -> impl Iterator<Item = T> {
    let buckets = marks().into_iter().flat_map(Marks::buckets);
    let ids = buckets.filter_map(|slots| read(|table| Vec::from_iter(table.ids_in(slots))));
    ids.flatten()
        .filter_map(move |id| read(|table| read_one(table, id))?)
}

fn locked<T>(mode: LWLockMode::Type, work: impl FnOnce(&mut Table) -> T) -> Option<T> {
    let (store, now_us) = (existing()?, now_us());
    // SAFETY: the handle is this process's own, and `work` cannot come back here. Under the shared
    // lock the table is only lent immutably.
    unsafe {
        let _locked = Locked::new(store.lock, mode);
        (*store.table).now_us = now_us;
        Some(work(&mut *store.table))
    }
}
