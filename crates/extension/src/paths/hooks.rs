//! The two path hooks. Outside a calibrated planning they only call the previous ones.

#![allow(unsafe_code)]

use std::sync::OnceLock;

use pgrx::pg_sys::{
    self, Index, JoinPathExtraData, JoinType, PlannerInfo, RangeTblEntry, RelOptInfo,
};

use super::nodes::{Join, Scan};
use super::{Pricing, joins, pricing, scans};
use crate::server::errors;

static PREVIOUS_SCAN_HOOK: OnceLock<pg_sys::set_rel_pathlist_hook_type> = OnceLock::new();
static PREVIOUS_JOIN_HOOK: OnceLock<pg_sys::set_join_pathlist_hook_type> = OnceLock::new();

pub fn install() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        PREVIOUS_SCAN_HOOK.get_or_init(|| pg_sys::set_rel_pathlist_hook);
        PREVIOUS_JOIN_HOOK.get_or_init(|| pg_sys::set_join_pathlist_hook);
        pg_sys::set_rel_pathlist_hook = Some(scan_hook);
        pg_sys::set_join_pathlist_hook = Some(join_hook);
    }
}

// Both hooks charge first, so that another extension builds on charged paths and keeps its own.
unsafe extern "C-unwind" fn scan_hook(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: Index,
    entry: *mut RangeTblEntry,
) {
    // SAFETY: these are the planner's arguments, and this frame has no destructor to jump over.
    unsafe {
        if_pricing(root, rel, |pricing| {
            scans::price(pricing, &mut Scan::new(root, rel, entry))
        });
        if let Some(&Some(previous)) = PREVIOUS_SCAN_HOOK.get() {
            previous(root, rel, index, entry);
        }
    }
}

unsafe extern "C-unwind" fn join_hook(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    outer: *mut RelOptInfo,
    inner: *mut RelOptInfo,
    kind: JoinType::Type,
    extra: *mut JoinPathExtraData,
) {
    // SAFETY: as above.
    unsafe {
        if_pricing(root, rel, |pricing| {
            joins::price(
                pricing,
                &mut Join::new(root, [rel, outer, inner], kind, extra),
            )
        });
        if let Some(&Some(previous)) = PREVIOUS_JOIN_HOOK.get() {
            previous(root, rel, outer, inner, kind, extra);
        }
    }
}

/// Corrects the relation's rows, and then charges its paths through `work`.
///
/// # Safety
/// As for [`errors::hook`], with the hook's arguments.
unsafe fn if_pricing(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    work: impl FnOnce(&Pricing) + Copy,
) {
    if !pricing::is_pricing() {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        errors::hook(|| {
            if let Some(pricing) = pricing::current() {
                if let Some(corrections) = &pricing.corrections {
                    corrections.apply(root, rel);
                }
                if pricing.has_penalties {
                    work(&pricing);
                }
            }
            Ok(())
        });
    }
}
