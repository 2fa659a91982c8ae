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

/// What is known of a statement before it is planned.
#[derive(Clone, Copy)]
pub struct Triage {
    key: Option<Key>,
    pub is_surely_stock: bool,
}

impl Triage {
    /// Every statement passes here, outside any guard: it must neither panic nor raise an error.
    pub fn of(request: &Request) -> Self {
        let mode = settings::mode();
        if mode == Mode::Off || request.is_cursor() {
            return Self {
                key: None,
                is_surely_stock: true,
            };
        }
        let key = request.statement_text().map(Key::of);
        let is_cheap = key.is_some_and(|key| key.has_always_cost_under(settings::above_cost()));
        Self {
            key,
            is_surely_stock: is_cheap || mode == Mode::Observe && !tally::is_observation_due(),
        }
    }

    pub fn note(self, stock: &Plan) {
        if let Some(key) = self.key {
            key.note(stock.cost());
        }
    }
}

pub fn choose(request: &Request, triage: Triage) -> Result<Plan, Raised> {
    let (mode, above_cost) = (settings::mode(), settings::above_cost());
    let note = |stock: &Plan| triage.note(stock);
    let Some(parameters) = (!triage.is_surely_stock)
        .then(settings::parameters)
        .flatten()
    else {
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
