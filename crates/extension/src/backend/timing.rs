//! Times a client's run, and counts it in the table. A run that is far too slow suspends its winner there.
//!
//! Every run is timed, also one that is fetched in batches, abandoned, cancelled or terminated. The
//! exceptions are a run that waited for a lock or lost a conflict, `EXPLAIN ANALYZE` and `CREATE
//! TABLE AS EXECUTE`. A run that its client abandons before the last row is not sampled.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use cvmtune_model::statement::{End, PlanFingerprint, Run, StatementId};
use pgrx::pg_sys::{CommandDest, QueryDesc};

use super::capture::{Captured, capture};
use super::coverage;
use super::fetches::Fetches;
use super::receiver::Timed;
use crate::guard::{self, PlanTag};
use crate::planner::{Plan, identity};
use crate::server::errors::{self, Cause, Raised};
use crate::server::executor::{self, ALL_IN_BATCHES, MOST_FIRST_ROWS};
use crate::server::stopwatch::{self, Stopwatch};
use crate::store::invalidation;
use crate::store::running::{self, Running};
use crate::{server, settings, store};

/// The query id of the last planning, if that was slow, and the bits of its time. A static is
/// cheaper to reach than a thread-local.
static SLOW_PLANNING: (AtomicI64, AtomicU64) = (AtomicI64::new(0), AtomicU64::new(0));

/// Every statement calls this unguarded, so it must neither panic nor raise an error.
#[inline]
pub fn note_planning(statement: StatementId, stopwatch: &Stopwatch) {
    let is_slow = stopwatch.wall_ms() >= settings::replay::sample_min_ms();
    SLOW_PLANNING
        .0
        .store(if is_slow { statement.queryid } else { 0 }, Relaxed);
    if is_slow {
        SLOW_PLANNING
            .1
            .store(stopwatch.work(0, 0.0).ms.to_bits(), Relaxed);
    }
}

/// Only the run that follows a planning pays for it.
#[inline]
fn take_planning_ms(statement: StatementId) -> f64 {
    if SLOW_PLANNING.0.load(Relaxed) != statement.queryid {
        return 0.0;
    }
    SLOW_PLANNING.0.store(0, Relaxed);
    f64::from_bits(SLOW_PLANNING.1.load(Relaxed))
}

/// Whether this is a fetch from a statement that reads a table for a client or a function.
/// Every statement calls this unguarded, so it must neither panic nor raise an error.
///
/// # Safety
/// `query` is the argument of `ExecutorRun`.
pub unsafe fn is_timed(query: &QueryDesc) -> bool {
    // SAFETY: the caller's promise.
    let (plan, receiver, carried) = unsafe {
        (
            &*query.plannedstmt,
            (*query.dest).mydest,
            identity::carried(query.plannedstmt),
        )
    };
    // With instruments, these are EXPLAIN ANALYZE.
    let is_for_rows = match receiver {
        CommandDest::DestIntoRel | CommandDest::DestTransientRel => {
            carried.is_in_a_command && query.instrument_options == 0
        }
        CommandDest::DestNone => query.instrument_options == 0,
        _ => true,
    };
    is_for_rows
        && carried.queryid != 0
        && !plan.relationOids.is_null()
        && !query.sourceText.is_null()
}

/// # Safety
/// `query` [is timed](is_timed), and `run` is as for [`errors::catching`].
pub unsafe fn time(
    query: *mut QueryDesc,
    count: u64,
    run: impl FnOnce() + Copy,
) -> Result<(), Raised> {
    // SAFETY: the caller's promise.
    unsafe {
        let is_the_first = !(*query).already_executed;
        if !is_the_first && let Some(fetches) = Fetches::of(&*query) {
            return fetch(fetches, query, count, run);
        }
        let Some(statement) = identity::of_plan((*query).plannedstmt) else {
            return errors::catching(run);
        };
        let planning_ms = take_planning_ms(statement);
        if store::is_timed(statement) || PlanTag::of((*query).plannedstmt).is_some() {
            return match begin_known(statement, &*query, count, planning_ms)? {
                Some(fetches) => fetch(fetches, query, count, run),
                None => errors::catching(run),
            };
        }
        let stopwatch = Stopwatch::rough();
        let ran = errors::catching(run);
        let has_more = ran.is_ok() && has_more(&*query, count, is_the_first);
        if has_more
            || planning_ms + stopwatch.wall_ms() >= settings::replay::sample_min_ms()
            || store::admits_all()
        {
            let end = end_of(&ran, &*query).filter(|_| !has_more);
            note_unknown(
                statement,
                &*query,
                (stopwatch, planning_ms, is_the_first),
                (has_more, end),
            );
        } else {
            coverage::note_a_quick_run(stopwatch.began.wall_ms);
        }
        ran
    }
}

