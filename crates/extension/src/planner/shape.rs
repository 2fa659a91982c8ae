//! Hashes a plan's shape. Verdicts store the hash, so it must not change between releases.

#![allow(unsafe_code)]

use pgrx::pg_sys::{self, NodeTag, PlannedStmt};

use super::tree;
use crate::server::{catalog, list};

/// Returns a hash that is equal for two plans of one query that differ only in their costs.
///
/// # Safety
/// `statement` is a live plan.
pub unsafe fn of(statement: *const PlannedStmt) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { with_indexes(statement, u32::from) }
}

/// The same, for a hash that outlasts `REINDEX CONCURRENTLY`. It reads the catalog, and is never 0.
///
/// # Safety
/// As for [`of`].
pub unsafe fn lasting(statement: *const PlannedStmt) -> u32 {
    let by_definition = |index| {
        let mut definition = crc32fast::Hasher::new();
        catalog::definition(index, |bytes| definition.update(bytes));
        definition.finalize()
    };
    // SAFETY: the caller's promise.
    unsafe { with_indexes(statement, by_definition) }.max(1)
}

unsafe fn with_indexes(statement: *const PlannedStmt, name: impl Fn(pg_sys::Oid) -> u32) -> u32 {
    let mut shape = crc32fast::Hasher::new();
    // SAFETY: each node's tag names its struct.
    unsafe {
        // Before 16, a materialized view's query starts with two entries for the view, which its replay lacks.
        let is_the_view = |&it: &*mut pg_sys::RangeTblEntry| {
            (*it).relkind as u8 == pg_sys::RELKIND_MATVIEW && !(*it).inFromCl
        };
        let skipped = list::items((*statement).rtable)
            .take(2)
            .take_while(is_the_view)
            .count() as u32;
        for plan in tree::nodes(statement) {
            let table = || {
                (*plan.cast::<pg_sys::Scan>())
                    .scanrelid
                    .saturating_sub(skipped)
            };
            let details = match (*plan).type_ {
                NodeTag::T_SeqScan
                | NodeTag::T_SampleScan
                | NodeTag::T_FunctionScan
                | NodeTag::T_ValuesScan
                | NodeTag::T_CteScan
                | NodeTag::T_ForeignScan => [table(), 0],
                NodeTag::T_NestLoop | NodeTag::T_MergeJoin | NodeTag::T_HashJoin => {
                    [(*plan.cast::<pg_sys::Join>()).jointype, 0]
                }
                NodeTag::T_Agg => [(*plan.cast::<pg_sys::Agg>()).aggstrategy, 0],
                _ => tree::index_scan(plan).map_or([0; 2], |scan| [table(), name(scan.index)]),
            };
            let words: [u32; 4] = [
                (*plan).type_ as u32,
                (*plan).parallel_aware.into(),
                details[0],
                details[1],
            ];
            shape.update(words.map(u32::to_le_bytes).as_flattened());
        }
    }
    shape.finalize()
}
