//! When a verdict changes, logs it and invalidates the plans that sessions have cached.

#![allow(unsafe_code)]

use cvmtune_model::statement::{Change, StatementId};
use pgrx::{log, pg_sys};

use crate::planner::lists;
use crate::server::plan_cache;

/// A change to a verdict is sent as a change to a function that has its statement's hash.
pub const CACHE: i32 = pg_sys::SysCacheIdentifier::PROCOID as i32;

pub fn install() {
    // SAFETY: it only notes the callback, which the postmaster's children inherit.
    unsafe { pg_sys::CacheRegisterSyscacheCallback(CACHE, Some(invalidated), 0.into()) }
}

/// The result is never 0, which would invalidate every function.
pub fn hash(queryid: i64) -> u32 {
    (queryid ^ queryid >> 32) as u32 | 1
}

/// A cached stock plan has no mark of ours, as that would cost every planning something.
extern "C-unwind" fn invalidated(_argument: pg_sys::Datum, _cache: i32, wanted: u32) {
    plan_cache::invalidate(|id| id != 0 && [id, lists::merged_id(id)].map(hash).contains(&wanted));
    plan_cache::reconsider_generic_plans();
}

/// Makes this session plan the statement again before its next run.
pub fn replan_here(statement: StatementId) {
    // SAFETY: the callbacks only mark entries, and are meant to run at any lock acquisition.
    unsafe { pg_sys::CallSyscacheCallbacks(CACHE, hash(statement.queryid)) }
}

pub fn broadcast(changes: &[Change]) {
    for change in changes {
        let statement = change.statement;
        if change.changes_a_plan {
            replan_here(statement);
        }
        let cc = pg_sys::SharedInvalCatcacheMsg {
            id: CACHE as i8,
            dbId: statement.dbid.into(),
            hashValue: hash(statement.queryid),
        };
        // SAFETY: the message needs no transaction, and a spurious one is harmless. Interrupts are
        // held off, as a cancel during logging would lose the remaining invalidations.
        unsafe {
            if change.changes_a_plan {
                let mut message = pg_sys::SharedInvalidationMessage::default();
                message.cc = cc;
                pg_sys::SendSharedInvalidMessages(&message, 1);
            }
            pg_sys::InterruptHoldoffCount += 1;
            // Hide the statement and its context, or their constants would be logged too.
            let text = (&raw mut pg_sys::debug_query_string).replace(std::ptr::null());
            let context = (&raw mut pg_sys::error_context_stack).replace(std::ptr::null_mut());
            log!("cvmtune: {}", describe(change));
            (pg_sys::debug_query_string, pg_sys::error_context_stack) = (text, context);
            pg_sys::InterruptHoldoffCount -= 1;
        }
    }
}

fn describe(change: &Change) -> String {
    let StatementId { dbid, userid, .. } = change.statement;
    format!(
        "query {} (database {dbid}, role {userid}, stock cost {:.0}): {}",
        change.queryid,
        change.event.stock_cost,
        change.event.describe()
    )
}
