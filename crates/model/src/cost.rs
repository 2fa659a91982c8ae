//! What each operator adds to its stock cost. `docs/cost-model.md` derives the terms.
//!
//! Sizes are in bytes, rows are one worker's for one execution, and costs are in planner units.

mod table;

pub use table::{Access, AccessPrices, Curve, KNOT_BYTES, Price, PriceTable};

use crate::{Name, Parameters};

/// Raise this when a formula changes. A stored winner with prices is then planned again, as the same
/// prices may no longer give its plan.
pub const FORMULAS_VERSION: u32 = 1;

/// ε: how far a working set may pass the cache budget before it is charged.
const GRACE: f64 = 0.25;
/// The bytes that a hash table or a sort adds to each row.
const ENTRY_BYTES: f64 = 40.0;
/// The bytes that Memoize adds to each key.
const MEMOIZE_ENTRY_BYTES: f64 = 100.0;
const ALIGNMENT_BYTES: f64 = 8.0;
const CACHE_LINE_BYTES: f64 = 64.0;

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Prices {
    pub cache_budget_bytes: f64,
    pub eta_dm: f64,
    pub eta_rmp: f64,
    pub alpha_rmp: f64,
    #[cfg_attr(feature = "serde", serde(default))]
    pub formula: Formula,
}

/// How the four parameters become the price of an access.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[allow(
    clippy::large_enum_variant,
    reason = "prices live in shared memory, where a box cannot"
)]
pub enum Formula {
    /// Only the four parameters are known, so the share that misses follows from the budget.
    /// Prices from release 0.1.0 are read as these: it stored no formula, and 0.2.0 named its `flat`.
    #[default]
    #[cfg_attr(feature = "serde", serde(alias = "flat"))]
    Knee,
    /// The daemon has measured the curves.
    Table(PriceTable),
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Charge {
    pub working_set_bytes: f64,
    /// The working set's overflow of the cache budget: the x in the formula of `datamovecost`.
    pub overflow: f64,
    pub datamovecost: f64,
    /// The random accesses. A fitted `rmptcost` also prices other steps, such as a rescan.
    pub accesses: f64,
    /// The accessed data's overflow of the cache budget: the x in the formula of `rmptcost`.
    pub access_overflow: f64,
    pub rmptcost: f64,
    /// The part of the total that is paid before the first row.
    pub startup: f64,
}

/// An intermediate result.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rows {
    pub count: f64,
    pub width_bytes: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Table {
    pub pages: f64,
    pub tuples: f64,
    pub page_bytes: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IndexScan {
    pub index_pages: f64,
    /// The share of the table's tuples that one probe finds in the index.
    pub selectivity: f64,
    /// The share of the heap that the scan must visit. It is under 1 only for an index-only scan.
    pub heap_share: f64,
    /// How closely the table's order follows the index's, from -1 to 1, as in `pg_stats`.
    pub correlation: f64,
    /// Whether a nested loop runs the scan once for each outer row.
    pub is_rescanned: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Join {
    pub outer: Rows,
    pub inner: Rows,
    pub rows_out: f64,
}

/// What a sort or a merge join compares first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Key {
    /// The type has a collation.
    Text,
    Other,
}

impl Charge {
    pub fn total(&self) -> f64 {
        self.datamovecost + self.rmptcost
    }

    /// Whether the charge is zero, and nothing overflows the cache.
    pub fn is_free(&self) -> bool {
        self.overflow == 0.0 && self.access_overflow == 0.0 && self.total() == 0.0
    }

    fn before_the_first_row(self) -> Self {
        Self {
            startup: self.total(),
            ..self
        }
    }
}

impl std::ops::Add for Charge {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            working_set_bytes: self.working_set_bytes + other.working_set_bytes,
            overflow: self.overflow.max(other.overflow),
            datamovecost: self.datamovecost + other.datamovecost,
            accesses: self.accesses + other.accesses,
            access_overflow: self.access_overflow.max(other.access_overflow),
            rmptcost: self.rmptcost + other.rmptcost,
            startup: self.startup + other.startup,
        }
    }
}

impl Rows {
    pub fn bytes(self) -> f64 {
        self.count * self.width_bytes
    }

    /// A row's size in a hash table or a sort.
    fn entry_bytes(self) -> f64 {
        (self.width_bytes / ALIGNMENT_BYTES).ceil() * ALIGNMENT_BYTES + ENTRY_BYTES
    }
}

impl Table {
    fn fetches(self, selectivity: f64) -> f64 {
        (selectivity * self.tuples).max(1.0)
    }

    /// The pages on which the given share of the tuples lie, if they are scattered.
    fn pages_touched(self, selectivity: f64) -> f64 {
        let (pages, fetches) = (self.pages.max(1.0), self.fetches(selectivity));
        pages.min(2.0 * pages * fetches / (2.0 * pages + fetches))
    }
}

impl IndexScan {
    /// Probes land anywhere, so their misses depend on the size of the whole index and table.
    fn whole_bytes(self, table: Table) -> f64 {
        (self.index_pages.max(1.0) + self.heap_share * table.pages) * table.page_bytes
    }

