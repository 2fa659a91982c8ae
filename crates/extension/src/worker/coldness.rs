//! Times a replay as a client would meet it: with the reads from storage that a warm cache spares it.
//!
//! A plan's pages are those of the tables that it scans in order, and its other page accesses, up
//! to the size of the tables and indexes that those are in. The share that is read is the pages
//! that a client's mean run has read from storage, over the stock plan's pages. A table that is
//! scanned in order pays at least for its share that is not in memory. A read costs what the daemon
//! has measured, or else what the clients have waited for a page, and the live cost of its bounce
//! is added.
//!
//! With `log_min_messages = debug1`, the server logs each charge.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use cvmtune_model::work::{Coldness, Pages, Reads};
use pgrx::pg_sys::Oid;

use super::planning::Ready;
use crate::feed;
use crate::planner::Plan;
use crate::server::stopwatch::{self, Stopwatch};
use crate::server::{catalog, residency};

thread_local! {
    /// Each table's share that was not in memory before any replay had read it.
    static ABSENT: RefCell<HashMap<Oid, f64>> = RefCell::default();
}

/// What one sample's replays pay.
pub struct Charges {
    /// What a client's mean run of the stock plan reads.
    clients: Reads,
    stock_sizes: Pages,
    /// The stock plan's page accesses, once it has run to its end.
    stock_accesses: Cell<f64>,
}

impl Charges {
    pub fn new(clients: Reads, stock: &Plan) -> Self {
        Self {
            clients,
            stock_sizes: sizes(stock, clients),
            stock_accesses: Cell::new(f64::INFINITY),
        }
    }

    pub fn has_reads(&self) -> bool {
        self.clients.pages > 0.0
    }

    /// Looks at the plan's tables before it is first run.
    pub fn prepare_for(&self, plan: &Plan) {
        sizes(plan, self.clients);
    }

    /// Returns the work of `run`, with the plan's planning and its reads.
    pub fn time<T>(&self, ready: &Ready, is_stock: bool, run: impl FnOnce() -> T) -> (f64, T) {
        let (plan, known) = (ready.as_plan(), stopwatch::page_accesses());
        let (sizes, workers) = (sizes(&plan, self.clients), plan.workers());
        let stopwatch = Stopwatch::exact();
        let result = run();
        let work = stopwatch.work(workers, 0.0);
        let accesses = (stopwatch::page_accesses() - known) as f64;
        if is_stock {
            self.stock_accesses.set(accesses);
        }
        let stock = Pages::of(self.stock_accesses.get(), self.stock_sizes);
        let (live_costs, parameters) = (feed::live_costs(), feed::parameters());
        let prices = (live_costs.as_ref().zip(parameters))
            .map(|(costs, (parameters, _))| (&costs.prices, parameters.cost_unit_ns.value));
        let charge_ms = Coldness::of(self.clients, stock, prices).map_or(0.0, |coldness| {
            let Coldness { share, read_ms: [in_order_ms, random_ms], bounce_ms } = coldness;
            let read_pages = stopwatch.reads(work, workers).pages;
            let charge_ms = coldness.charge_ms(Pages::of(accesses, sizes), read_pages);
            pgrx::debug1!(
                "cvmtune: a replay pays {charge_ms:.3} ms for reads, at a share of {share:.2}, with {in_order_ms:.4} ms \
                 for a page in order, {random_ms:.4} at random and {bounce_ms:.4} for its bounce"
            );
            charge_ms
        });
        (ready.planning_ms + work.ms + charge_ms, result)
    }
}

fn sizes(plan: &Plan, clients: Reads) -> Pages {
    let mut sizes = Pages::default();
    if clients.pages == 0.0 {
        return sizes;
    }
    let pages = |relation| catalog::class(relation, |it| it.relpages.unsigned_abs()).unwrap_or(0);
    let [in_order, others] = plan.scanned();
    for &table in &in_order {
        let look = || residency::of(table, pages(table)).from_storage;
        let absent = ABSENT.with_borrow_mut(|all| *all.entry(table).or_insert_with(look));
        sizes.sequential += f64::from(pages(table));
        sizes.absent += absent * f64::from(pages(table));
    }
    sizes.random = others
        .difference(&in_order)
        .map(|&it| f64::from(pages(it)))
        .sum();
    sizes
}
