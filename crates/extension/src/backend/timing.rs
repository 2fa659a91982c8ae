//! Times a client's run, and counts it in the table. A run that is far too slow suspends its winner there.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::time::{Duration, Instant};

use cvmtune_model::statement::{CountedRun, End, Measured, Note, Run, StatementId};
use pgrx::pg_sys::{CommandDest, QueryDesc};
use rustix::time::ClockId;

use super::capture::{Captured, capture, shown};
use super::receiver::{Timed, now};
use crate::guard::{self, PlanTag};
use crate::planner::{Plan, identity};
use crate::server::errors::{self, Cause, Raised};
use crate::server::executor::{self, MOST_FIRST_ROWS};
use crate::{server, settings, store};

/// Whether this is the first fetch from a statement that reads a table for a client or a function.
/// Every statement calls this unguarded, so it must neither panic nor raise an error.
///
/// # Safety
/// `query` is the argument of `ExecutorRun`.
pub unsafe fn is_timed(query: &QueryDesc) -> bool {
    // SAFETY: the caller's promise.
    let (plan, receiver) = unsafe { (&*query.plannedstmt, (*query.dest).mydest) };
    let is_for_rows = match receiver {
        CommandDest::DestIntoRel | CommandDest::DestTransientRel => false,
        // With instruments, this is EXPLAIN ANALYZE.
        CommandDest::DestNone => query.instrument_options == 0,
        _ => true,
    };
    is_for_rows
        && plan.queryId != 0
        && !plan.relationOids.is_null()
        && !query.already_executed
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
        let Some(statement) = identity::of_plan((*query).plannedstmt) else {
            return errors::catching(run);
        };
        if store::is_timed(statement) || PlanTag::of((*query).plannedstmt).is_some() {
            return time_known(statement, query, count, run);
        }
        let started = Instant::now();
        let ran = errors::catching(run);
        let ms = store::ms(started.elapsed());
        if ms >= settings::replay::sample_min_ms()
            && let Some(end) = end_of(&*query, count, &ran)
        {
            note(statement, &*query, ms, end);
        }
        ran
    }
}

/// # Safety
/// As for [`time`].
#[cold]
unsafe fn time_known(
    statement: StatementId,
    query: *mut QueryDesc,
    count: u64,
    run: impl FnOnce() + Copy,
) -> Result<(), Raised> {
    let least_ms = settings::replay::sample_min_ms();
    // SAFETY: the caller's promise. A sample is taken only while no error is in flight, and the
    // stand-in receiver is taken off again before it dies.
    unsafe {
        let take = move || match server::is_in_parallel_mode() {
            true => Ok(Captured::Nothing),
            false => capture(statement, &*query, count),
        };
        if let Some(tag) = PlanTag::of((*query).plannedstmt) {
            guard::planning::replan_if_outdated(statement, &tag);
        }
        // Nothing can be read from a cancelled statement, so one that times out is sampled first.
        let is_early = store::read(|table| table.is_sampled_before_the_run(statement, least_ms));
        let early = (is_early == Some(true)).then(take).transpose()?;

        let (receiver, lock_waits) = ((*query).dest, server::lock_waits());
        let mut timed = Timed::around(receiver);
        if let Some(timed) = &mut timed {
            (*query).dest = std::ptr::from_mut(timed).cast();
        }
        let cpu_began = (!(*(*query).estate).es_jit.is_null()).then(|| now(ClockId::ThreadCPUTime));
        let started = Instant::now();
        let ran = errors::catching(run);
        (*query).dest = receiver;
        // The server times JIT by the wall clock, which also counts the waits for a core.
        let jit_ms = cpu_began.map_or(0.0, |began| {
            let cpu = now(ClockId::ThreadCPUTime).saturating_sub(began);
            executor::jit_ms(&*query) * cpu.div_duration_f64(started.elapsed()).min(1.0)
        });
        let stalled = timed.map_or(Duration::ZERO, |timed| timed.stalled());
        let ms = store::ms(started.elapsed().saturating_sub(stalled));
        let has_waited = server::lock_waits() != lock_waits;
        let Some(counted) = end_of(&*query, count, &ran)
            .filter(|_| !has_waited)
            .and_then(|end| note(statement, &*query, ms, end))
        else {
            return ran;
        };
        let measured = Measured {
            jit_ms,
            unseen: executor::unseen(&*query),
        };
        let captured = match early {
            None if ran.is_ok() => take()?,
            early => early.unwrap_or(Captured::Nothing),
        };
        match captured {
            Captured::Nothing => None,
            Captured::Sample(call, bytes, text) => store::write(|table| {
                table.keep(statement, &counted, (call, measured), &bytes)?;
                table.set_note(statement, Note::Query, &text)
            }),
            Captured::Obstacle(obstacle) => {
                let text = shown(own_source(&*query));
                store::write(|table| {
                    table.obstruct(statement, obstacle);
                    table.set_note(statement, Note::Query, &text)
                })
            }
        };
        ran
    }
}

/// Returns `None` for a run whose time says nothing about its plan.
unsafe fn end_of(query: &QueryDesc, count: u64, ran: &Result<(), Raised>) -> Option<End> {
    // SAFETY: the executor has been started.
    let is_whole = || count <= MOST_FIRST_ROWS || unsafe { (*query.estate).es_processed } < count;
    match ran.as_ref().map_err(Raised::cause) {
        Ok(()) => is_whole().then_some(End::Finished),
        Err(Cause::Cancel) => Some(End::Cancelled),
        Err(Cause::Conflict) => None,
        Err(Cause::Other) => Some(End::Failed),
    }
}

/// Returns the run if a sample of it is wanted. It reads no catalog, as an error may be in flight.
unsafe fn note(statement: StatementId, query: &QueryDesc, ms: f64, end: End) -> Option<CountedRun> {
    // SAFETY: the plan of a running statement.
    let tag = unsafe { PlanTag::of(query.plannedstmt) }
        // SAFETY: as above.
        .unwrap_or_else(|| PlanTag::plain(unsafe { Plan::new(query.plannedstmt) }.fingerprint()));
    let run = Run {
        // SAFETY: as above.
        queryid: server::signed(unsafe { (*query.plannedstmt).queryId }),
        stock: tag.stock,
        shape: tag.shape,
        ms,
        end,
        consent: settings::consent().filter(|_| settings::is_guarded_at(tag.stock.cost))?,
        least_ms: settings::replay::sample_min_ms(),
    };
    (store::read(|table| table.count_run(statement, &run))?)
        .or_else(|| store::write(|table| table.note_run(statement, &run))?)
        .filter(|counted| counted.wants_a_sample)
}

/// The statement's part of the source text, which may hold others besides it.
unsafe fn own_source(query: &QueryDesc) -> &[u8] {
    // SAFETY: a timed statement has a plan and a source text.
    let (plan, source) = unsafe { (&*query.plannedstmt, CStr::from_ptr(query.sourceText)) };
    server::part_of(source, plan.stmt_location, plan.stmt_len)
}
