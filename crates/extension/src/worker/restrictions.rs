//! Keeps a replay from acting on anything, and from running what its client never ran.
//!
//! A read-only transaction does not stop a volatile function or a remote server from acting, and
//! a look at the statement does not see what its functions do. So each is stopped as it is
//! reached, however deep that is.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use cvmtune_model::statement::{Obstacle, Unseen};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{
    self, ErrorData, NodeTag, ObjectAccessType, Oid, ParamListInfo, PlannedStmt, PlannerInfo,
    Query, QueryDesc, RelOptInfo,
};
use pgrx::{PgSqlErrorCode, ereport, pg_guard};

use super::definitions::Since;
use super::{memory, priority};
use crate::planner::identity::{self, Objects};
use crate::planner::tree;
use crate::server::errors;
use crate::shared;

struct Previous {
    access: pg_sys::object_access_hook_type,
    relation: pg_sys::get_relation_info_hook_type,
    function: pg_sys::needs_fmgr_hook_type,
    planner: pg_sys::planner_hook_type,
    start: pg_sys::ExecutorStart_hook_type,
    log: pg_sys::emit_log_hook_type,
}

static PREVIOUS: OnceLock<Previous> = OnceLock::new();

thread_local! {
    static MET: Cell<Option<Obstacle>> = const { Cell::new(None) };
    static IS_OUR_CALL: Cell<bool> = const { Cell::new(false) };
    /// The objects that were found unchanged in this step.
    static UNCHANGED: RefCell<Objects> = RefCell::default();
}

/// Restricts this process for the rest of its life.
pub(super) fn restrict() {
    // SAFETY: plain globals, and a server process has one thread.
    PREVIOUS.get_or_init(|| unsafe {
        Previous {
            access: (&raw mut pg_sys::object_access_hook).replace(Some(object_accessed)),
            relation: (&raw mut pg_sys::get_relation_info_hook).replace(Some(relation_planned)),
            function: (&raw mut pg_sys::needs_fmgr_hook).replace(Some(function_looked_up)),
            planner: (&raw mut pg_sys::planner_hook).replace(Some(query_planned)),
            start: (&raw mut pg_sys::ExecutorStart_hook).replace(Some(plan_started)),
            log: (&raw mut pg_sys::emit_log_hook).replace(Some(message_logged)),
        }
    });
}

/// Restricts a parallel worker whose leader is a replay. It neither panics nor raises an error.
#[cold]
#[inline(never)]
pub fn restrict_if_helping() {
    // SAFETY: a parallel worker's leader outlives it.
    let leader_pid = unsafe { (*pg_sys::MyProc).lockGroupLeader.as_ref() }.map(|leader| leader.pid);
    if let Some(pace) = shared::get().map(|it| &it.pace)
        && leader_pid == Some(pace.worker_pid.load(Relaxed))
        && PREVIOUS.get().is_none()
    {
        restrict();
        priority::lower_process();
        memory::restrict(pace.memory_limit_bytes.load(Relaxed));
    }
}

pub(super) fn begin_step(unseen: Unseen) {
    UNCHANGED.take();
    IS_OUR_CALL.set(false);
    shared::get().inspect(|it| it.pace.set_unseen(unseen));
}

/// Runs one of our own queries, which reaches nothing of the statement's, and may call HypoPG.
pub(super) fn lifted<T>(query: impl FnOnce() -> T) -> T {
    IS_OUR_CALL.set(true);
    let result = query();
    IS_OUR_CALL.set(false);
    result
}

/// The obstacle that this replay has met, even if a function has caught the error.
pub(super) fn obstacle() -> Option<Obstacle> {
    let pace = &shared::get()?.pace;
    (MET.get())
        .or(pace
            .has_met_volatile
            .load(Relaxed)
            .then_some(Obstacle::Volatile))
        .or(pace
            .has_met_redefinition
            .load(Relaxed)
            .then_some(Obstacle::Redefined))
}

/// Call it before the replays of another statement.
pub(super) fn forget_obstacle() {
    MET.take();
    if let Some(shared) = shared::get() {
        shared.pace.has_met_volatile.store(false, Relaxed);
        shared.pace.has_met_redefinition.store(false, Relaxed);
    }
}

