//! The executor hooks, which time guarded plans. A plan without a tag passes straight through.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::Duration;

use cvmtune_model::guard::{End, Reading};
use pgrx::pg_sys::{self, CommandDest, QueryDesc, ScanDirection};

use super::open::{self, Open};
use super::plan_tag::PlanTag;
use super::receiver::Timed;
use super::run::Run;
use super::spares;
use crate::server::Activity;
use crate::server::errors::{self, Cause, Raised};
use crate::server::executor::{MOST_FIRST_ROWS, RunHook, standard_ExecutorRun, writes};
use crate::settings::{self, Mode};

type EndHook = unsafe extern "C-unwind" fn(*mut QueryDesc);
type StartHook = unsafe extern "C-unwind" fn(*mut QueryDesc, c_int);

// These are declared here because pgrx's declarations would catch their errors.
unsafe extern "C-unwind" {
    fn standard_ExecutorEnd(query: *mut QueryDesc);
    fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
}

static PREVIOUS_START: OnceLock<StartHook> = OnceLock::new();
static PREVIOUS_RUN: OnceLock<RunHook> = OnceLock::new();
static PREVIOUS_END: OnceLock<EndHook> = OnceLock::new();

pub fn install() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        pg_sys::EnableQueryId();
        PREVIOUS_START.get_or_init(|| pg_sys::ExecutorStart_hook.unwrap_or(standard_ExecutorStart));
        PREVIOUS_RUN.get_or_init(|| pg_sys::ExecutorRun_hook.unwrap_or(standard_ExecutorRun));
        PREVIOUS_END.get_or_init(|| pg_sys::ExecutorEnd_hook.unwrap_or(standard_ExecutorEnd));
        pg_sys::ExecutorEnd_hook = Some(end_hook);
        pg_sys::ExecutorStart_hook = Some(start_hook);
        pg_sys::ExecutorRun_hook = Some(run_hook);
    }
}

unsafe extern "C-unwind" fn start_hook(query: *mut QueryDesc, flags: c_int) {
    let previous = PREVIOUS_START
        .get()
        .copied()
        .unwrap_or(standard_ExecutorStart);
    // SAFETY: these are the server's arguments, and this frame has no destructor to jump over.
    unsafe {
        if open::is_any() && writes(&*(*query).plannedstmt) {
            Activity::note_a_write();
        }
        match PlanTag::of((*query).plannedstmt) {
            Some(tag) => errors::hook(|| start(query, flags, tag, move || previous(query, flags))),
            None => previous(query, flags),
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
        if open::is_any() && direction == ScanDirection::ForwardScanDirection {
            errors::hook(|| fetch(query, count, call));
        } else {
            call();
        }
    }
}

unsafe extern "C-unwind" fn end_hook(query: *mut QueryDesc) {
    let previous = PREVIOUS_END.get().copied().unwrap_or(standard_ExecutorEnd);
    // SAFETY: as above.
    unsafe {
        previous(query);
        if open::is_any() {
            errors::hook(|| {
                Open::of(query).into_iter().for_each(|open| open.close());
                Ok(())
            });
        }
    }
}

/// # Safety
/// `query` is the hook's argument, and `previous` is as for [`errors::catching`].
#[cold]
unsafe fn start(
    query: *mut QueryDesc,
    flags: c_int,
    tag: PlanTag,
    previous: impl FnOnce() + Copy,
) -> Result<(), Raised> {
    // SAFETY: the caller's promise. A spare locks the same relations as the plan that it replaces.
    unsafe {
        let plan = &*(*query).plannedstmt;
        #[allow(clippy::unnecessary_cast, reason = "it is unsigned before 18")]
        let begin = || Run::begin(plan.queryId as i64, tag, writes(plan));
        let Some(run) = (settings::mode() == Mode::Guarded && is_ordinary(&*query, flags))
            .then(begin)
            .flatten()
        else {
            return errors::catching(previous);
        };
        let Open { run, .. } = Open::new(query, run, |run| {
            if run.shape() == tag.shape {
                return None;
            }
            let spare = tag
                .ticket
                .and_then(|ticket| spares::copy(ticket, run.shape()));
            if spare.is_none() {
                run.keep_the_planned_shape();
            }
            spare
        });
        run.resume();
        let started = errors::catching(previous);
        // An error at the start, such as a denied privilege, is no fault of this plan.
        run.pause(
            if started.is_ok() {
                End::HalfRead
            } else {
                End::Disturbed
            },
            Duration::ZERO,
        );
        started
    }
}

/// Whether the run can be timed: it is not EXPLAIN, a scrolling cursor, or filling a table.
unsafe fn is_ordinary(query: &QueryDesc, flags: c_int) -> bool {
    let special = pg_sys::EXEC_FLAG_EXPLAIN_ONLY
        | pg_sys::EXEC_FLAG_REWIND
        | pg_sys::EXEC_FLAG_BACKWARD
        | pg_sys::EXEC_FLAG_MARK;
    // SAFETY: each pointer is null or live.
    let (receiver, portal) = unsafe { (query.dest.as_ref(), pg_sys::ActivePortal.as_ref()) };
    let is_for_rows = match receiver.map(|receiver| receiver.mydest) {
        Some(
            CommandDest::DestSPI
            | CommandDest::DestSQLFunction
            | CommandDest::DestTuplestore
            | CommandDest::DestCopyOut,
        ) => true,
        Some(CommandDest::DestIntoRel | CommandDest::DestTransientRel) => false,
        // A portal has no receiver yet, and auto_explain may have asked for its instruments.
        _ => {
            query.instrument_options == 0
                || portal
                    .is_some_and(|portal| portal.status == pg_sys::PortalStatus::PORTAL_DEFINED)
        }
    };
    is_for_rows && flags as u32 & special == 0 && !crate::server::is_in_parallel_mode()
}

/// # Safety
/// As for [`start`].
unsafe fn fetch(
    query: *mut QueryDesc,
    count: u64,
    previous: impl FnOnce() + Copy,
) -> Result<(), Raised> {
    // SAFETY: the caller's promise. The stand-in receiver is taken off again before it dies.
    unsafe {
        let (state, receiver) = ((*query).estate, (*query).dest);
        let Some(Open { run, .. }) = Open::of(query) else {
            return errors::catching(previous);
        };
        let is_first = run.begin_a_fetch();
        let mut timed = Timed::around(receiver);
        if let Some(timed) = &mut timed {
            (*query).dest = std::ptr::from_mut(timed).cast();
        }
        run.resume();
        let fetched = errors::catching(previous);
        (*query).dest = receiver;
        let end = match fetched.as_ref().map_err(Raised::cause) {
            Ok(()) if is_first && (1..=MOST_FIRST_ROWS).contains(&count) => {
                End::Finished(Reading::FirstRow)
            }
            Ok(()) if count == 0 || (*state).es_processed < count => End::Finished(Reading::Whole),
            Ok(()) => End::HalfRead,
            Err(Cause::Cancel) => End::Cancelled,
            Err(Cause::Conflict) => End::Disturbed,
            Err(Cause::Other) => End::Failed,
        };
        run.pause(end, timed.map_or(Duration::ZERO, |timed| timed.stalled()));
        fetched
    }
}
