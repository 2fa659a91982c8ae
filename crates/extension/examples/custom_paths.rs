//! A stand-in for another extension, for the tests. It offers a cheap custom path, which passes
//! its child's rows through, for a table aliased `custom` and for a join with one aliased `joined`.
//! Where `custom_paths.edits_plans` is set, it also puts a Materialize node on each finished plan.
//! `custom_paths.name` gives the path another extension's name.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, *};

pgrx::pg_module_magic!();

static mut PREVIOUS_SCAN_HOOK: set_rel_pathlist_hook_type = None;
static mut PREVIOUS_JOIN_HOOK: set_join_pathlist_hook_type = None;
static mut PREVIOUS_PLANNER: planner_hook_type = None;
// SAFETY: structs of nullable pointers.
static mut METHODS: (CustomPathMethods, CustomScanMethods, CustomExecMethods) =
    unsafe { std::mem::zeroed() };

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        let name = match GetConfigOption(c"custom_paths.name".as_ptr(), true, false) {
            name if name.is_null() => c"PassThrough".as_ptr(),
            name => MemoryContextStrdup(TopMemoryContext, name),
        };
        METHODS = (
            CustomPathMethods {
                CustomName: name,
                PlanCustomPath: Some(make_plan),
                ..Default::default()
            },
            CustomScanMethods {
                CustomName: name,
                CreateCustomScanState: Some(make_state),
            },
            CustomExecMethods {
                CustomName: name,
                BeginCustomScan: Some(begin),
                ExecCustomScan: Some(next),
                EndCustomScan: Some(end),
                ReScanCustomScan: Some(rescan),
                ..Default::default()
            },
        );
        (PREVIOUS_SCAN_HOOK, PREVIOUS_JOIN_HOOK) = (set_rel_pathlist_hook, set_join_pathlist_hook);
        set_rel_pathlist_hook = Some(scan_hook);
        set_join_pathlist_hook = Some(join_hook);
        PREVIOUS_PLANNER = planner_hook;
        planner_hook = Some(plan_and_edit);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn plan_and_edit(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    values: ParamListInfo,
) -> *mut PlannedStmt {
    // SAFETY: the planner's arguments, and the plan that it returns.
    unsafe {
        let plan = match PREVIOUS_PLANNER {
            Some(previous) => ffi::pg_guard_ffi_boundary(|| previous(query, text, options, values)),
            None => standard_planner(query, text, options, values),
        };
        if !GetConfigOption(c"custom_paths.edits_plans".as_ptr(), true, false).is_null() {
            (*plan).planTree = materialize_finished_plan((*plan).planTree);
        }
        plan
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn scan_hook(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: Index,
    entry: *mut RangeTblEntry,
) {
    // SAFETY: the planner's arguments.
    unsafe {
        if is_aliased(root, rel, c"custom") {
            offer(rel, create_seqscan_path(root, rel, null_mut(), 0));
        }
        if let Some(previous) = PREVIOUS_SCAN_HOOK {
            ffi::pg_guard_ffi_boundary(|| previous(root, rel, index, entry));
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn join_hook(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    outer: *mut RelOptInfo,
    inner: *mut RelOptInfo,
    kind: JoinType::Type,
    extra: *mut JoinPathExtraData,
) {
    // SAFETY: the planner's arguments. The child is a copy, as adding a path may free the original.
    unsafe {
        let cheapest = first::<Path>((*rel).pathlist);
        if is_aliased(root, inner, c"joined") && (*cheapest).type_ == NodeTag::T_HashPath {
            let child = palloc(size_of::<HashPath>()).cast::<HashPath>();
            child.copy_from(cheapest.cast(), 1);
            offer(rel, child.cast());
        }
        if let Some(previous) = PREVIOUS_JOIN_HOOK {
            ffi::pg_guard_ffi_boundary(|| previous(root, rel, outer, inner, kind, extra));
        }
    }
}

unsafe fn is_aliased(root: *mut PlannerInfo, rel: *mut RelOptInfo, alias: &CStr) -> bool {
    // SAFETY: a base relation's `relid` is its place in the array, and a join's is 0.
    unsafe {
        let entry = *(*root).simple_rte_array.add((*rel).relid as usize);
        !entry.is_null() && CStr::from_ptr((*(*entry).eref).aliasname) == alias
    }
}

unsafe fn first<T>(list: *mut List) -> *mut T {
    // SAFETY: the caller passes a list of one pointer or more.
    unsafe { (*(*list).elements).ptr_value.cast() }
}

unsafe fn node<T>(tag: NodeTag) -> *mut T {
    // SAFETY: a node starts with its tag, and is otherwise valid as zeros.
    unsafe {
        let node = palloc0(size_of::<T>());
        node.cast::<NodeTag>().write(tag);
        node.cast()
    }
}

unsafe fn offer(rel: *mut RelOptInfo, child: *mut Path) {
    // SAFETY: the child is a path of this relation that nothing else points to.
    unsafe {
        let custom = node::<CustomPath>(NodeTag::T_CustomPath);
        (*custom).path = Path {
            type_: NodeTag::T_CustomPath,
            pathtype: NodeTag::T_CustomScan,
            parallel_safe: false,
            startup_cost: 0.0,
            total_cost: 1.0,
            ..*child
        };
        (*custom).custom_paths = lappend(null_mut(), child.cast());
        (*custom).methods = &raw const METHODS.0;
        add_path(rel, custom.cast());
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn make_plan(
    _root: *mut PlannerInfo,
    _rel: *mut RelOptInfo,
    _path: *mut CustomPath,
    targets: *mut List,
    _clauses: *mut List,
    children: *mut List,
) -> *mut Plan {
    // SAFETY: the planner's arguments. The child applies the clauses.
    unsafe {
        let scan = node::<CustomScan>(NodeTag::T_CustomScan);
        (*scan).scan.plan.targetlist = targets;
        (*scan).custom_scan_tlist =
            copyObjectImpl((*first::<Plan>(children)).targetlist.cast()).cast();
        (*scan).custom_plans = children;
        (*scan).methods = &raw const METHODS.1;
        scan.cast()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn make_state(_scan: *mut CustomScan) -> *mut Node {
    // SAFETY: the executor fills in the rest.
    unsafe {
        let state = node::<CustomScanState>(NodeTag::T_CustomScanState);
        (*state).methods = &raw const METHODS.2;
        state.cast()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn begin(
    state: *mut CustomScanState,
    executor: *mut EState,
    flags: c_int,
) {
    // SAFETY: the state of a plan from `make_plan`.
    unsafe {
        let child = first((*(*state).ss.ps.plan.cast::<CustomScan>()).custom_plans);
        (*state).custom_ps = lappend(null_mut(), ExecInitNode(child, executor, flags).cast());
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn next(state: *mut CustomScanState) -> *mut TupleTableSlot {
    // SAFETY: a state that has begun.
    unsafe { pg_sys::ExecScan(state.cast(), Some(fetch), None) }
}

#[pg_guard]
unsafe extern "C-unwind" fn fetch(state: *mut ScanState) -> *mut TupleTableSlot {
    // SAFETY: a state that has begun, whose slot has the child's columns.
    unsafe {
        let child = first::<PlanState>((*state.cast::<CustomScanState>()).custom_ps);
        let row = (*child)
            .ExecProcNode
            .map_or(null_mut(), |run| ffi::pg_guard_ffi_boundary(|| run(child)));
        let slot = (*state).ss_ScanTupleSlot;
        match (row.as_ref(), (*(*slot).tts_ops).copyslot) {
            (Some(found), Some(copy)) if u32::from(found.tts_flags) & TTS_FLAG_EMPTY == 0 => {
                ffi::pg_guard_ffi_boundary(|| copy(slot, row));
                slot
            }
            _ => null_mut(),
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn end(state: *mut CustomScanState) {
    // SAFETY: a state that has begun.
    unsafe { ExecEndNode(first((*state).custom_ps)) }
}

#[pg_guard]
unsafe extern "C-unwind" fn rescan(state: *mut CustomScanState) {
    // SAFETY: a state that has begun.
    unsafe { ExecReScan(first((*state).custom_ps)) }
}
