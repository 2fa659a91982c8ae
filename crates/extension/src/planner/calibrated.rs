//! Plans a statement with calibrated costs. If that fails, the statement keeps its stock plan.

use std::mem::ManuallyDrop;
use std::rc::Rc;

use cvmtune_model::{Feature, PlanConfig};
use pgrx::log;

use super::{MemoryContext, Plan, Request, abilities};
use crate::paths::{self, DISABLE_COST, KeepSwitches, Pricing};
use crate::server::errors::{self, Attempt, Raised};
use crate::server::{Costs, MutedNotices, session};
use crate::settings;
use crate::shared::tally::{self, Counter};

pub enum Calibrated {
    Plan(Plan),
    /// The stock plan is kept, for this reason.
    Refused(String),
}

/// Makes the plan that a config gives, or returns `None` if the config cannot be used here.
pub fn plan_with(
    request: &Request,
    config: &PlanConfig,
    stock: &Plan,
) -> Result<Option<Plan>, Raised> {
    let Ok(costs) = Costs::measured(config.units, stock.tables()) else {
        return Ok(None);
    };
    let is_a_granted_rise =
        |kib| kib > session::work_mem_kib() && Some(kib) <= settings::replay::max_work_mem_kib();
    if !config.work_mem_kib.is_none_or(is_a_granted_rise) {
        return Ok(None);
    }
    let pricing = Rc::new(Pricing::of(config, costs));
    let outcome =
        session::with_work_mem(config.work_mem_kib, || calibrate(request, stock, &pricing));
    tally::add(Counter::Passes, pricing.passes());
    let Calibrated::Plan(plan) = outcome? else {
        tally::add(Counter::Fallbacks, 1);
        return Ok(None);
    };
    tally::add(Counter::Calibrated, 1);
    Ok(Some(plan).filter(|plan| {
        stock.has_the_relations_of(plan) && abilities::are_kept(request, stock, plan)
    }))
}

/// Makes the calibrated plan.
///
/// An index that can be approximate returns other rows than an exact plan does, and other rows again
/// at another place in the plan. So a query keeps its stock plan if either plan scans such an index.
pub fn calibrate(
    request: &Request,
    stock: &Plan,
    pricing: &Rc<Pricing>,
) -> Result<Calibrated, Raised> {
    if stock.has_an_approximate_scan() {
        return Ok(Calibrated::Refused(
            "it scans an index that can be approximate, so another plan could change the rows"
                .into(),
        ));
    }
    let _switches = KeepSwitches::new();
    let _costs = Costs::now().apply();
    // The stock planning has already sent the client the notices of any function that it ran.
    let muted = MutedNotices::new();
    // The context must not be freed while an error is in flight.
    let context = ManuallyDrop::new(MemoryContext::new());
    let attempt = errors::attempt(|| {
        let mut plan = pricing.during(|| request.plan_a_copy_in(&context))?;
        if pricing.disabled().contains(Feature::SubplanReruns) {
            let _inside = context.enter();
            plan.cache_subplans(request);
        }
        Ok(plan)
    })?;
    drop(muted);
    let context = ManuallyDrop::into_inner(context);
    let mut plan = match attempt {
        Attempt::Done(plan) => plan.owning(context),
        Attempt::Failed(error) => {
            // The message may hold a value, so the log gets only the SQLSTATE.
            let code = error.split(':').next().unwrap_or_default();
            log!("cvmtune: using the stock plan, as the calibrated planning failed ({code})");
            return Ok(Calibrated::Refused(format!(
                "the calibrated planning failed ({error})"
            )));
        }
    };
    if plan.has_an_approximate_scan() {
        return Ok(Calibrated::Refused(
            "the calibrated plan scans an index that can be approximate, which could change the rows".into(),
        ));
    }
    let disabled_nodes = |plan: &Plan| (plan.cost() / DISABLE_COST).floor();
    if !cfg!(feature = "pg18")
        && disabled_nodes(&plan) > disabled_nodes(stock)
        && paths::is_any_method_disabled()
    {
        return Ok(Calibrated::Refused(
            "the penalties are large enough to override an enable_* setting".into(),
        ));
    }
    plan.take_jit_from(stock);
    if pricing.disabled().contains(Feature::Jit) {
        plan.drop_jit();
    }
    Ok(Calibrated::Plan(plan))
}
