//! The state of one calibrated planning, and which one is under way.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use cvmtune_model::cost::{Formula, Prices};
use cvmtune_model::{Disabled, PlanConfig, Units};
use pgrx::pg_sys::Oid;

use super::charge::{Charger, Charges};
use super::cost_trace::{Entry, Outcome, Uncharged};
use super::lookups::Lookups;
use super::nodes::{Address, Level, Path};
use super::overrides::{self, Features, Switches};
use super::rows::Corrections;
use crate::scoped::{Scoped, Slot};
use crate::server::Costs;

thread_local! {
    static SLOT: Slot<Pricing> = const { Slot::new(None) };
}
static CURRENT: Scoped<Pricing> = Scoped::new(&SLOT);

const FREE: Prices = Prices {
    cache_budget_bytes: f64::MAX,
    eta_dm: 0.0,
    eta_rmp: 0.0,
    alpha_rmp: 0.0,
    formula: Formula::Knee,
};

pub struct Pricing {
    prices: Prices,
    lookups: Lookups,
    /// Whether paths are charged. If not, no path is made twice.
    pub(super) has_penalties: bool,
    pub(super) corrections: Option<Corrections>,
    /// What the plan does without, and those features as the user has set them.
    disabled: Option<(Disabled, Features)>,
    /// Whether to only record what the stock paths would be charged, and leave their costs.
    pub(super) is_dry_run: bool,
    cost_trace: Option<RefCell<Vec<Entry>>>,
    /// The measured units, and the costs that they replace.
    costs: Option<[Costs; 2]>,
    passes: Cell<u64>,
    /// During a pass, the switches that it replaced.
    users_switches: Cell<Option<Switches>>,
    /// Scans that the planner made for an Append alone, and that are charged already.
    pub(super) reparameterized: RefCell<HashSet<Address>>,
}

impl Pricing {
    /// `measured` holds the costs that the config's units give, or `None` to keep the server's.
    pub fn of(config: &PlanConfig, measured: Option<Costs>) -> Self {
        let prices = config.prices.unwrap_or(FREE);
        let prices = measured.map_or(prices.without_units(), |_| prices);
        Self {
            prices,
            lookups: Lookups::new(prices.charges_reads()),
            has_penalties: config.prices.is_some(),
            corrections: Corrections::new(config.row_counts),
            disabled: (!config.disabled.is_empty()).then(|| (config.disabled, Features::now())),
            is_dry_run: false,
            cost_trace: None,
            costs: measured.map(|measured| [measured, Costs::now()]),
            passes: Cell::new(0),
            users_switches: Cell::new(None),
            reparameterized: RefCell::default(),
        }
    }

    pub fn with_cost_trace(self) -> Self {
        Self {
            cost_trace: self.has_penalties.then(RefCell::default),
            ..self
        }
    }

    /// Keeps the stock costs, but charges as the calibrated planning would.
    pub fn dry_run(config: &PlanConfig) -> Self {
        let has_units = config.units != Units::default();
        let stock = Self::of(
            &PlanConfig::calibrated(config.prices, Units::default()),
            None,
        );
        let prices = (config.prices.filter(|_| has_units)).unwrap_or(stock.prices);
        Self {
            is_dry_run: true,
            prices,
            lookups: Lookups::new(prices.charges_reads()),
            ..stock.with_cost_trace()
        }
    }

    pub fn disabled(&self) -> Disabled {
        self.disabled
            .map(|(disabled, _)| disabled)
            .unwrap_or_default()
    }

    /// Applies this pricing to the paths that are made while `plan` runs.
    pub fn during<T>(self: &Rc<Self>, plan: impl FnOnce() -> T) -> T {
        let _current = CURRENT.set(Some(self.clone()));
        let _replaced = self.costs.map(|[measured, _]| measured.apply());
        let _raised = overrides::raise_setup_cost(self.setup_cost());
        let _disabled = self.disabled.map(|(it, _)| Features::disable(it));
        plan()
    }

    fn setup_cost(&self) -> f64 {
        match self.is_dry_run {
            true => 0.0,
            false => self.prices.worker_start().total(),
        }
    }

    pub fn passes(&self) -> u64 {
        self.passes.get()
    }

    pub fn take_cost_trace(&self) -> Option<Vec<Entry>> {
        self.cost_trace.as_ref().map(RefCell::take)
    }

    /// Runs one pass, under the user's switches as `narrow` leaves them.
    pub(super) fn pass<T>(
        &self,
        narrow: impl FnOnce(Switches) -> Switches,
        make_paths: impl FnOnce() -> T,
    ) -> T {
        self.passes.set(self.passes.get() + 1);
        let users = Switches::now();
        self.users_switches.set(Some(users));
        let _switched = narrow(users).apply();
        let made = make_paths();
        self.users_switches.set(None);
        made
    }

    pub(super) fn charges(&self, level: Level, path: Path) -> Option<Charges> {
        let (prices, lookups) = (&self.prices, &self.lookups);
        Charger {
            prices,
            lookups,
            level,
        }
        .charges(path)
    }

    /// Adds the path's penalty to its cost, and returns the penalty.
    pub(super) fn charge(&self, level: Level, path: Path) -> f64 {
        let Some(charges) = self.charges(level, path) else {
            return 0.0;
        };
        if !self.is_dry_run {
            path.add_cost(charges.own.startup, charges.total());
        }
        self.note(path, level.table_of(path), Ok(charges));
        charges.total()
    }

    pub(super) fn is_free(&self, level: Level, path: Path) -> bool {
        self.charges(level, path)
            .is_none_or(|charges| charges.is_free())
    }

    pub(super) fn leave(&self, path: Path, table: Option<Oid>, why: Uncharged) {
        self.note(path, table, Err(why));
    }

    fn note(&self, path: Path, table: Option<Oid>, outcome: Outcome) {
        if let Some(cost_trace) = &self.cost_trace {
            let entry = Entry::new(path, table, outcome);
            cost_trace.borrow_mut().extend(entry);
        }
    }
}

pub(super) fn current() -> Option<Rc<Pricing>> {
    CURRENT.get()
}

pub fn is_pricing() -> bool {
    CURRENT.is_set()
}

/// Suspends the current pricing until the result is dropped. A user's function can plan a query in
/// the middle of a pass, and that planning must not be affected.
pub fn suspend_pricing() -> Option<impl Sized> {
    let pricing = CURRENT.get()?;
    let switched = pricing.users_switches.get().map(Switches::apply);
    let restored = (pricing.disabled).map(|(disabled, users)| users.apply_to(disabled));
    let replaced = pricing
        .costs
        .map(|[measured, originals]| originals.where_still(measured).apply());
    let lowered = overrides::lower_setup_cost(pricing.setup_cost());
    // A tuple is dropped from its first field on.
    Some((restored, switched, replaced, lowered, CURRENT.set(None)))
}
