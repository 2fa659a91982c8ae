//! Reaches this backend's prepared statements, and those of its functions.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pgrx::pg_sys::{self, CachedPlanSource, CmdType, Query, dlist_node};

use super::{errors, list};

/// The plan cache makes custom plans where the generic one costs more than they do.
pub const COST_OF_AN_UNWANTED_PLAN: f64 = 1e30;

static HEAD: AtomicPtr<dlist_node> = AtomicPtr::new(null_mut());

thread_local! {
    /// Each statement's mean cost of a custom plan, from before we moved it to those.
    static CUSTOM_COSTS: Cell<HashMap<*mut CachedPlanSource, f64>> = Cell::default();
}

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

/// Call it before a generic plan is made unwanted. The custom plans that follow would otherwise
/// decide the server's own later choice.
pub fn note_custom_costs() {
    let earlier = CUSTOM_COSTS.take();
    // SAFETY: live statements.
    let mean = |source: *mut CachedPlanSource| unsafe {
        let now = (*source).total_custom_cost / (*source).num_custom_plans.max(1) as f64;
        let kept = earlier
            .get(&source)
            .filter(|_| (*source).generic_cost >= COST_OF_AN_UNWANTED_PLAN);
        (source, kept.copied().unwrap_or(now))
    };
    // SAFETY: nothing is saved or dropped here.
    CUSTOM_COSTS.set(unsafe { sources() }.map(mean).collect());
}

/// Lets each statement that we have moved to custom plans weigh its generic plan again. The server
/// itself would keep the cost for good. It raises no error.
pub fn reconsider_generic_plans() {
    let costs = CUSTOM_COSTS.take();
    // SAFETY: live statements. A negative cost is the server's own mark for one that is not known.
    unsafe {
        for source in sources().filter(|&it| (*it).generic_cost >= COST_OF_AN_UNWANTED_PLAN) {
            (*source).generic_cost = -1.0;
            if let Some(mean) = costs.get(&source) {
                (*source).total_custom_cost = mean * (*source).num_custom_plans as f64;
            }
            drop_generic_plan(source);
        }
    }
    CUSTOM_COSTS.set(costs);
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