    /// The times that the scan turns to another page, where its stock cost has no page for that.
    ///
    /// The planner charges for each page once, however often a scan returns to it. For a rescan
    /// it spreads that over all the rescans, so next to nothing is left of it.
    fn unpaid_fetches(self, table: Table, scattered: f64) -> f64 {
        let in_order = (self.selectivity * table.pages).max(1.0);
        let [scattered, in_order] = match self.is_rescanned {
            true => [scattered, in_order],
            false => [scattered - table.pages_touched(self.selectivity), 0.0],
        };
        // The planner weighs the two cases in the same way.
        let order = self.correlation.powi(2).min(1.0);
        self.heap_share * (order * in_order + (1.0 - order) * scattered).max(0.0)
    }
}

/// `divisor` is the number of workers that share a scan or a hash table, as the planner counts
/// them: 1 for a serial one.
impl Prices {
    pub fn new(parameters: &Parameters, table: Option<PriceTable>) -> Self {
        Self {
            cache_budget_bytes: parameters.cache_budget_bytes.value,
            eta_dm: parameters.eta_dm.value,
            eta_rmp: parameters.eta_rmp.value,
            alpha_rmp: parameters.alpha_rmp.value,
            formula: table.map_or(Formula::Knee, Formula::Table),
        }
    }

    /// Multiplies both terms by `factor`, as far as the etas' ranges allow.
    pub fn scaled(self, factor: f64) -> Self {
        Self {
            eta_dm: (self.eta_dm * factor).min(*Name::EtaDm.range().end()),
            eta_rmp: (self.eta_rmp * factor).min(*Name::EtaRmp.range().end()),
            ..self.scaling_the_table(factor)
        }
    }

    /// Leaves out what was fitted as a remainder of the measured units, for use without them.
    pub fn without_units(self) -> Self {
        self.scaling_the_table(0.0)
    }

    fn scaling_the_table(mut self, factor: f64) -> Self {
        if let Formula::Table(table) = &mut self.formula {
            *table = table.scaled(factor);
        }
        self
    }

    pub fn sequential_scan(&self, table: Table, divisor: f64) -> Charge {
        self.scan(table.pages * table.page_bytes, divisor)
    }

    /// `scan` describes the whole bitmap, whatever indexes it is made from.
    pub fn bitmap_scan(&self, table: Table, scan: IndexScan, divisor: f64) -> Charge {
        let (pages, whole_bytes) = (
            table.pages_touched(scan.selectivity),
            scan.whole_bytes(table),
        );
        let start = self.accesses(Access::BitmapProbe, 1.0, 0.0)
            + self.accesses(Access::IndexDescent, 1.0, whole_bytes);
        let fetches = scan.unpaid_fetches(table, pages) / divisor;
        self.scan(pages * table.page_bytes, divisor)
            + start.before_the_first_row()
            + self.accesses(Access::HeapFetch, fetches, whole_bytes)
    }

    /// The charge for one probe of the index. The planner multiplies it by the rescans.
    pub fn index_scan(&self, table: Table, scan: IndexScan, divisor: f64) -> Charge {
        let touched_pages = (scan.selectivity * scan.index_pages.max(1.0)).max(1.0)
            + scan.heap_share * table.pages_touched(scan.selectivity);
        let (moved, whole_bytes) = (
            self.scan(touched_pages * table.page_bytes, divisor),
            scan.whole_bytes(table),
        );
        let descent = self.accesses(Access::IndexDescent, 1.0, whole_bytes);
        let fetches = scan.unpaid_fetches(table, table.fetches(scan.selectivity)) / divisor;
        moved
            + descent.before_the_first_row()
            + self.accesses(Access::HeapFetch, fetches, whole_bytes)
    }

    pub fn nested_loop(&self, join: Join) -> Charge {
        self.loop_over(join, join.outer.count * join.inner.count)
    }

    /// A semi-join or an anti-join through an index needs only the first row that a probe finds.
    pub fn nested_loop_to_first_match(&self, join: Join) -> Charge {
        self.loop_over(join, join.outer.count)
    }

    fn loop_over(&self, join: Join, pairs: f64) -> Charge {
        let Join { outer, inner, .. } = join;
        // Each pair pays what a probe of a tiny hash table does. Otherwise a side that is
        // estimated at one row would turn a hash join into a loop, at no limit to the harm.
        let like_a_probe = Charge {
            accesses: 0.0,
            ..self.accesses(Access::HashProbe, pairs, 0.0)
        };
        self.moving(outer.bytes() + inner.bytes(), outer.bytes())
            + like_a_probe
            + self.accesses(Access::Rescan, pairs, inner.bytes())
            + self.accesses(Access::JoinedRow, join.rows_out, 0.0)
    }

    /// A sort below the join is [charged apart](Self::sort).
    pub fn merge_join(&self, join: Join, key: Key) -> Charge {
        let Join { outer, inner, .. } = join;
        let rows_in = outer.count + inner.count;
        self.holding(outer.bytes() + inner.bytes())
            + self.comparisons(Access::MergedRow, key, rows_in, 0.0)
            + self.accesses(Access::JoinedRow, join.rows_out, 0.0)
    }

