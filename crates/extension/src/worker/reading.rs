//! Takes out of a replay's plan all that would write, lock a row or fire a trigger.
//!
//! The statement is planned as its client's was, so the plans can be told apart as usual. Then each
//! node that writes or locks becomes one that passes its rows on. The transaction is read-only too.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, CmdType, Node, NodeTag, Plan, PlannedStmt, TargetEntry};

use crate::planner::expressions::{parts, passing_on};
use crate::planner::tree;
use crate::server::{executor, list, nodes};

const BOOTSTRAP_SUPERUSER: u32 = 10;
const _: () = assert!(size_of::<pg_sys::Result>() <= size_of::<pg_sys::LockRows>());

/// # Safety
/// `statement` is a live plan that nothing else uses, without a write in a `WITH` clause.
pub unsafe fn keep_only_the_reading(statement: *mut PlannedStmt) {
    // SAFETY: the caller's promise, and each tag names its node's struct. A `Result` fits in either node.
    unsafe {
        if !executor::writes(&*statement) {
            return;
        }
        for node in Vec::from_iter(tree::nodes(statement)) {
            match (*node).type_ {
                NodeTag::T_LockRows => {}
                NodeTag::T_ModifyTable => show_what_is_written(node),
                _ => continue,
            }
            (*node).type_ = NodeTag::T_Result;
            (*node.cast::<pg_sys::Result>()).resconstantqual = null_mut();
        }
        let statement = &mut *statement;
        (statement.commandType, statement.hasReturning) = (CmdType::CMD_SELECT, false);
        (statement.resultRelations, statement.rowMarks) = (null_mut(), null_mut());
        #[cfg(feature = "pg15")]
        let entries = list::items::<pg_sys::RangeTblEntry>(statement.rtable);
        #[cfg(not(feature = "pg15"))]
        let entries = list::items::<pg_sys::RTEPermissionInfo>(statement.permInfos);
        for entry in entries.filter(|&it| (*it).requiredPerms != 0) {
            let select = pg_sys::AclMode::from(pg_sys::ACL_SELECT);
            // The statement reads no column of this table, so its role needs no right to.
            if (*entry).requiredPerms & select == 0 {
                (*entry).checkAsUser = BOOTSTRAP_SUPERUSER.into();
            }
            (*entry).requiredPerms = select;
        }
    }
}

/// Has the node give the new values and the place of the row that they are for, so that two plans
/// can be compared by those.
unsafe fn show_what_is_written(node: *mut Plan) {
    // SAFETY: the node has one child, and a target list holds entries.
    unsafe {
        let child = (*node).lefttree;
        blank_in_targets(child);
        ((*node).targetlist, (*node).plan_rows) = (passing_on(child), (*child).plan_rows);
        for entry in list::items::<TargetEntry>((*node).targetlist) {
            let name = (*entry).resname.as_ref().map(|it| CStr::from_ptr(it));
            (*entry).resjunk &= ![Some(c"ctid"), Some(c"tableoid")].contains(&name);
        }
    }
}

/// Puts a null in place of the volatile expressions of a plan that is only explained, as starting
/// the executor would otherwise count as calling them.
///
/// # Safety
/// As for [`keep_only_the_reading`].
pub unsafe fn blank_volatile(statement: *mut PlannedStmt) {
    // SAFETY: the caller's promise, and these lists hold expressions.
    unsafe {
        for node in tree::nodes(statement) {
            blank_in_targets(node);
            for conditions in [(*node).qual, parts(node).join_filter] {
                list::replace(conditions, |_, it| blanked(it));
            }
        }
    }
}

/// A column's default is often `nextval`.
unsafe fn blank_in_targets(node: *mut Plan) {
    // SAFETY: a live node, whose target list holds entries.
    unsafe {
        for entry in list::items::<TargetEntry>((*node).targetlist) {
            (*entry).expr = blanked((*entry).expr.cast()).cast();
        }
    }
}

/// The executor counts on finding each aggregate, subquery and set, so an expression with one stays.
/// Its volatile function then stops the replay.
unsafe fn blanked(expression: *mut Node) -> *mut Node {
    // SAFETY: a live expression.
    unsafe {
        if !pg_sys::contain_volatile_functions(expression) {
            return expression;
        }
        let mut must_stay = pg_sys::expression_returns_set(expression);
        nodes::walk(expression, |_, tag| {
            must_stay |= matches!(
                tag,
                NodeTag::T_Aggref
                    | NodeTag::T_GroupingFunc
                    | NodeTag::T_WindowFunc
                    | NodeTag::T_SubPlan
            );
            true
        });
        match must_stay {
            true => expression,
            false => pg_sys::makeNullConst(
                pg_sys::exprType(expression),
                pg_sys::exprTypmod(expression),
                pg_sys::exprCollation(expression),
            )
            .cast(),
        }
    }
}
