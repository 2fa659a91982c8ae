//! When a statement is planned a second time, and which plan it then runs.

use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cvmtune_model::cost::Prices;
use pgrx::log;

use super::cheap::Key;
use super::plan::Arena;
use super::{Costs, Plan, Request};
use crate::paths::{self, KeepSwitches, Pricing};
use crate::server;
use crate::server::errors::{self, Attempt, Raised};
use crate::settings::{self, Mode};
use crate::tally::{self, Counter};

/// What a method that is switched off adds to a plan's cost, before 18.
const DISABLE_COST: f64 = 1e10;

/// A statement is not observed if its stock planning took longer than this, or than one such
/// share of its timeout.
const SLOWEST_OBSERVED: Duration = Duration::from_millis(250);
const TIMEOUT_SHARES: u32 = 100;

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
        let key = request
            .statement_text()
            .map(|text| Key::of(text, request.has_values()));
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
    let Some((parameters, units)) = (!triage.is_surely_stock)
        .then(settings::parameters)
        .flatten()
    else {
        return request.plan_in_place().inspect(note);
    };

    tally::add(Counter::Copied, 1);
    let started = Instant::now();
    let stock = request.plan_a_copy().inspect(note)?;
    if stock.cost() < above_cost || mode == Mode::Observe && !may_observe(started.elapsed()) {
        return Ok(stock);
    }
    let stock = stock.compact();
    let pricing = Rc::new(
        Pricing::new(Prices::from(&parameters))
            .with_costs(Costs::measured(units, &stock).unwrap_or_default()),
    );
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

/// An observation gains the statement nothing, so it may not cost it much either.
fn may_observe(stock_took: Duration) -> bool {
    let limit = server::statement_timeout().map_or(SLOWEST_OBSERVED, |timeout| {
        SLOWEST_OBSERVED.min(timeout / TIMEOUT_SHARES)
    });
    stock_took <= limit && !server::is_in_parallel_mode() && tally::claim_observation(stock_took)
}

pub fn calibrate(
    request: &Request,
    stock: &Plan,
    pricing: &Rc<Pricing>,
) -> Result<Calibrated, Raised> {
    let _switches = KeepSwitches::new();
    let _costs = Costs::now().apply();
    // Freed only once no error is in flight.
    let arena = ManuallyDrop::new(Arena::new());
    let attempt = errors::attempt(|| pricing.during(|| request.plan_a_copy_in(&arena)))?;
    let arena = ManuallyDrop::into_inner(arena);
    let mut plan = match attempt {
        Attempt::Done(plan) => plan.owning(arena),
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
