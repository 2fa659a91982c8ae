//! The second planning, whose failure costs only its plan.

use std::mem::ManuallyDrop;
use std::rc::Rc;

use pgrx::log;

use super::{Arena, Plan, Request};
use crate::paths::{self, KeepSwitches, Pricing};
use crate::server::errors::{self, Attempt, Raised};
use crate::server::{Costs, MutedNotices};

/// What a method that is switched off adds to a plan's cost, before 18.
const DISABLE_COST: f64 = 1e10;

pub enum Calibrated {
    Plan(Plan),
    /// Why the stock plan stands.
    Refused(String),
}

/// Without the stock plan, JIT is left to the caller.
///
/// An index that can be approximate returns other rows than an exact plan does, and other rows again
/// at another place in the plan. So a query keeps its stock plan if either plan scans such an index.
pub fn calibrate(
    request: &Request,
    stock: Option<&Plan>,
    pricing: &Rc<Pricing>,
) -> Result<Calibrated, Raised> {
    if stock.is_some_and(Plan::has_an_approximate_scan) {
        return Ok(Calibrated::Refused(
            "it scans an index that can be approximate, so another plan could change the rows"
                .into(),
        ));
    }
    let _switches = KeepSwitches::new();
    let _costs = Costs::now().apply();
    // The client has had the notices of the functions that run in planning.
    let muted = stock.and_then(|_| MutedNotices::new());
    // Freed only once no error is in flight.
    let arena = ManuallyDrop::new(Arena::new());
    let attempt = errors::attempt(|| pricing.during(|| request.plan_a_copy_in(&arena)))?;
    drop(muted);
    let arena = ManuallyDrop::into_inner(arena);
    let mut plan = match attempt {
        Attempt::Done(plan) => plan.owning(arena),
        Attempt::Failed(error) => {
            let reason = format!("the calibrated planning failed ({error})");
            log!("cvmtune: using the stock plan, as {reason}");
            return Ok(Calibrated::Refused(reason));
        }
    };
    let could_change_rows = match stock {
        Some(_) => plan.has_an_approximate_scan(),
        // With these constants the unseen stock plan may be the one that scans it.
        None => plan.reads_a_table_with_an_approximate_index(),
    };
    if could_change_rows {
        return Ok(Calibrated::Refused(
            "the calibrated plan scans an index that can be approximate, which could change the rows".into(),
        ));
    }
    let disabled_nodes = |plan: &Plan| (plan.cost() / DISABLE_COST).floor();
    if !cfg!(feature = "pg18") && disabled_nodes(&plan) > stock.map_or(0.0, disabled_nodes) {
        if pricing.avoids_a_join() {
            return Ok(Calibrated::Refused(
                "the join method cannot be avoided".into(),
            ));
        }
        if paths::is_any_method_disabled() {
            return Ok(Calibrated::Refused(
                "the penalties are large enough to override an enable_* setting".into(),
            ));
        }
    }
    if let Some(stock) = stock {
        plan.take_jit_from(stock);
    }
    Ok(Calibrated::Plan(plan))
}
