//! The entry points of the hooks that time and sample statements, and give a winner its memory.
//!
//! Each level of a recursion passes them. So they keep no frame unless they have work to do, and
//! deep in the stack they time nothing: the levels above are timed, and include the rest.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;

use pgrx::pg_sys::{self, QueryDesc, ScanDirection};

use super::{notice, timing};
use crate::guard::PlanTag;
use crate::planner::subplans;
use crate::server::{self, errors, session, stack};
use crate::{settings, worker};

type StartHook = unsafe extern "C-unwind" fn(*mut QueryDesc, c_int);
#[cfg(not(feature = "pg18"))]
type RunHook = unsafe extern "C-unwind" fn(*mut QueryDesc, ScanDirection::Type, u64, bool);
#[cfg(feature = "pg18")]
type RunHook = unsafe extern "C-unwind" fn(*mut QueryDesc, ScanDirection::Type, u64);

// These are declared here because pgrx's declarations would catch their errors.
unsafe extern "C-unwind" {
    fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    fn standard_ExecutorRun(
        query: *mut QueryDesc,
        direction: ScanDirection::Type,
        count: u64,
        #[cfg(not(feature = "pg18"))] is_once: bool,
    );
}

static PREVIOUS_START: OnceLock<StartHook> = OnceLock::new();
static PREVIOUS_RUN: OnceLock<RunHook> = OnceLock::new();

pub fn install() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        PREVIOUS_START.get_or_init(|| pg_sys::ExecutorStart_hook.unwrap_or(standard_ExecutorStart));
        PREVIOUS_RUN.get_or_init(|| pg_sys::ExecutorRun_hook.unwrap_or(standard_ExecutorRun));
        pg_sys::ExecutorStart_hook = Some(start_hook);
        pg_sys::ExecutorRun_hook = Some(run_hook);
    }
}

unsafe extern "C-unwind" fn start_hook(query: *mut QueryDesc, flags: c_int) {
    let previous = (PREVIOUS_START.get().copied()).unwrap_or(standard_ExecutorStart);
    // SAFETY: as above.
    unsafe {
        if pg_sys::ParallelWorkerNumber >= 0 {
            worker::restrict_if_helping();
        }
        if notice::is_explained(query, flags) {
            notice::tell(query);
        }
        match more_memory_kib(query) {
            None => previous(query, flags),
            kib => with_memory(kib, move || previous(query, flags)),
        }
    }
}

unsafe extern "C-unwind" fn run_hook(
    query: *mut QueryDesc,
    direction: ScanDirection::Type,
    count: u64,
    #[cfg(not(feature = "pg18"))] is_once: bool,
) {
    // SAFETY: as above.
    unsafe {
        if (*query).already_executed {
            subplans::empty_stale_caches(query);
        }
        let is_timed = settings::consent().is_some()
            && pg_sys::ParallelWorkerNumber < 0
            && direction == ScanDirection::ForwardScanDirection
            && !server::is_serializable()
            && timing::is_timed(&*query)
            && !stack::is_deep();
        let run: RunHook = match (is_timed, more_memory_kib(query)) {
            (true, _) => run_wrapped::<true>,
            (false, Some(_)) => run_wrapped::<false>,
            (false, None) => PREVIOUS_RUN.get().copied().unwrap_or(standard_ExecutorRun),
        };
        run(
            query,
            direction,
            count,
            #[cfg(not(feature = "pg18"))]
            is_once,
        )
    }
}

#[inline(never)]
unsafe extern "C-unwind" fn run_wrapped<const IS_TIMED: bool>(
    query: *mut QueryDesc,
    direction: ScanDirection::Type,
    count: u64,
    #[cfg(not(feature = "pg18"))] is_once: bool,
) {
    let previous = PREVIOUS_RUN.get().copied().unwrap_or(standard_ExecutorRun);
    // SAFETY: as above.
    unsafe {
        let call = move || {
            previous(
                query,
                direction,
                count,
                #[cfg(not(feature = "pg18"))]
                is_once,
            )
        };
        let call = move || match more_memory_kib(query) {
            None => call(),
            kib => with_memory(kib, call),
        };
        match IS_TIMED {
            true => errors::hook(|| timing::time(query, count, call)),
            false => call(),
        }
    }
}

/// The `work_mem` that the plan has been granted, if the session has less. The executor reads that
/// setting both as it starts and as it runs.
///
/// # Safety
/// `query` is the hook's argument.
unsafe fn more_memory_kib(query: *mut QueryDesc) -> Option<u32> {
    let granted = settings::replay::max_work_mem_kib()?;
    // SAFETY: the caller's promise.
    let wanted = unsafe { PlanTag::of((*query).plannedstmt) }?.work_mem_kib?;
    Some(wanted.min(granted)).filter(|&kib| kib > session::work_mem_kib())
}

/// # Safety
/// `call` is as for [`errors::catching`].
#[cold]
#[inline(never)]
unsafe fn with_memory(kib: Option<u32>, call: impl FnOnce() + Copy) {
    // SAFETY: the caller's promise, and this frame has no destructor to jump over.
    unsafe { errors::hook(|| session::with_work_mem(kib, || errors::catching(call))) }
}
