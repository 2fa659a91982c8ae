//! Adds up the fetches of one run, and counts the run however it ends.
//!
//! A client may fetch in batches, close its portal early, or be terminated. No hook sees all of
//! those, but the executor's memory goes in each case. So the sum lives as long as that memory.

#![allow(unsafe_code)]

use std::ffi::c_void;

use cvmtune_model::statement::{CountedRun, End, Measured, Run, StatementId};
use cvmtune_model::work::Reads;
use pgrx::pg_sys::{self, MemoryContextCallback, QueryDesc};

use super::capture::Captured;
use super::coverage;
use crate::server::stopwatch::{Stopwatch, Work};
use crate::store::{self, running};

pub struct Fetches {
    callback: MemoryContextCallback,
    pub statement: StatementId,
    pub run: Run,
    /// The work after which the run stops its winner.
    pub limit_ms: Option<f64>,
    pub workers: u32,
    pub measured: Measured,
    /// A sample that was taken before the run.
    pub early: Option<Captured>,
    /// The clocks of the fetch that is under way.
    pub fetching: Option<Stopwatch>,
    /// Whether the run has been counted, or says nothing about its plan.
    pub is_done: bool,
    /// Whether it has ended with its first fetch, so that any other begins anew.
    pub is_replaced: bool,
    listed_before_ms: f64,
}

impl Fetches {
    /// # Safety
    /// `query` has been started. The result lives until it is ended.
    pub unsafe fn begin(query: &QueryDesc, statement: StatementId, run: Run) -> *mut Self {
        let fetches = Box::into_raw(Box::new(Self {
            callback: MemoryContextCallback::default(),
            statement,
            run,
            limit_ms: None,
            workers: 0,
            measured: Measured::default(),
            early: None,
            fetching: None,
            is_done: false,
            is_replaced: false,
            listed_before_ms: coverage::listed_ms(),
        }));
        // SAFETY: the server calls the callback once, and that frees the box.
        unsafe {
            (*fetches).callback.func = Some(ended);
            (*fetches).callback.arg = fetches.cast();
            let memory = (*query.estate).es_query_cxt;
            pg_sys::MemoryContextRegisterResetCallback(memory, &raw mut (*fetches).callback);
        }
        fetches
    }

    /// # Safety
    /// As for [`Self::begin`].
    pub unsafe fn of(query: &QueryDesc) -> Option<*mut Self> {
        let ours = ended as unsafe extern "C-unwind" fn(*mut c_void);
        // SAFETY: a live context, and its list of callbacks.
        unsafe {
            let first = (*(*query.estate).es_query_cxt).reset_cbs.as_ref();
            std::iter::successors(first, |it| it.next.as_ref())
                .find(|it| it.func.is_some_and(|func| std::ptr::fn_addr_eq(func, ours)))
                .map(|it| it.arg.cast::<Self>())
                .filter(|&it| !(*it).is_replaced)
        }
    }

    pub fn add(&mut self, work: Work, reads: Reads) {
        self.measured.wall_ms += work.wall_ms;
        let run = &mut self.run;
        (run.ms, run.cpu_ms) = (run.ms + work.ms, run.cpu_ms + work.cpu_ms);
        run.reads.pages += reads.pages;
        run.reads.waited_ms += reads.waited_ms;
    }

    /// Returns the run if a sample of it is wanted. It reads no catalog, as an error may be in flight.
    pub fn count(&mut self, end: End) -> Option<CountedRun> {
        let (statement, run) = (self.statement, Run { end, ..self.run });
        let is_wanted = store::is_timed(statement)
            || run.shape.is_some()
            || run.whole_ms() >= run.least_ms
            || store::admits_all();
        if std::mem::replace(&mut self.is_done, true) || !is_wanted {
            return None;
        }
        coverage::note_a_listed_run(run.planning_ms + run.cpu_ms, self.listed_before_ms);
        (store::read(|table| table.count_run(statement, &run))?)
            .or_else(|| store::write(|table| table.note_run(statement, &run))?)
            .filter(|counted| counted.wants_a_sample)
    }
}

#[pgrx::pg_guard]
unsafe extern "C-unwind" fn ended(fetches: *mut c_void) {
    // SAFETY: the box that `begin` has made, and a plain global.
    let (mut fetches, has_a_process) = unsafe {
        (
            Box::from_raw(fetches.cast::<Fetches>()),
            !pg_sys::MyProc.is_null(),
        )
    };
    let end = match fetches.fetching {
        _ if fetches.is_done || !has_a_process => return,
        // Only the end of the process leaves a fetch unfinished.
        Some(stopwatch) => {
            running::show(None);
            fetches.add(stopwatch.work(fetches.workers, 0.0), Reads::default());
            End::Cancelled
        }
        None => End::Finished,
    };
    if let Some(counted) = fetches.count(end)
        && end == End::Cancelled
        && let Some(early @ Captured::Sample(..)) = fetches.early.take()
    {
        early.keep(fetches.statement, &counted, fetches.measured, Vec::new);
    }
}
