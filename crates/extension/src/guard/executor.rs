//! The executor's hooks. A plan without a label goes straight through.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cvmtune_model::guard::{End, Reading};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, CommandDest, EState, QueryDesc, ScanDirection};

use super::label::Label;
use super::receiver::Timed;
use super::run::Run;
use super::spares;
use crate::server::errors::{self, Cause, Raised};
use crate::settings::{self, Mode};

type StartHook = unsafe extern "C-unwind" fn(*mut QueryDesc, c_int);
#[cfg(not(feature = "pg18"))]
type RunHook = unsafe extern "C-unwind" fn(*mut QueryDesc, ScanDirection::Type, u64, bool);
#[cfg(feature = "pg18")]
type RunHook = unsafe extern "C-unwind" fn(*mut QueryDesc, ScanDirection::Type, u64);

// pgrx's own declarations would catch what these raise.
unsafe extern "C-unwind" {
    fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    fn standard_ExecutorRun(
        query: *mut QueryDesc,
        direction: ScanDirection::Type,
        count: u64,
        #[cfg(not(feature = "pg18"))] is_once: bool,
    );
}

/// `SELECT INTO` asks for one row, or for two if it is strict.
const MOST_FIRST_ROWS: u64 = 2;

static PREVIOUS_START: OnceLock<StartHook> = OnceLock::new();
static PREVIOUS_RUN: OnceLock<RunHook> = OnceLock::new();
/// Every statement asks, and a thread-local in a library costs a call to reach.
static IS_ANY_OPEN: AtomicBool = AtomicBool::new(false);

struct Open {
    state: *mut EState,
    run: Rc<Run>,
    has_fetched: bool,
}

thread_local! {
    /// Not dropped at exit, when shared memory is gone.
    static OPEN: ManuallyDrop<RefCell<Vec<Open>>> = ManuallyDrop::default();
}

pub fn install() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        pg_sys::EnableQueryId();
        PREVIOUS_START.get_or_init(|| pg_sys::ExecutorStart_hook.unwrap_or(standard_ExecutorStart));
        PREVIOUS_RUN.get_or_init(|| pg_sys::ExecutorRun_hook.unwrap_or(standard_ExecutorRun));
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
        match Label::of((*query).plannedstmt) {
            Some(label) => {
                errors::hook(|| start(query, flags, label, move || previous(query, flags)))
            }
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
        if IS_ANY_OPEN.load(Relaxed) && direction == ScanDirection::ForwardScanDirection {
            errors::hook(|| fetch(query, count, call));
        } else {
            call();
        }
    }
}

/// # Safety
/// `query` is the hook's argument, and `previous` is as for [`errors::catching`].
#[cold]
unsafe fn start(
    query: *mut QueryDesc,
    flags: c_int,
    label: Label,
    previous: impl FnOnce() + Copy,
) -> Result<(), Raised> {
    // SAFETY: the caller's promise. A spare locks the same relations as the plan that it replaces,
    // and its copy is in the parent of the executor's own memory.
    unsafe {
        let plan = &*(*query).plannedstmt;
        let writes = plan.commandType != pg_sys::CmdType::CMD_SELECT
            || plan.hasModifyingCTE
            || !plan.rowMarks.is_null();
        #[allow(clippy::unnecessary_cast, reason = "it is unsigned before 18")]
        let begin = || Run::begin(plan.queryId as i64, label, writes);
        let Some(run) = (settings::mode() == Mode::Guarded && is_ordinary(&*query, flags))
            .then(begin)
            .flatten()
        else {
            return errors::catching(previous);
        };
        if run.shape() != label.shape {
            match label
                .ticket
                .and_then(|ticket| spares::copy(ticket, run.shape()))
            {
                Some(spare) => (*query).plannedstmt = spare,
                None => run.keep_the_planned_shape(),
            }
        }
        run.resume();
        let started = errors::catching(previous);
        // What fails here, such as a privilege check, fails for every plan.
        run.pause(
            if started.is_ok() {
                End::HalfRead
            } else {
                End::Disturbed
            },
            Duration::ZERO,
        );
        started?;
        if !(*query).estate.is_null() {
            keep_open((*query).estate, run);
        }
        Ok(())
    }
}

/// Not EXPLAIN, which runs nothing or slows it down; not a scrolling cursor; not filling a table.
unsafe fn is_ordinary(query: &QueryDesc, flags: c_int) -> bool {
    let special = pg_sys::EXEC_FLAG_EXPLAIN_ONLY
        | pg_sys::EXEC_FLAG_REWIND
        | pg_sys::EXEC_FLAG_BACKWARD
        | pg_sys::EXEC_FLAG_MARK;
    // SAFETY: each is null or live.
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

/// Until the executor's memory goes, which it does however the statement ends.
unsafe fn keep_open(state: *mut EState, run: Run) {
    // SAFETY: the callback lives in the memory that it watches, as the server expects.
    unsafe {
        let memory = (*state).es_query_cxt;
        let callback =
            pg_sys::MemoryContextAllocZero(memory, size_of::<pg_sys::MemoryContextCallback>())
                .cast::<pg_sys::MemoryContextCallback>();
        (*callback).func = Some(close);
        (*callback).arg = state.cast();
        pg_sys::MemoryContextRegisterResetCallback(memory, callback);
    }
    OPEN.with(|open| {
        open.borrow_mut().push(Open {
            state,
            run: Rc::new(run),
            has_fetched: false,
        })
    });
    IS_ANY_OPEN.store(true, Relaxed);
}

#[pg_guard]
unsafe extern "C-unwind" fn close(state: *mut c_void) {
    let closed = OPEN.with(|open| {
        let mut open = open.borrow_mut();
        let at = open.iter().position(|open| open.state == state.cast())?;
        IS_ANY_OPEN.store(open.len() > 1, Relaxed);
        Some(open.swap_remove(at))
    });
    // If the process is ending in mid-run, a frame that never returns still shares it.
    if let Some(Open { run, .. }) = closed {
        run.finish();
    }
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
        let found = OPEN.with(|open| {
            let mut open = open.borrow_mut();
            let open = open.iter_mut().find(|open| open.state == state)?;
            Some((
                open.run.clone(),
                !std::mem::replace(&mut open.has_fetched, true),
            ))
        });
        let Some((run, is_first)) = found else {
            return errors::catching(previous);
        };
        let is_for_a_function = (receiver.as_ref()).is_some_and(|to| {
            matches!(
                to.mydest,
                CommandDest::DestSPI | CommandDest::DestSQLFunction
            )
        });
        let mut timed = Timed::around(receiver);
        if let Some(timed) = &mut timed {
            (*query).dest = std::ptr::from_mut(timed).cast();
        }
        run.resume();
        let fetched = errors::catching(previous);
        (*query).dest = receiver;
        let end = match fetched.as_ref().map_err(Raised::cause) {
            Ok(()) if is_first && is_for_a_function && (1..=MOST_FIRST_ROWS).contains(&count) => {
                End::Finished(Reading::FirstRow)
            }
            Ok(()) if count == 0 || (*state).es_processed < count => End::Finished(Reading::Whole),
            Ok(()) => End::HalfRead,
            Err(Cause::Cancel) => End::Cancelled,
            Err(Cause::Conflict) => End::Disturbed,
            Err(Cause::Other) => End::Failed,
        };
        run.pause(end, timed.map_or(Duration::ZERO, |timed| timed.stalled));
        fetched
    }
}
