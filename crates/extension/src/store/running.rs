//! Shows the launcher each backend's running winner, so that a slow one is stopped before it ends.
//!
//! A backend has one slot, and writes it without a lock. Its version is odd meanwhile, so the
//! launcher never takes half of one run and half of another.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, fence};

use cvmtune_model::statement::{Memory, Run, StatementId};
use cvmtune_model::work::Spent;
use pgrx::pg_sys::{self, Latch, PGPROC};

use crate::shared::SharedMemory;

#[derive(Clone, Copy)]
pub struct Running {
    pub statement: StatementId,
    /// It has the work of the earlier fetches.
    pub run: Run,
    pub limit_ms: f64,
    /// The clocks as this fetch began.
    pub began: Spent,
}

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    version: AtomicU64,
    running: UnsafeCell<Option<Running>>,
}

#[derive(Default)]
struct Watcher {
    latch: AtomicPtr<Latch>,
    is_looking: AtomicBool,
}

static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(null_mut());
static WATCHER: AtomicPtr<Watcher> = AtomicPtr::new(null_mut());

/// The backends come first in the server's array of processes.
fn count() -> usize {
    // SAFETY: a plain global, which is final once shared memory is requested.
    unsafe { pg_sys::MaxBackends as usize }
}

pub(super) fn bytes() -> usize {
    (count() + 2) * size_of::<Slot>()
}

pub(super) fn attach() {
    let slots = SharedMemory.array(c"cvmtune running", count(), Slot::default);
    SLOTS.store(slots.as_mut_ptr(), Relaxed);
    let watcher = SharedMemory.array(c"cvmtune watcher", 1, Watcher::default);
    WATCHER.store(watcher.as_mut_ptr(), Relaxed);
}

fn slot(at: usize) -> Option<&'static Slot> {
    let first = SLOTS.load(Relaxed);
    // SAFETY: the array stays mapped, and has this length.
    (!first.is_null() && at < count()).then(|| unsafe { &*first.add(at) })
}

fn watcher() -> Option<&'static Watcher> {
    // SAFETY: null, or in shared memory.
    unsafe { WATCHER.load(Relaxed).as_ref() }
}

/// Shows this run, and returns the one that it is nested in. It neither panics nor raises an error.
pub fn show(running: Option<Running>) -> Option<Running> {
    // SAFETY: only this process writes its slot, and a latch in shared memory may be set at any time.
    unsafe {
        let process = pg_sys::MyProc.as_ref()?;
        let slot =
            slot(std::ptr::from_ref(process).offset_from((*pg_sys::ProcGlobal).allProcs) as usize)?;
        let version = slot.version.load(Relaxed);
        slot.version.store(version + 1, Relaxed);
        fence(Release);
        let outer = slot.running.get().replace(running);
        slot.version.store(version + 2, Release);
        if let Some(watcher) =
            watcher().filter(|it| running.is_some() && !it.is_looking.load(Relaxed))
            && let Some(latch) = watcher.latch.load(Relaxed).as_mut()
        {
            watcher.is_looking.store(true, Relaxed);
            pg_sys::SetLatch(latch);
        }
        outer
    }
}

/// Each running winner, with its backend and a number that changes with each fetch.
pub fn all() -> impl Iterator<Item = (*const PGPROC, u64, Running)> {
    (0..count()).filter_map(|at| {
        let slot = slot(at)?;
        let version = slot.version.load(Acquire);
        // SAFETY: the copy is used only if nothing was written meanwhile.
        unsafe {
            let copy = slot
                .running
                .get()
                .cast::<std::mem::MaybeUninit<Option<Running>>>()
                .read_volatile();
            fence(Acquire);
            let is_whole = version % 2 == 0 && slot.version.load(Relaxed) == version;
            let process = (*pg_sys::ProcGlobal).allProcs.add(at).cast_const();
            Some((process, version, is_whole.then(|| copy.assume_init())??))
        }
    })
}

/// Says whether the launcher will look again soon. If not, the next winner wakes it. Returns what
/// was said before, which is true if a winner has done so.
pub fn set_looking(is_looking: bool) -> bool {
    watcher().is_some_and(|watcher| {
        // SAFETY: a worker's latch is in shared memory.
        watcher.latch.store(unsafe { pg_sys::MyLatch }, Relaxed);
        watcher.is_looking.swap(is_looking, Relaxed)
    })
}