pub(super) fn stop_at(obstacle: Obstacle) -> ! {
    MET.set(Some(obstacle));
    // A parallel worker tells its leader in this way.
    match (obstacle, shared::get()) {
        (Obstacle::Volatile, Some(it)) => it.pace.has_met_volatile.store(true, Relaxed),
        (Obstacle::Redefined, Some(it)) => it.pace.has_met_redefinition.store(true, Relaxed),
        _ => {}
    }
    // PL/pgSQL's `WHEN OTHERS` does not catch this code.
    ereport!(
        ERROR,
        PgSqlErrorCode::ERRCODE_QUERY_CANCELED,
        obstacle.describe()
    );
}

pub(super) fn stop_if_redefined(catalog: Oid, object: Oid) {
    let since = Since(shared::get().map(|it| it.pace.unseen()).unwrap_or_default());
    // Outside a step, only the server's own code runs.
    let is_new = since.0.from != 0
        && !IS_OUR_CALL.get()
        && UNCHANGED.with_borrow_mut(|it| it.insert((catalog.into(), object.into())));
    if is_new && since.has_changed(catalog, object) {
        stop_at(Obstacle::Redefined);
    }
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
            && !IS_OUR_CALL.get()
            && pg_sys::func_volatile(object) as u8 == pg_sys::PROVOLATILE_VOLATILE
        {
            stop_at(Obstacle::Volatile);
        }
        if let Some(previous) = PREVIOUS.get().and_then(|it| it.access) {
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
        stop_if_redefined(pg_sys::RelationRelationId, relation);
        if let Some(previous) = PREVIOUS.get().and_then(|it| it.relation) {
            pg_guard_ffi_boundary(|| previous(planner, relation, is_parent, info));
        }
    }
}

/// The server calls this before it calls or inlines any function that is not built in.
#[pg_guard]
unsafe extern "C-unwind" fn function_looked_up(function: Oid) -> bool {
    stop_if_redefined(pg_sys::ProcedureRelationId, function);
    let previous = PREVIOUS.get().and_then(|it| it.function);
    // SAFETY: as above.
    previous.is_some_and(|previous| unsafe { pg_guard_ffi_boundary(|| previous(function)) })
}

/// The statements inside functions come here too, with their views expanded.
unsafe extern "C-unwind" fn query_planned(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    values: ParamListInfo,
) -> *mut PlannedStmt {
    // SAFETY: the server's arguments, and this frame has no destructor to jump over. Our own hook
    // was there before.
    unsafe {
        errors::hook(|| {
            for (catalog, object) in identity::objects(query) {
                stop_if_redefined(catalog.into(), object.into());
            }
            Ok(())
        });
        let previous = PREVIOUS.get().and_then(|it| it.planner);
        previous.map_or(std::ptr::null_mut(), |previous| {
            previous(query, text, options, values)
        })
    }
}

unsafe extern "C-unwind" fn plan_started(query: *mut QueryDesc, flags: c_int) {
    // SAFETY: as above. Each node's tag names its struct.
    unsafe {
        let plan = (*query).plannedstmt;
        // Compiling cannot be cancelled, and would hold the tables' locks for as long as it takes.
        (*plan).jitFlags = pg_sys::PGJIT_NONE as c_int;
        errors::hook(|| {
            let is_distributed = |node: *mut pg_sys::Plan| {
                (*node).type_ == NodeTag::T_CustomScan && {
                    let methods = (*node.cast::<pg_sys::CustomScan>()).methods;
                    CStr::from_ptr((*methods).CustomName)
                        .to_bytes()
                        .starts_with(b"Citus")
                }
            };
            match tree::nodes(plan).any(is_distributed) {
                true => stop_at(Obstacle::Distributed),
                false => Ok(()),
            }
        });
        if let Some(previous) = PREVIOUS.get().and_then(|it| it.start) {
            previous(query, flags);
        }
    }
}

/// An error's message may hold a value, and a parallel worker logs its errors itself. Every other
/// message is logged as a client's would be, as it may be an audit's.
unsafe extern "C-unwind" fn message_logged(message: *mut ErrorData) {
    // SAFETY: the server's argument, whose one field a hook may change.
    unsafe {
        let is_an_error = [pg_sys::PGERROR, pg_sys::FATAL].contains(&((*message).elevel as u32));
        if is_an_error && pg_sys::ParallelWorkerNumber >= 0 {
            (*message).output_to_server = false;
        } else if let Some(previous) = PREVIOUS.get().and_then(|it| it.log) {
            previous(message);
        }
    }
}
