//! The entry point of the planner hook.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use pgrx::pg_sys::{self, ParamListInfo, PlannedStmt, Query};

use super::rule::{self, Triage};
use super::{timing, utility};
use crate::planner::{Plan, Planner, Request, identity};
use crate::server::stopwatch::Stopwatch;
use crate::server::{errors, plan_cache, session, stack};
use crate::settings::{self, Mode};
use crate::{explain, paths, worker};

// This is declared here because pgrx's declaration would catch its errors.
unsafe extern "C-unwind" {
    fn standard_planner(
        query: *mut Query,
        text: *const c_char,
        options: c_int,
        values: ParamListInfo,
    ) -> *mut PlannedStmt;
}

static PREVIOUS: OnceLock<Planner> = OnceLock::new();

pub fn install() {
    // SAFETY: a plain global, and a server process has one thread.
    unsafe {
        PREVIOUS.get_or_init(|| pg_sys::planner_hook.unwrap_or(standard_planner));
        pg_sys::planner_hook = Some(plan);
    }
}

unsafe extern "C-unwind" fn plan(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    values: ParamListInfo,
) -> *mut PlannedStmt {
    let planner = PREVIOUS.get().copied().unwrap_or(standard_planner);
    let is_needed =
        settings::mode() != Mode::Off || explain::is_under_way() || worker::is_planning();
    // SAFETY: these are the server's arguments. Both are tail calls.
    unsafe {
        match is_needed && !stack::is_deep() || paths::is_pricing() || session::is_work_mem_raised()
        {
            true => take_part(query, text, options, values, planner),
            false => planner(query, text, options, values),
        }
    }
}

#[inline(never)]
unsafe fn take_part(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    values: ParamListInfo,
    planner: Planner,
) -> *mut PlannedStmt {
    // SAFETY: these are the server's arguments, and this frame has no destructor to jump over.
    unsafe {
        plan_cache::find();
        let mut request = Request::new(planner, query, text, options, values);
        if utility::is_under_way() {
            request = errors::hook(|| utility::identify(request, text, (*query).stmt_location));
        }
        let guarded = (request.statement_id()).filter(|_| settings::consent().is_some());
        let guarded = guarded.map(|statement| (statement, Stopwatch::rough()));
        let triage = Triage::of(&request);
        // This is the fast path for cheap statements. An error here leaves nothing to undo.
        let plan = if triage.is_surely_stock
            && !paths::is_pricing()
            && !explain::is_under_way()
            && !worker::is_planning()
            && !session::is_work_mem_raised()
        {
            let stock = Plan::new(planner(query, text, options, values));
            triage.note(&stock);
            stock.into_raw()
        } else {
            slow_path(&request, triage)
        };
        if let Some((statement, stopwatch)) = guarded {
            identity::attach(&request, statement, plan);
            timing::note_planning(statement, &stopwatch);
        }
        plan
    }
}

/// # Safety
/// As for [`errors::hook`].
#[cold]
#[inline(never)]
unsafe fn slow_path(request: &Request, triage: Triage) -> *mut PlannedStmt {
    // SAFETY: the caller's promise.
    unsafe {
        errors::hook(|| {
            let _suspended = paths::suspend_pricing();
            let plan = (worker::intercept(request).or_else(|| explain::intercept(request)))
                .unwrap_or_else(|| session::with_own_work_mem(|| rule::choose(request, triage)))?;
            Ok(plan.into_raw())
        })
    }
}
