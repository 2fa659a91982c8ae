//! A plan's shape. Verdicts store it, so it may not change between releases.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, PlannedStmt};

use crate::server::list;

/// What two plans of one query have in common when they differ only in their costs.
///
/// # Safety
/// `statement` is a live plan.
pub unsafe fn of(statement: *const PlannedStmt) -> u32 {
    let mut shape = crc32fast::Hasher::new();
    // SAFETY: each node's tag names its struct, and the lists hold plans or nulls.
    unsafe {
        let mut todo: Vec<*mut pg_sys::Plan> = list::items((*statement).subplans).collect();
        todo.push((*statement).planTree);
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
                NodeTag::T_BitmapAnd => children = (*plan.cast::<pg_sys::BitmapAnd>()).bitmapplans,
                NodeTag::T_BitmapOr => children = (*plan.cast::<pg_sys::BitmapOr>()).bitmapplans,
                NodeTag::T_CustomScan => {
                    children = (*plan.cast::<pg_sys::CustomScan>()).custom_plans
                }
                NodeTag::T_SubqueryScan => {
                    todo.push((*plan.cast::<pg_sys::SubqueryScan>()).subplan)
                }
                _ => {}
            }
            let words: [u32; 4] = [
                node.type_ as u32,
                node.parallel_aware.into(),
                details[0],
                details[1],
            ];
            shape.update(words.map(u32::to_le_bytes).as_flattened());
            todo.extend(list::items(children).chain([node.lefttree, node.righttree]));
        }
    }
    shape.finalize()
}
