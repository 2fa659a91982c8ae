//! When a statement is planned a second time, and which plan it then runs.

use std::rc::Rc;
use std::time::Instant;

use cvmtune_model::cost::Prices;
use pgrx::log;

use super::cheap::Key;
use super::{Plan, Request};
use crate::paths::{self, KeepSwitches, Pricing};
use crate::server::errors::{self, Attempt, Raised};
use crate::settings::{self, Mode};
use crate::tally::{self, Counter};

/// What a method that is switched off adds to a plan's cost, before 18.
const DISABLE_COST: f64 = 1e10;

pub enum Calibrated {
    Plan(Plan),
    /// Why the stock plan stands.
    Refused(String),
}

pub fn choose(request: &Request) -> Result<Plan, Raised> {
    let mode = settings::mode();
    if mode == Mode::Off || request.is_cursor() {
        return request.plan_in_place();
    }
    let above_cost = settings::above_cost();
    let key = request.statement_text().map(Key::of);
    let note = |stock: &Plan| key.into_iter().for_each(|key| key.note(stock.cost()));
    let is_wanted = !key.is_some_and(|key| key.has_always_cost_under(above_cost))
        && (mode == Mode::Always || tally::is_observation_due());
    let Some(parameters) = is_wanted.then(settings::parameters).flatten() else {
        return request.plan_in_place().inspect(note);
    };

    tally::add(Counter::Copied, 1);
    let stock = request.plan_a_copy().inspect(note)?;
    if stock.cost() < above_cost {
        return Ok(stock);
    }
    let started = Instant::now();
    if mode == Mode::Observe {
        // Before it as well, so that other backends do not all observe meanwhile.
        tally::put_off_observing(started.elapsed());
    }
    let stock = stock.compact();
    let pricing = Rc::new(Pricing::new(Prices::from(&parameters)));
    let outcome = calibrate(request, &stock, &pricing);
    if mode == Mode::Observe {
        tally::put_off_observing(started.elapsed());
    }
    tally::add(Counter::Passes, pricing.passes());
    let Calibrated::Plan(calibrated) = outcome? else {
        tally::add(Counter::Fallbacks, 1);
        return Ok(stock);
    };

    let is_different = calibrated.shape() != stock.shape();
    let (plan, plannings, differences) = match mode {
        Mode::Always => (calibrated, Counter::Calibrated, Counter::Changed),
        _ => (stock, Counter::Observed, Counter::WouldChange),
    };
    tally::add(plannings, 1);
    tally::add(differences, is_different.into());
    Ok(plan)
}

pub fn calibrate(
    request: &Request,
    stock: &Plan,
    pricing: &Rc<Pricing>,
) -> Result<Calibrated, Raised> {
    let _switches = KeepSwitches::new();
    let mut plan = match errors::attempt(|| pricing.during(|| request.plan_a_copy()))? {
        Attempt::Done(plan) => plan,
        Attempt::Failed(error) => {
            let reason = format!("the calibrated planning failed ({error})");
            log!("cvmtune: using the stock plan, as {reason}");
            return Ok(Calibrated::Refused(reason));
        }
    };
    let disabled_nodes = |plan: &Plan| (plan.cost() / DISABLE_COST).floor();
    if !cfg!(feature = "pg18")
        && paths::is_any_method_disabled()
        && disabled_nodes(&plan) > disabled_nodes(stock)
    {
        return Ok(Calibrated::Refused(
            "the penalties are large enough to override an enable_* setting".into(),
        ));
    }
    plan.take_jit_from(stock);
    if request.has_parameters() {
        plan.take_root_cost_from(stock);
    }
    Ok(Calibrated::Plan(plan))
}
