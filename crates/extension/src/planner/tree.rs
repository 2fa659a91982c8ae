//! The nodes of a finished plan.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, Oid, PlannedStmt};

use crate::server::list;

/// Every node, subplans included. Stored shapes depend on this order, so it may not change.
///
/// # Safety
/// `statement` is a plan that lives as long as the iterator.
pub unsafe fn nodes(statement: *const PlannedStmt) -> impl Iterator<Item = *mut pg_sys::Plan> {
    // SAFETY: each node's tag names its struct, and the lists hold plans or nulls.
    unsafe {
        let mut todo: Vec<*mut pg_sys::Plan> = list::items((*statement).subplans).collect();
        todo.push((*statement).planTree);
        below(todo)
    }
}

/// These nodes, and all that they read from.
///
/// # Safety
/// Each is null, or a node that lives as long as the iterator.
pub unsafe fn below(mut todo: Vec<*mut pg_sys::Plan>) -> impl Iterator<Item = *mut pg_sys::Plan> {
    // SAFETY: the caller's promise.
    unsafe {
        std::iter::from_fn(move || {
            let plan = std::iter::from_fn(|| todo.pop()).find(|plan| !plan.is_null())?;
            todo.extend(members(plan).chain([(*plan).lefttree, (*plan).righttree]));
            Some(plan)
        })
    }
}

/// The node's children other than its left and right tree.
///
/// # Safety
/// `plan` is a live node.
pub unsafe fn members(plan: *const pg_sys::Plan) -> impl Iterator<Item = *mut pg_sys::Plan> {
    let mut subquery = None;
    // SAFETY: the node's tag names its struct, and the lists hold plans.
    unsafe {
        let children = match (*plan).type_ {
            NodeTag::T_Append => (*plan.cast::<pg_sys::Append>()).appendplans,
            NodeTag::T_MergeAppend => (*plan.cast::<pg_sys::MergeAppend>()).mergeplans,
            NodeTag::T_BitmapAnd => (*plan.cast::<pg_sys::BitmapAnd>()).bitmapplans,
            NodeTag::T_BitmapOr => (*plan.cast::<pg_sys::BitmapOr>()).bitmapplans,
            NodeTag::T_CustomScan => (*plan.cast::<pg_sys::CustomScan>()).custom_plans,
            NodeTag::T_SubqueryScan => {
                subquery = Some((*plan.cast::<pg_sys::SubqueryScan>()).subplan);
                null_mut()
            }
            _ => null_mut(),
        };
        subquery.into_iter().chain(list::items(children))
    }
}

pub struct IndexScan {
    pub index: Oid,
    /// Whether the index orders the rows by an operator, as in `ORDER BY v <-> $1`.
    pub is_by_distance: bool,
}

/// Returns the node's index scan, if it is one.
///
/// # Safety
/// `plan` is a live node.
pub unsafe fn index_scan(plan: *const pg_sys::Plan) -> Option<IndexScan> {
    // SAFETY: the node's tag names its struct.
    let (index, ordering) = unsafe {
        match (*plan).type_ {
            NodeTag::T_IndexScan => {
                let scan = &*plan.cast::<pg_sys::IndexScan>();
                (scan.indexid, scan.indexorderby)
            }
            NodeTag::T_IndexOnlyScan => {
                let scan = &*plan.cast::<pg_sys::IndexOnlyScan>();
                (scan.indexid, scan.indexorderby)
            }
            NodeTag::T_BitmapIndexScan => (
                (*plan.cast::<pg_sys::BitmapIndexScan>()).indexid,
                null_mut(),
            ),
            _ => return None,
        }
    };
    Some(IndexScan {
        index,
        is_by_distance: !ordering.is_null(),
    })
}
