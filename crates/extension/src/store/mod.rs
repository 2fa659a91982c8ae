//! Stores the table of verdicts, in shared memory under one lock or in this backend's memory.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

use cvmtune_model::guard::{self, Band, Change, Common, StatementId, Table, WAYS};
use pgrx::pg_sys::{self, LWLock};

use super::invalidation;
use crate::settings::{self, Scope};
use crate::shared::{Locked, filled};

const NAME: &CStr = c"cvmtune verdicts";
const SESSION_SLOTS: usize = 4096;

struct Store {
    marks: &'static [AtomicU32],
    /// There is one slot for each mark.
    slots: *mut Option<Band>,
    common: *mut Common,
    /// The lock is null for a session's private table.
    lock: *mut LWLock,
}

/// The store of each [`Scope`]. A store is never freed.
static STORES: [AtomicPtr<Store>; 2] = [const { AtomicPtr::new(null_mut()) }; 2];

fn shared_slots() -> usize {
    settings::max_verdicts().next_multiple_of(WAYS)
}

/// Requests the table's shared memory and lock. Call it only from `shmem_request_hook`.
pub fn reserve() {
    let slot_bytes = size_of::<AtomicU32>() + size_of::<Option<Band>>();
    let alignment_bytes = 3 * pg_sys::PG_CACHE_LINE_SIZE as usize;
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::RequestAddinShmemSpace(
            shared_slots() * slot_bytes + size_of::<Common>() + alignment_bytes,
        );
        pg_sys::RequestNamedLWLockTranche(NAME.as_ptr(), 1);
    }
}

/// Creates the shared table. Call it only from `shmem_startup_hook`, which the postmaster runs.
pub fn attach() {
    let count = shared_slots();
    let marks = filled(c"cvmtune marks", count, || AtomicU32::new(0));
    // SAFETY: the marks were just written, and stay mapped. The tranche was requested.
    let store = unsafe {
        Store {
            marks: std::slice::from_raw_parts(marks, count),
            slots: filled(NAME, count, || None),
            common: filled(c"cvmtune trials", 1, Common::default),
            lock: &raw mut (*pg_sys::GetNamedLWLockTranche(NAME.as_ptr())).lock,
        }
    };
    // SAFETY: no other process is attached yet.
    super::file::restore(&mut unsafe { store.table() });
    STORES[Scope::Shared as usize].store(Box::leak(Box::new(store)), Relaxed);
}

/// Whether the statement may have a band. It takes no lock, and neither panics nor raises.
pub fn is_known(scope: Scope, statement: StatementId) -> bool {
    existing(scope).is_some_and(|store| guard::is_known(store.marks, statement))
}

pub fn is_available(scope: Scope) -> bool {
    scope == Scope::Session || existing(scope).is_some()
}

/// Runs `work`, which must not call the server, on the table. Returns `None` if there is none.
pub fn with<T>(scope: Scope, work: impl FnOnce(&mut Table) -> T) -> Option<T> {
    if scope == Scope::Session && existing(scope).is_none() {
        STORES[scope as usize].store(Box::leak(Box::new(Store::private())), Relaxed);
    }
    let (result, changes) = existing(scope)?.locked(work);
    invalidation::broadcast(&changes, scope);
    Some(result)
}

fn existing(scope: Scope) -> Option<&'static Store> {
    // SAFETY: the pointer is null, or comes from a leaked box.
    unsafe { STORES[scope as usize].load(Relaxed).as_ref() }
}

impl Store {
    fn private() -> Self {
        Self {
            marks: Vec::from_iter((0..SESSION_SLOTS).map(|_| AtomicU32::new(0))).leak(),
            slots: vec![None; SESSION_SLOTS].leak().as_mut_ptr(),
            common: Box::leak(Box::default()),
            lock: null_mut(),
        }
    }

    fn locked<T>(&self, work: impl FnOnce(&mut Table) -> T) -> (T, Vec<Change>) {
        // SAFETY: the lock keeps other processes out, and `work` cannot come back here.
        unsafe {
            let _locked = (!self.lock.is_null()).then(|| Locked::new(self.lock));
            let mut table = self.table();
            (work(&mut table), table.changes)
        }
    }

    /// # Safety
    /// No one else may use the table meanwhile.
    unsafe fn table(&self) -> Table<'_> {
        // SAFETY: the caller's promise, and both were initialised.
        let (slots, common) = unsafe {
            (
                std::slice::from_raw_parts_mut(self.slots, self.marks.len()),
                &mut *self.common,
            )
        };
        Table {
            marks: self.marks,
            slots,
            common,
            changes: Vec::new(),
        }
    }
}
