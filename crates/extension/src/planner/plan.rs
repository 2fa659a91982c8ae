//! A finished plan, and the memory that it was made in.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use pgrx::pg_sys::{self, MemoryContext, NodeTag, PlannedStmt};

use crate::server::list;

pub struct Plan {
    statement: *mut PlannedStmt,
    arena: Option<Arena>,
}

/// A child of the memory context that was current, deleted when dropped.
pub(super) struct Arena(MemoryContext);

/// Makes the earlier context current again when dropped.
pub(super) struct Inside(MemoryContext);

impl Arena {
    pub fn new() -> Self {
        let [least, first, most] = [
            pg_sys::ALLOCSET_DEFAULT_MINSIZE,
            pg_sys::ALLOCSET_DEFAULT_INITSIZE,
            pg_sys::ALLOCSET_DEFAULT_MAXSIZE,
        ]
        .map(|bytes| bytes as usize);
        // SAFETY: the name is static, as the server requires.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurrentMemoryContext,
                c"cvmtune planning".as_ptr(),
                least,
                first,
                most,
            )
        })
    }

    pub fn enter(&self) -> Inside {
        // SAFETY: a live context.
        Inside(unsafe { (&raw mut pg_sys::CurrentMemoryContext).replace(self.0) })
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        // SAFETY: the caller's context outlives the planning.
        unsafe { pg_sys::CurrentMemoryContext = self.0 }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // A second error while unwinding would abort. Its parent's end frees it then.
        if !std::thread::panicking() {
            // SAFETY: only the plan that owned it pointed into it, and it is not current.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}

impl Plan {
    /// # Safety
    /// `statement` is what the planner returned.
    pub(super) unsafe fn new(statement: *mut PlannedStmt) -> Self {
        Self {
            statement,
            arena: None,
        }
    }

    pub(super) fn owning(self, arena: Arena) -> Self {
        Self {
            arena: Some(arena),
            ..self
        }
    }

    /// For the server. The memory goes when the caller's own does.
    pub(super) fn into_raw(self) -> *mut PlannedStmt {
        std::mem::forget(self.arena);
        self.statement
    }

    /// Keeps the plan alone, and frees the many paths that it was chosen from.
    pub fn compact(self) -> Self {
        let arena = Arena::new();
        let _inside = arena.enter();
        // SAFETY: the plan cache copies a plan out of its planning's memory the same way.
        let statement = unsafe { pg_sys::copyObjectImpl(self.statement.cast()).cast() };
        Self {
            statement,
            arena: Some(arena),
        }
    }

    pub fn cost(&self) -> f64 {
        // SAFETY: a live plan. A utility statement, which has no tree, is never planned.
        unsafe { (*self.statement).planTree.as_ref() }.map_or(0.0, |root| root.total_cost)
    }

    pub(super) fn relations(&self) -> Vec<pg_sys::Oid> {
        // SAFETY: a live plan.
        unsafe { list::oids((*self.statement).relationOids) }
    }

    /// JIT's thresholds are in stock costs.
    pub(super) fn take_jit_from(&mut self, stock: &Self) {
        // SAFETY: two live plans.
        unsafe { (*self.statement).jitFlags = (*stock.statement).jitFlags }
    }

    /// The plan cache compares the costs at the roots of generic and custom plans.
    pub(super) fn take_root_cost_from(&mut self, stock: &Self) {
        // SAFETY: a live plan, with no other reference to it held.
        if let Some(root) = unsafe { (*self.statement).planTree.as_mut() } {
            root.total_cost = stock.cost();
            root.startup_cost = root.startup_cost.min(root.total_cost);
        }
    }

    /// What two plans of one query have in common when they differ only in their costs.
    pub fn shape(&self) -> Vec<[u32; 4]> {
        let mut shape = Vec::new();
        // SAFETY: each node's tag names its struct, and the lists hold plans or nulls.
        unsafe {
            let mut todo: Vec<*mut pg_sys::Plan> =
                list::items((*self.statement).subplans).collect();
            todo.push((*self.statement).planTree);
            while let Some(plan) = todo.pop() {
                let Some(node) = plan.as_ref() else { continue };
                let table = || (*plan.cast::<pg_sys::Scan>()).scanrelid;
                let (mut details, mut children) = ([0; 2], null_mut());
                match node.type_ {
                    NodeTag::T_IndexScan => {
                        details = [table(), (*plan.cast::<pg_sys::IndexScan>()).indexid.into()]
                    }
                    NodeTag::T_IndexOnlyScan => {
                        details = [
                            table(),
                            (*plan.cast::<pg_sys::IndexOnlyScan>()).indexid.into(),
                        ]
                    }
                    NodeTag::T_BitmapIndexScan => {
                        details = [
                            table(),
                            (*plan.cast::<pg_sys::BitmapIndexScan>()).indexid.into(),
                        ]
                    }
                    NodeTag::T_SeqScan
                    | NodeTag::T_SampleScan
                    | NodeTag::T_FunctionScan
                    | NodeTag::T_ValuesScan
                    | NodeTag::T_CteScan
                    | NodeTag::T_ForeignScan => details[0] = table(),
                    NodeTag::T_NestLoop | NodeTag::T_MergeJoin | NodeTag::T_HashJoin => {
                        details[0] = (*plan.cast::<pg_sys::Join>()).jointype
                    }
                    NodeTag::T_Agg => details[0] = (*plan.cast::<pg_sys::Agg>()).aggstrategy,
                    NodeTag::T_Append => children = (*plan.cast::<pg_sys::Append>()).appendplans,
                    NodeTag::T_MergeAppend => {
                        children = (*plan.cast::<pg_sys::MergeAppend>()).mergeplans
                    }
                    NodeTag::T_BitmapAnd => {
                        children = (*plan.cast::<pg_sys::BitmapAnd>()).bitmapplans
                    }
                    NodeTag::T_BitmapOr => {
                        children = (*plan.cast::<pg_sys::BitmapOr>()).bitmapplans
                    }
                    NodeTag::T_CustomScan => {
                        children = (*plan.cast::<pg_sys::CustomScan>()).custom_plans
                    }
                    NodeTag::T_SubqueryScan => {
                        todo.push((*plan.cast::<pg_sys::SubqueryScan>()).subplan)
                    }
                    _ => {}
                }
                shape.push([
                    node.type_ as u32,
                    node.parallel_aware.into(),
                    details[0],
                    details[1],
                ]);
                todo.extend(list::items(children).chain([node.lefttree, node.righttree]));
            }
        }
        shape
    }
}
