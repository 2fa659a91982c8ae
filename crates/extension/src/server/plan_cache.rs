//! Reaches this backend's prepared statements, and those of its functions.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pgrx::pg_sys::{self, CachedPlanSource, CmdType, Query, dlist_node};

use super::{errors, list};

/// The plan cache makes custom plans where the generic one costs more than they do.
pub const COST_OF_AN_UNWANTED_PLAN: f64 = 1e30;

static HEAD: AtomicPtr<dlist_node> = AtomicPtr::new(null_mut());

/// The server keeps its list of saved statements to itself. But the list is a ring, so the last
/// statement in it points to its head.
///
/// # Safety
/// As for [`errors::hook`].
#[inline]
pub unsafe fn find() {
    // SAFETY: an empty statement is saved and dropped, with nothing between.
    let save_one = || unsafe {
        let tag = pg_sys::CommandTag::CMDTAG_UNKNOWN;
        let source = pg_sys::CreateCachedPlan(null_mut(), c"".as_ptr(), tag);
        (*source).is_complete = true;
        pg_sys::SaveCachedPlan(source);
        HEAD.store((*source).node.next, Relaxed);
        pg_sys::DropCachedPlan(source);
        Ok(())
    };
    if HEAD.load(Relaxed).is_null() {
        // SAFETY: the caller's promise.
        unsafe { errors::hook(save_one) }
    }
}

/// Has the statements with a chosen query id planned again. It raises no error.
pub fn invalidate(is_chosen: impl Fn(i64) -> bool) {
    // SAFETY: a valid statement's list holds queries.
    unsafe {
        let is_it = |query: *mut Query| {
            (*query).commandType != CmdType::CMD_UTILITY
                && is_chosen(super::signed((*query).queryId))
        };
        for source in sources() {
            if (*source).is_valid && list::items((*source).query_list).any(is_it) {
                (*source).is_valid = false;
                drop_generic_plan(source);
            }
        }
    }
}

/// Lets each statement that we have moved to custom plans weigh its generic plan again. The server
/// itself would keep the cost for good. It raises no error.
pub fn reconsider_generic_plans() {
    // SAFETY: live statements. A negative cost is the server's own mark for one that is not known.
    unsafe {
        for source in sources().filter(|&it| (*it).generic_cost >= COST_OF_AN_UNWANTED_PLAN) {
            (*source).generic_cost = -1.0;
            drop_generic_plan(source);
        }
    }
}

unsafe fn drop_generic_plan(source: *mut CachedPlanSource) {
    // SAFETY: the server's own invalidation sets this flag too, and the plan may be null.
    if let Some(plan) = unsafe { (*source).gplan.as_mut() } {
        plan.is_valid = false;
    }
}

/// # Safety
/// No statement is saved or dropped while the iterator lives.
unsafe fn sources() -> impl Iterator<Item = *mut CachedPlanSource> {
    let head = HEAD.load(Relaxed);
    // SAFETY: each link is the head's or a live statement's.
    let next = |link: *mut dlist_node| unsafe { Some(link.as_ref()?.next) };
    std::iter::successors(next(head), move |&link| next(link))
        .take_while(move |&link| link != head)
        .map(|link| {
            link.wrapping_byte_sub(std::mem::offset_of!(CachedPlanSource, node))
                .cast()
        })
}
