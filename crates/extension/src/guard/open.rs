//! The guarded runs that this backend has under way.
//!
//! Each run has a memory context beside the executor's. The server deletes that context however the
//! statement ends, and its callback then finishes the run.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, PlannedStmt, QueryDesc};

use super::run::Run;
use crate::planner::MemoryContext;

#[derive(Clone)]
pub struct Open {
    query: *mut QueryDesc,
    /// The plan that the server asked for.
    planned: *mut PlannedStmt,
    memory: pg_sys::MemoryContext,
    pub run: Rc<Run>,
}

/// Whether any run is open. Every statement asks, and a thread-local would cost it a call.
static IS_ANY: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The open runs. They are not dropped at exit, as shared memory is gone by then.
    static OPEN: ManuallyDrop<RefCell<Vec<Open>>> = ManuallyDrop::default();
}

pub fn is_any() -> bool {
    IS_ANY.load(Relaxed)
}

impl Open {
    /// `replacement` copies the plan to run instead, if there is one.
    ///
    /// # Safety
    /// `query` is about to be started, in the current memory context.
    pub unsafe fn new(
        query: *mut QueryDesc,
        run: Run,
        replacement: impl FnOnce(&Run) -> Option<*mut PlannedStmt>,
    ) -> Self {
        let context = MemoryContext::new();
        // SAFETY: the caller's promise. The callback lives in the memory that it watches, as the
        // server expects.
        unsafe {
            let planned = (*query).plannedstmt;
            let inside = context.enter();
            let callback = pg_sys::palloc0(size_of::<pg_sys::MemoryContextCallback>())
                .cast::<pg_sys::MemoryContextCallback>();
            (*query).plannedstmt = replacement(&run).unwrap_or(planned);
            drop(inside);
            let memory = context.into_raw();
            (*callback).func = Some(finish);
            (*callback).arg = memory.cast();
            pg_sys::MemoryContextRegisterResetCallback(memory, callback);
            let open = Self {
                query,
                planned,
                memory,
                run: Rc::new(run),
            };
            OPEN.with(|all| all.borrow_mut().push(open.clone()));
            IS_ANY.store(true, Relaxed);
            open
        }
    }

    pub fn of(query: *mut QueryDesc) -> Option<Self> {
        OPEN.with(|all| {
            all.borrow()
                .iter()
                .rfind(|open| open.query == query)
                .cloned()
        })
    }

    /// # Safety
    /// The executor has ended, and its query is not yet freed.
    pub unsafe fn close(self) {
        // SAFETY: the caller's promise.
        unsafe {
            (*self.query).plannedstmt = self.planned;
            pg_sys::MemoryContextDelete(self.memory);
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn finish(memory: *mut c_void) {
    let finished = OPEN.with(|all| {
        let mut all = all.borrow_mut();
        let at = all.iter().position(|open| open.memory == memory.cast())?;
        IS_ANY.store(all.len() > 1, Relaxed);
        Some(all.remove(at))
    });
    // Dropping is not enough: if the process exits in mid-run, a frame still shares the run.
    if let Some(Open { run, .. }) = finished {
        run.finish();
    }
}