    pub fn sort(&self, rows: Rows, key: Key) -> Charge {
        let count = rows.count * rows.count.max(2.0).log2();
        let bytes = rows.count * rows.entry_bytes();
        (self.comparisons(Access::SortComparison, key, count, bytes)).before_the_first_row()
    }

    fn comparisons(&self, access: Access, key: Key, count: f64, bytes: f64) -> Charge {
        let of_text = if key == Key::Text { count } else { 0.0 };
        self.accesses(access, count, bytes) + self.accesses(Access::TextComparison, of_text, bytes)
    }

    /// With several `batches`, one is in memory at a time, and the others wait in files.
    pub fn hash_join(&self, join: Join, divisor: f64, batches: f64) -> Charge {
        let Join { outer, inner, .. } = join;
        let table_bytes = inner.count * divisor * inner.entry_bytes();
        let batches = batches.max(1.0);
        let lines = |rows: Rows| rows.count * (rows.entry_bytes() / CACHE_LINE_BYTES).max(1.0);
        let spill =
            |rows| self.accesses(Access::HashSpill, lines(rows) * (1.0 - 1.0 / batches), 0.0);
        let batch_bytes = table_bytes / batches;
        let build = self.moving(inner.bytes(), table_bytes)
            + self.accesses(Access::HashBuild, lines(inner), batch_bytes)
            + spill(inner);
        // The build is a startup cost, or a plan with a LIMIT would escape most of it.
        build.before_the_first_row()
            + self.accesses(Access::HashProbe, outer.count, batch_bytes)
            + spill(outer)
            + self.accesses(Access::JoinedRow, join.rows_out, 0.0)
    }

    pub fn materialize(&self, held: Rows) -> Charge {
        self.holding(held.bytes())
    }

    /// Memoize is a hash table of `entries` keys, each with the rows of one rescan.
    pub fn memoize(&self, entries: f64, each: Rows, lookups: f64) -> Charge {
        let table_bytes = entries * (MEMOIZE_ENTRY_BYTES + each.count * each.entry_bytes());
        self.holding(entries * each.bytes())
            + self.accesses(Access::MemoizeLookup, lookups, 0.0)
            + self.accesses(Access::HashProbe, lookups, table_bytes)
            + self.accesses(Access::HashBuild, entries * (1.0 + each.count), table_bytes)
    }

    fn scan(&self, bytes: f64, divisor: f64) -> Charge {
        let whole = self.holding(bytes);
        Charge {
            datamovecost: whole.datamovecost / divisor,
            ..whole
        }
    }

    fn holding(&self, bytes: f64) -> Charge {
        self.moving(bytes, bytes)
    }

    /// `datamovecost`, where the bytes miss as often as they would among `resident_bytes`.
    fn moving(&self, working_set_bytes: f64, resident_bytes: f64) -> Charge {
        let overflow = self.overflow(resident_bytes);
        let (eta_dm, share) = match &self.formula {
            Formula::Table(table) => (
                (self.eta_dm - table.included_eta_dm).max(0.0),
                table.miss_shares.at(self.shifted(table, resident_bytes)),
            ),
            Formula::Knee => (self.eta_dm, miss_share(overflow)),
        };
        Charge {
            working_set_bytes,
            overflow,
            datamovecost: working_set_bytes * eta_dm * share,
            ..Charge::default()
        }
    }

    /// `rmptcost` for `count` accesses among `bytes` of data.
    fn accesses(&self, access: Access, count: f64, bytes: f64) -> Charge {
        let overflow = self.overflow(bytes);
        let (base, misses) = match &self.formula {
            Formula::Knee => (0.0, access.random_loads() * miss_share(overflow)),
            Formula::Table(table) => {
                let price = &table.prices[access];
                let misses = price.misses.at(self.shifted(table, bytes));
                (price.base.into(), misses)
            }
        };
        // Setting `eta_rmp` to 0 switches the whole term off.
        let base = if self.eta_rmp > 0.0 { base } else { 0.0 };
        let is_random = access.random_loads() > 0.0;
        Charge {
            accesses: if is_random { count } else { 0.0 },
            access_overflow: if is_random { overflow } else { 0.0 },
            rmptcost: count * (base + misses * self.eta_rmp * (1.0 + self.alpha_rmp)),
            ..Charge::default()
        }
    }

    /// The size that misses on the table's curves as `bytes` does under this budget.
    fn shifted(&self, table: &PriceTable, bytes: f64) -> f64 {
        bytes * (table.cache_budget_bytes / self.cache_budget_bytes)
    }

    fn overflow(&self, bytes: f64) -> f64 {
        (bytes / self.cache_budget_bytes - (1.0 + GRACE)).max(0.0)
    }
}

/// σ: the share of accesses that miss the cache at this overflow.
fn miss_share(overflow: f64) -> f64 {
    overflow / (1.0 + overflow)
}

#[cfg(test)]
mod moving_tests;
#[cfg(test)]
mod tests;
