//! Keeps a replay from acting on anything.
//!
//! A read-only transaction does not stop a volatile function or a foreign server from acting, and
//! a look at the statement does not see what its functions do. So both are stopped as they are
//! reached, however deep that is.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use cvmtune_model::replay::Obstacle;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ObjectAccessType, Oid, PlannerInfo, RelOptInfo};
use pgrx::{PgSqlErrorCode, ereport, pg_guard};

use super::priority;
use crate::shared;

static PREVIOUS_ACCESS: OnceLock<pg_sys::object_access_hook_type> = OnceLock::new();
static PREVIOUS_RELATION: OnceLock<pg_sys::get_relation_info_hook_type> = OnceLock::new();

thread_local!(static MET: Cell<Option<Obstacle>> = const { Cell::new(None) });

/// Fences this process in for the rest of its life.
pub(super) fn fence_in() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        if PREVIOUS_ACCESS.set(pg_sys::object_access_hook).is_ok() {
            PREVIOUS_RELATION.get_or_init(|| pg_sys::get_relation_info_hook);
            pg_sys::object_access_hook = Some(object_accessed);
            pg_sys::get_relation_info_hook = Some(relation_planned);
        }
    }
}

/// Fences in a parallel worker whose leader is a replay. It neither panics nor raises an error.
pub fn fence_in_if_helping() {
    // SAFETY: a parallel worker's leader outlives it.
    let leader_pid = unsafe { (*pg_sys::MyProc).lockGroupLeader.as_ref() }.map(|leader| leader.pid);
    if leader_pid.is_some()
        && leader_pid == shared::get().map(|it| it.pace.worker_pid.load(Relaxed))
    {
        fence_in();
        priority::lower_process();
    }
}

/// The obstacle that this replay has met, even if a function has caught the error.
pub(super) fn obstacle() -> Option<Obstacle> {
    let has_met_volatile = shared::get()?.pace.has_met_volatile.load(Relaxed);
    MET.get().or(has_met_volatile.then_some(Obstacle::Volatile))
}

pub(super) fn stop_at(obstacle: Obstacle) -> ! {
    MET.set(Some(obstacle));
    // PL/pgSQL's `WHEN OTHERS` does not catch this code.
    ereport!(
        ERROR,
        PgSqlErrorCode::ERRCODE_QUERY_CANCELED,
        obstacle.describe()
    );
}

#[pg_guard]
unsafe extern "C-unwind" fn object_accessed(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // SAFETY: the server's arguments. The boundary keeps errors from jumping over Rust frames.
    unsafe {
        if access == ObjectAccessType::OAT_FUNCTION_EXECUTE
            && pg_sys::func_volatile(object) as u8 == pg_sys::PROVOLATILE_VOLATILE
        {
            shared::get().inspect(|it| it.pace.has_met_volatile.store(true, Relaxed));
            stop_at(Obstacle::Volatile);
        }
        if let Some(&Some(previous)) = PREVIOUS_ACCESS.get() {
            pg_guard_ffi_boundary(|| previous(access, class, object, part, argument));
        }
    }
}

/// The planner calls this for partitions too, and before it asks a foreign server for an estimate.
#[pg_guard]
unsafe extern "C-unwind" fn relation_planned(
    planner: *mut PlannerInfo,
    relation: Oid,
    is_parent: bool,
    info: *mut RelOptInfo,
) {
    // SAFETY: as above.
    unsafe {
        if pg_sys::get_rel_relkind(relation) as u8 == pg_sys::RELKIND_FOREIGN_TABLE {
            stop_at(Obstacle::ForeignTable);
        }
        if let Some(&Some(previous)) = PREVIOUS_RELATION.get() {
            pg_guard_ffi_boundary(|| previous(planner, relation, is_parent, info));
        }
    }
}
