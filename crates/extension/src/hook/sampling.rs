//! The entry points of the two hooks that sample statements under `recommend`.

#![allow(unsafe_code)]

use std::sync::OnceLock;

use pgrx::pg_sys::{self, JumbleState, ParseState, Query, QueryDesc, ScanDirection};

use crate::server::errors;
use crate::server::executor::{RunHook, standard_ExecutorRun};
use crate::settings::{self, Mode};
use crate::{replay, sampler};

static PREVIOUS_ANALYZED: OnceLock<pg_sys::post_parse_analyze_hook_type> = OnceLock::new();
static PREVIOUS_RUN: OnceLock<RunHook> = OnceLock::new();

pub fn install() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        PREVIOUS_ANALYZED.get_or_init(|| pg_sys::post_parse_analyze_hook);
        PREVIOUS_RUN.get_or_init(|| pg_sys::ExecutorRun_hook.unwrap_or(standard_ExecutorRun));
        pg_sys::post_parse_analyze_hook = Some(analyzed_hook);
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
        if settings::mode() == Mode::Recommend
            && let Some(statement) = sampler::known_select(&*query)
        {
            errors::hook(|| sampler::note_text(statement, query, (*state).p_sourcetext));
        }
    }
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
        if pg_sys::ParallelWorkerNumber >= 0 {
            replay::fence_in_if_helping();
            call();
        } else if settings::mode() == Mode::Recommend
            && direction == ScanDirection::ForwardScanDirection
            && sampler::is_timed(&*query)
        {
            errors::hook(|| sampler::time(query, count, call));
        } else {
            call();
        }
    }
}
