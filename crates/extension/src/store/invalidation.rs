//! When a verdict changes, logs it and invalidates the plans that sessions have cached.

#![allow(unsafe_code)]

use cvmtune_model::statement::{Change, StatementId};
use pgrx::{log, pg_sys};

/// The plan cache drops the plans that depend on a function when that function's hash is
/// invalidated. A winner claims to depend on a function with its statement's hash.
pub const CACHE: i32 = pg_sys::SysCacheIdentifier::PROCOID as i32;

/// The plan cache drops every plan when this cache changes, and little else listens to it.
const CACHE_OF_ALL_PLANS: i32 = pg_sys::SysCacheIdentifier::FOREIGNDATAWRAPPEROID as i32;

/// Hashes a statement. The result is never 0, which would invalidate every function.
pub fn hash(statement: StatementId) -> u32 {
    let mixed = statement.queryid as u64 ^ statement.relations;
    (mixed ^ mixed >> 32) as u32 | 1
}

/// Makes this session plan the statement again before its next run.
pub fn replan_here(statement: StatementId) {
    // SAFETY: the callbacks only mark entries, and are meant to run at any lock acquisition.
    unsafe { pg_sys::CallSyscacheCallbacks(CACHE, hash(statement)) }
}

pub fn broadcast(changes: &[Change]) {
    for change in changes {
        let statement = change.statement;
        if change.drops_a_plan {
            replan_here(statement);
        }
        if change.adds_a_plan {
            // SAFETY: it only marks plans, and raises no error.
            unsafe { pg_sys::ResetPlanCache() }
        }
        let cc = pg_sys::SharedInvalCatcacheMsg {
            id: CACHE as i8,
            dbId: statement.dbid.into(),
            hashValue: hash(statement),
        };
        // SAFETY: the message needs no transaction, and a spurious one is harmless. Interrupts are
        // held off, as a cancel during logging would lose the remaining invalidations.
        unsafe {
            if change.drops_a_plan {
                let mut message = pg_sys::SharedInvalidationMessage::default();
                message.cc = cc;
                pg_sys::SendSharedInvalidMessages(&message, 1);
            }
            if change.adds_a_plan {
                let mut message = pg_sys::SharedInvalidationMessage::default();
                message.cc = pg_sys::SharedInvalCatcacheMsg {
                    id: CACHE_OF_ALL_PLANS as i8,
                    ..cc
                };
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
