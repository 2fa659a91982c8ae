//! What a client can do with one plan of a statement and not with another.

#![allow(unsafe_code)]

use pgrx::pg_sys::{self, NodeTag};

use super::{Plan, Request, tree};

/// Whether `plan` can take the stock plan's place.
pub fn are_kept(request: &Request, stock: &Plan, plan: &Plan) -> bool {
    // SAFETY: two live plans.
    unsafe {
        let [stock, plan] = [stock, plan].map(|it| &*it.as_raw());
        let scrolls = |it: &pg_sys::PlannedStmt| {
            request.cursor_options() & pg_sys::CURSOR_OPT_NO_SCROLL == 0
                && pg_sys::ExecSupportsBackwardScan(it.planTree)
        };
        // A cursor that locks its rows finds the current one whatever its plan.
        let keeps_the_cursor = || {
            !stock.rowMarks.is_null()
                || scrolls(plan) >= scrolls(stock)
                    && current_scans(plan.planTree) >= current_scans(stock.planTree)
        };
        // Locking rows under a LIMIT for each outer row can lock other ones each time.
        let locks_again = |node: *mut pg_sys::Plan| {
            (*node).type_ == NodeTag::T_NestLoop && locks((*node).righttree)
        };
        (!request.is_cursor() || keeps_the_cursor())
            && (plan.rowMarks.is_null() || !tree::nodes(plan).any(locks_again))
    }
}

/// Counts the scans in which `WHERE CURRENT OF` can find a cursor's row.
unsafe fn current_scans(plan: *mut pg_sys::Plan) -> usize {
    // SAFETY: null or a live node.
    unsafe {
        match plan.as_ref().map(|it| it.type_) {
            Some(NodeTag::T_Result | NodeTag::T_Limit) => current_scans((*plan).lefttree),
            Some(NodeTag::T_Append | NodeTag::T_SubqueryScan) => {
                tree::members(plan).map(|it| current_scans(it)).sum()
            }
            Some(
                NodeTag::T_SeqScan
                | NodeTag::T_SampleScan
                | NodeTag::T_IndexScan
                | NodeTag::T_IndexOnlyScan
                | NodeTag::T_BitmapHeapScan
                | NodeTag::T_TidScan
                | NodeTag::T_TidRangeScan
                | NodeTag::T_ForeignScan
                | NodeTag::T_CustomScan,
            ) => 1,
            _ => 0,
        }
    }
}

unsafe fn locks(plan: *mut pg_sys::Plan) -> bool {
    // SAFETY: null or a live node.
    unsafe { tree::below(vec![plan]).any(|node| (*node).type_ == NodeTag::T_LockRows) }
}
