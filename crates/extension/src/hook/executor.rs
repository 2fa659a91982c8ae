//! The entry points of the hooks that time and sample statements, and give a winner its memory.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;

use pgrx::pg_sys::{self, JumbleState, ParseState, Query, QueryDesc, ScanDirection};

use crate::guard::PlanTag;
use crate::server::{errors, session};
use crate::{replay, sampler, settings};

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
static PREVIOUS_ANALYZED: OnceLock<pg_sys::post_parse_analyze_hook_type> = OnceLock::new();
static PREVIOUS_RUN: OnceLock<RunHook> = OnceLock::new();

pub fn install() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        pg_sys::EnableQueryId();
        PREVIOUS_START.get_or_init(|| pg_sys::ExecutorStart_hook.unwrap_or(standard_ExecutorStart));
        PREVIOUS_ANALYZED.get_or_init(|| pg_sys::post_parse_analyze_hook);
        PREVIOUS_RUN.get_or_init(|| pg_sys::ExecutorRun_hook.unwrap_or(standard_ExecutorRun));
        pg_sys::post_parse_analyze_hook = Some(analyzed_hook);
        pg_sys::ExecutorStart_hook = Some(start_hook);
        pg_sys::ExecutorRun_hook = Some(run_hook);
    }
}

unsafe extern "C-unwind" fn analyzed_hook(
    state: *mut ParseState,
    query: *mut Query,
    jumble: *mut JumbleState,
) {
    // SAFETY: these are the server's arguments, and this frame has no destructor to jump over.
    unsafe {
        if let Some(&Some(previous)) = PREVIOUS_ANALYZED.get() {
            previous(state, query, jumble);
        }
        if settings::consent().is_some()
            && let Some(statement) = sampler::known_select(&*query)
        {
            errors::hook(|| sampler::note_text(statement, query, (*state).p_sourcetext));
        }
    }
}

unsafe extern "C-unwind" fn start_hook(query: *mut QueryDesc, flags: c_int) {
    let previous = (PREVIOUS_START.get().copied()).unwrap_or(standard_ExecutorStart);
    // SAFETY: as above.
    unsafe { with_its_memory(query, move || previous(query, flags)) }
}

unsafe extern "C-unwind" fn run_hook(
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
        let call = move || with_its_memory(query, call);
        if pg_sys::ParallelWorkerNumber >= 0 {
            replay::fence_in_if_helping();
            call();
        } else if settings::consent().is_some()
            && direction == ScanDirection::ForwardScanDirection
            && sampler::is_timed(&*query)
        {
            errors::hook(|| sampler::time(query, count, call));
        } else {
            call();
        }
    }
}

/// The executor reads `work_mem` both as it starts and as it runs.
///
/// # Safety
/// `query` is the hook's argument, and `call` is as for [`errors::catching`].
unsafe fn with_its_memory(query: *mut QueryDesc, call: impl FnOnce() + Copy) {
    // SAFETY: the caller's promise, and this frame has no destructor to jump over.
    unsafe {
        let granted = settings::replay::max_work_mem_kib();
        let wanted = granted.and_then(|_| PlanTag::of((*query).plannedstmt)?.work_mem_kib);
        match wanted.min(granted) {
            None => call(),
            kib => errors::hook(|| session::with_work_mem(kib, || errors::catching(call))),
        }
    }
}
