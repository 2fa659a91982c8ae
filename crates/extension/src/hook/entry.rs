//! Where the server calls in.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use cvmtune_model::guard::StatementId;
use pgrx::pg_sys::{self, ParamListInfo, PlannedStmt, Query};

use super::rule::{self, Triage};
use crate::planner::{Plan, Planner, Request};
use crate::server::errors;
use crate::{explain, guard, paths, settings};

// pgrx's own declaration would catch what it raises.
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
    // SAFETY: these are the server's arguments, and this frame has no destructor to jump over.
    unsafe {
        let request = Request::new(planner, query, text, options, values);
        let triage = Triage::of(&request);
        // The cheap statement's way. With nothing to undo, an error may jump straight past.
        if triage.is_surely_stock && !paths::is_pricing() && !explain::is_under_way() {
            let stock = Plan::new(planner(query, text, options, values));
            triage.note(&stock);
            return match triage.guarded {
                Some(statement) if stock.cost() >= settings::above_cost() => {
                    labelled(stock.into_raw(), statement)
                }
                _ => stock.into_raw(),
            };
        }
        with_care(&request, triage)
    }
}

/// # Safety
/// As for [`errors::hook`].
#[cold]
#[inline(never)]
unsafe fn with_care(request: &Request, triage: Triage) -> *mut PlannedStmt {
    // SAFETY: the caller's promise.
    unsafe {
        errors::hook(|| {
            let _aside = paths::set_aside();
            let plan =
                explain::intercept(request).unwrap_or_else(|| rule::choose(request, triage))?;
            Ok(plan.into_raw())
        })
    }
}

/// # Safety
/// As for [`errors::hook`], and `stock` is what the planner returned.
#[cold]
#[inline(never)]
unsafe fn labelled(stock: *mut PlannedStmt, statement: StatementId) -> *mut PlannedStmt {
    // SAFETY: the caller's promise.
    unsafe {
        errors::hook(|| {
            Ok(guard::planning::label_if_costly(Plan::new(stock), statement).into_raw())
        })
    }
}
