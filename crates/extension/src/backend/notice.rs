//! Tells whoever runs `EXPLAIN` that the plan is not PostgreSQL's own.
//!
//! It is a notice, so that the plan itself stays as the tools that parse it expect.

#![allow(unsafe_code)]

use pgrx::pg_sys::{self, QueryDesc};

use crate::guard::PlanTag;
use crate::planner::Plan;
use crate::server::errors;

const CALIBRATED: i32 = i32::from_be_bytes(*b"cvmk");

/// Marks a plan that `cvmtune.mode = always` has changed. A winner has its tag instead.
pub fn mark_as_calibrated(plan: &mut Plan) {
    plan.carry(CALIBRATED, [1]);
}

/// Every statement calls this unguarded, so it must not panic or raise.
///
/// # Safety
/// These are the arguments of `ExecutorStart`.
pub unsafe fn is_explained(query: *mut QueryDesc, flags: std::ffi::c_int) -> bool {
    // SAFETY: the caller's promise, and the active portal is null or alive.
    unsafe {
        (flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as std::ffi::c_int != 0
            || (*query).instrument_options != 0)
            && (pg_sys::ActivePortal.as_ref())
                .is_some_and(|it| it.commandTag == pg_sys::CommandTag::CMDTAG_EXPLAIN)
    }
}

/// # Safety
/// `query` is the hook's argument, and the rest is as for [`errors::hook`].
#[cold]
#[inline(never)]
pub unsafe fn tell(query: *mut QueryDesc) {
    // SAFETY: the caller's promise.
    unsafe {
        let plan = (*query).plannedstmt;
        let why = if PlanTag::of(plan).is_some_and(|tag| tag.shape.is_some()) {
            "which has proved faster than the stock plan"
        } else if Plan::carried::<1>(plan, CALIBRATED).is_some() {
            "by its prices alone, as cvmtune.mode is always"
        } else {
            return;
        };
        errors::hook(|| {
            pgrx::notice!("cvmtune chose this plan, {why}");
            Ok(())
        });
    }
}
