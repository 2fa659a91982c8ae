//! Walks the nodes of a query or an expression.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Node, NodeTag, Query, RangeTblEntry};

use super::list;

type Visitor<'a> = &'a mut dyn FnMut(*mut Node, NodeTag) -> bool;

/// Shows `visit` the root and all below it, with subqueries and their range tables. It returns
/// whether to go below the node that it was shown.
///
/// # Safety
/// `root` is null, or a live query, expression or list of those.
pub unsafe fn walk<T>(root: *mut T, mut visit: impl FnMut(*mut Node, NodeTag) -> bool) {
    let mut visitor: Visitor = &mut visit;
    // SAFETY: the caller's promise, and `step` expects this context.
    unsafe { step(root.cast(), (&raw mut visitor).cast()) };
}

#[pg_guard]
unsafe extern "C-unwind" fn step(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: the walkers pass null or a node, whose tag names its struct.
    unsafe {
        let Some(tag) = node.as_ref().map(|node| node.type_) else {
            return false;
        };
        match tag {
            _ if !(*context.cast::<Visitor>())(node, tag) => false,
            NodeTag::T_Query => {
                for entry in list::items::<RangeTblEntry>((*node.cast::<Query>()).rtable) {
                    step(entry.cast(), context);
                }
                let the_rest = pg_sys::QTW_IGNORE_RANGE_TABLE as c_int;
                pg_sys::query_tree_walker(node.cast(), Some(step), context, the_rest)
            }
            NodeTag::T_RangeTblEntry => {
                pg_sys::range_table_entry_walker(node.cast(), Some(step), context, 0)
            }
            _ => pg_sys::expression_tree_walker(node, Some(step), context),
        }
    }
}

/// Copies a node to the current memory.
pub fn allocated<T>(node: T) -> *mut T {
    // SAFETY: the allocation has the node's size, and the server's strictest alignment.
    unsafe {
        let place = pg_sys::palloc(size_of::<T>()).cast::<T>();
        place.write(node);
        place
    }
}