/// # Safety
/// As for [`time`]. An error may be in flight.
#[cold]
unsafe fn note_unknown(
    statement: StatementId,
    query: &QueryDesc,
    (stopwatch, planning_ms, is_the_first): (Stopwatch, f64, bool),
    (has_more, end): (bool, Option<End>),
) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let plan = Plan::new(query.plannedstmt);
        let work = stopwatch.work(plan.workers(), 0.0);
        let run = new_run(query, plan.fingerprint_without_catalog())?;
        let fetches = &mut *Fetches::begin(query, statement, run);
        fetches.add(work, Default::default());
        (fetches.run.is_the_rest, fetches.run.planning_ms) = (!is_the_first, planning_ms);
        if !has_more {
            stopwatch::forget_baseline();
            end.map(|end| fetches.count(end));
            (fetches.is_done, fetches.is_replaced) = (true, true);
        }
    }
    Some(())
}

/// # Safety
/// As for [`time`].
#[cold]
unsafe fn begin_known(
    statement: StatementId,
    query: &QueryDesc,
    count: u64,
    planning_ms: f64,
) -> Result<Option<*mut Fetches>, Raised> {
    // SAFETY: the caller's promise, and no error is in flight.
    unsafe {
        let (plan, tag) = (Plan::new(query.plannedstmt), PlanTag::of(query.plannedstmt));
        let stock = tag.map_or_else(|| plan.fingerprint(), |tag| tag.stock);
        let Some(mut run) = new_run(query, stock) else {
            tag.inspect(|_| invalidation::replan_here(statement));
            return Ok(None);
        };
        (run.shape, run.is_the_rest) = (tag.and_then(|tag| tag.shape), query.already_executed);
        run.ms = tag
            .filter(|_| !run.is_the_rest)
            .map_or(0.0, |tag| tag.planning_ms.into());
        (run.cpu_ms, run.planning_ms) = (run.ms, (planning_ms - run.ms).max(0.0));
        let (is_outdated, limit_ms, is_early) = store::read(|table| {
            let winner = table.winner(statement, &stock, run.consent);
            (
                tag.is_some_and(|tag| guard::planning::is_outdated(&plan, &tag, winner)),
                run.shape.and_then(|_| table.limit_ms(statement, &run)),
                table.is_sampled_before_the_run(statement, run.least_ms),
            )
        })
        .unwrap_or_default();
        if is_outdated {
            invalidation::replan_here(statement);
        }
        // Nothing can be read from a cancelled statement, so one that times out is sampled first.
        let early = is_early
            .then(|| take(statement, query, rows_wanted(count, !run.is_the_rest)))
            .transpose()?;
        let fetches = Fetches::begin(query, statement, run);
        if early.is_some() {
            (*fetches).measured.unseen = executor::unseen(query);
        }
        ((*fetches).early, (*fetches).limit_ms, (*fetches).workers) =
            (early, limit_ms, plan.workers());
        Ok(Some(fetches))
    }
}

/// # Safety
/// As for [`time`], and `fetches` are those of `query`.
#[cold]
unsafe fn fetch(
    fetches: *mut Fetches,
    query: *mut QueryDesc,
    count: u64,
    run: impl FnOnce() + Copy,
) -> Result<(), Raised> {
    // SAFETY: the caller's promise. No reference into `fetches` is held during the run, which a
    // termination never returns from. The stand-in receiver is taken off again before it dies.
    unsafe {
        if (*fetches).is_done {
            return errors::catching(run);
        }
        let (is_the_first, workers) = (!(*query).already_executed, (*fetches).workers);
        let (receiver, lock_waits) = ((*query).dest, server::lock_waits());
        let mut timed = Timed::around(receiver);
        if let Some(timed) = &mut timed {
            (*query).dest = std::ptr::from_mut(timed).cast();
        }
        // A loop may fetch one row at a time, which a system call would slow.
        let stopwatch = match (is_the_first, workers) {
            (false, _) => Stopwatch::rough(),
            (true, 0) => Stopwatch::with_exact_cpu(),
            (true, _) => Stopwatch::exact(),
        };
        (*fetches).fetching = Some(stopwatch);
        let outer = (*fetches).limit_ms.map(|limit_ms| {
            running::show(Some(Running {
                statement: (*fetches).statement,
                run: (*fetches).run,
                limit_ms,
                began: stopwatch.began,
            }))
        });
        let ran = errors::catching(run);
        (*query).dest = receiver;
        let is_the_receiver_s =
            |end: &End| *end == End::Failed && timed.as_ref().is_some_and(|it| it.is_sending);
        let end = end_of(&ran, &*query)
            .filter(|end| !is_the_receiver_s(end) && server::lock_waits() == lock_waits);
        let work = stopwatch.work(workers, timed.map_or(0.0, |it| it.sending_ms));
        outer.map(running::show);

        let fetches = &mut *fetches;
        fetches.fetching = None;
        fetches.add(work, stopwatch.reads(work, workers));
        if is_the_first {
            // The server times JIT by the wall clock, which also counts the waits for a core.
            let running = work.cpu_ms / work.wall_ms.max(f64::EPSILON);
            fetches.measured.jit_ms = executor::jit_ms(&*query) * running;
        }
        let Some(end) = end else {
            fetches.is_done = true;
            return ran;
        };
        let is_overdue = fetches
            .limit_ms
            .take_if(|ms| fetches.run.ms > *ms)
            .is_some();
        if end == End::Finished && has_more(&*query, count, is_the_first) {
            if is_overdue {
                store::write(|table| table.stop_for(fetches.statement, &fetches.run));
            }
            return ran;
        }
        finish(fetches, &*query, rows_wanted(count, is_the_first), end)?;
        fetches.is_replaced = is_the_first;
        ran
    }
}

