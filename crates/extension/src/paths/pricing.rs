//! The state of one calibrated planning, and which one is under way.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use cvmtune_model::cost::Prices;
use pgrx::pg_sys::Oid;

use super::charge::Charges;
use super::ledger::{Entry, Outcome, Uncharged};
use super::nodes::Path;
use super::overrides::Switches;
use crate::planner::Costs;
use crate::scoped::{Scoped, Slot};

thread_local! {
    static SLOT: Slot<Pricing> = const { Slot::new(None) };
}
static CURRENT: Scoped<Pricing> = Scoped::new(&SLOT);

pub struct Pricing {
    pub(super) prices: Prices,
    /// Only notes what the stock paths would be charged.
    pub(super) is_survey: bool,
    ledger: Option<RefCell<Vec<Entry>>>,
    /// The measured units, and the costs that they replace.
    costs: Option<[Costs; 2]>,
    passes: Cell<u64>,
    /// During a pass, the switches that it replaced.
    users_switches: Cell<Option<Switches>>,
    /// Scans that the planner made for an Append alone, and that are charged already.
    pub(super) reparameterized: RefCell<HashSet<Path>>,
}

impl Pricing {
    pub fn new(prices: Prices) -> Self {
        Self {
            prices,
            is_survey: false,
            ledger: None,
            costs: None,
            passes: Cell::new(0),
            users_switches: Cell::new(None),
            reparameterized: RefCell::default(),
        }
    }

    pub fn with_ledger(prices: Prices) -> Self {
        Self {
            ledger: Some(RefCell::default()),
            ..Self::new(prices)
        }
    }

    pub fn survey(prices: Prices) -> Self {
        Self {
            is_survey: true,
            ..Self::with_ledger(prices)
        }
    }

    pub fn with_costs(self, measured: Option<Costs>) -> Self {
        Self {
            costs: measured.map(|measured| [measured, Costs::now()]),
            ..self
        }
    }

    /// Applies to the paths that are made while `plan` runs.
    pub fn during<T>(self: &Rc<Self>, plan: impl FnOnce() -> T) -> T {
        let _current = CURRENT.set(Some(self.clone()));
        let _replaced = self.costs.map(|[measured, _]| measured.apply());
        plan()
    }

    pub fn passes(&self) -> u64 {
        self.passes.get()
    }

    pub fn take_ledger(&self) -> Vec<Entry> {
        self.ledger.as_ref().map(RefCell::take).unwrap_or_default()
    }

    /// Runs one pass, under the user's switches as `narrow` leaves them.
    pub(super) fn pass(
        &self,
        narrow: impl FnOnce(Switches) -> Switches,
        make_paths: impl FnOnce(),
    ) {
        self.passes.set(self.passes.get() + 1);
        let users = Switches::now();
        self.users_switches.set(Some(users));
        let _switched = narrow(users).apply();
        make_paths();
        self.users_switches.set(None);
    }

    /// Adds the path's penalty to its cost, and returns that.
    pub(super) fn charge(&self, path: Path, table: Option<Oid>) -> f64 {
        let Some(charges) = Charges::of(path, &self.prices) else {
            return 0.0;
        };
        if !self.is_survey {
            path.add_cost(charges.own.startup, charges.total());
        }
        self.note(path, table, Ok(charges));
        charges.total()
    }

    pub(super) fn is_free(&self, path: Path) -> bool {
        Charges::of(path, &self.prices).is_none_or(|charges| charges.is_free())
    }

    pub(super) fn leave(&self, path: Path, table: Option<Oid>, why: Uncharged) {
        self.note(path, table, Err(why));
    }

    fn note(&self, path: Path, table: Option<Oid>, outcome: Outcome) {
        if let Some(ledger) = &self.ledger {
            let entry = Entry::new(path, table, outcome);
            ledger.borrow_mut().extend(entry);
        }
    }
}

pub(super) fn current() -> Option<Rc<Pricing>> {
    CURRENT.get()
}

pub fn is_pricing() -> bool {
    CURRENT.is_set()
}

/// A user's function can plan in the middle of a pass, and must see none of it. Dropping the
/// result puts the pass back.
pub fn set_aside() -> Option<impl Sized> {
    let pricing = CURRENT.get()?;
    let switched = pricing.users_switches.get().map(Switches::apply);
    let replaced = pricing
        .costs
        .map(|[measured, originals]| originals.where_still(measured).apply());
    Some((switched, replaced, CURRENT.set(None)))
}