/// # Safety
/// As for [`fetch`]. An error is in flight unless the run has finished.
unsafe fn finish(
    fetches: &mut Fetches,
    query: &QueryDesc,
    rows: u64,
    end: End,
) -> Result<(), Raised> {
    let Some(counted) = fetches.count(end) else {
        return Ok(());
    };
    // SAFETY: the caller's promise.
    unsafe {
        fetches.measured.unseen = executor::unseen(query);
        fetches.measured.planning_ms = fetches.run.planning_ms;
        let captured = match fetches.early.take() {
            Some(early) => early,
            _ if end == End::Finished => take(fetches.statement, query, rows)?,
            _ => Captured::Nothing,
        };
        let source = || own_source(query).into();
        captured.keep(fetches.statement, &counted, fetches.measured, source);
    }
    Ok(())
}

/// # Safety
/// As for [`capture`].
unsafe fn take(statement: StatementId, query: &QueryDesc, rows: u64) -> Result<Captured, Raised> {
    match server::is_in_parallel_mode() {
        true => Ok(Captured::Nothing),
        // SAFETY: the caller's promise.
        false => unsafe { capture(statement, query, rows) },
    }
}

/// Whether the run goes on with another fetch. A first fetch of a row or two is a run of its own,
/// as most callers want no more.
unsafe fn has_more(query: &QueryDesc, count: u64, is_the_first: bool) -> bool {
    // SAFETY: the executor has been started.
    let is_full = count > 0 && unsafe { (*query.estate).es_processed } == count;
    is_full && !(is_the_first && count <= MOST_FIRST_ROWS)
}

fn rows_wanted(count: u64, is_the_first: bool) -> u64 {
    match is_the_first && count <= MOST_FIRST_ROWS {
        true => count,
        false => ALL_IN_BATCHES,
    }
}

/// Returns `None` for a run whose time says nothing about its plan.
unsafe fn end_of(ran: &Result<(), Raised>, query: &QueryDesc) -> Option<End> {
    match ran.as_ref().map_err(Raised::cause) {
        Ok(()) => Some(End::Finished),
        Err(Cause::Cancel) => Some(End::Cancelled),
        Err(Cause::Conflict) => None,
        // SAFETY: the plan of a running statement.
        Err(Cause::Refusal) if executor::writes(unsafe { &*query.plannedstmt }) => None,
        Err(Cause::Refusal | Cause::Other) => Some(End::Failed),
    }
}

unsafe fn new_run(query: &QueryDesc, stock: PlanFingerprint) -> Option<Run> {
    // SAFETY: the plan of a running statement.
    let queryid = unsafe { identity::carried(query.plannedstmt) }.queryid;
    let consent = settings::consent().filter(|_| settings::is_guarded_at(stock.cost))?;
    Some(Run::new(
        queryid,
        stock,
        consent,
        settings::replay::sample_min_ms(),
    ))
}

/// The statement's part of the source text, which may hold others besides it.
unsafe fn own_source(query: &QueryDesc) -> &[u8] {
    // SAFETY: a timed statement has a plan and a source text.
    let (plan, source) = unsafe { (&*query.plannedstmt, CStr::from_ptr(query.sourceText)) };
    server::part_of(source, plan.stmt_location, plan.stmt_len)
}
