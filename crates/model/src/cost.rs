//! What each operator adds to its stock cost. The terms follow Table 2 of Zhang, Li and Sabek,
//! "Query Cost Model Calibration in Confidential Virtual Machines" (`arXiv:2606.26385`).
//!
//! Sizes are in bytes, rows are one worker's for one execution, and costs are in planner units.
//!
//! # The terms
//!
//! ```text
//! datamovecost(ws, r)  = ws · (min(η_dm, η_mem) − η_fit) · σ(r) + reads
//! rmptcost(step, a, r) = a · (base(step) + misses(step, r) · η_rmp · (1 + α_rmp))
//!
//! ws      the working set: pages × block size of a table, or rows × width of a result
//! r       the size of the data over which the accesses are spread
//! a       the number of times that a step runs
//! η_dm    the cost of moving a byte
//! η_rmp   the cost of a TLB miss; if it is 0, all of rmptcost is 0
//! α_rmp   what a cache miss adds to an access, as a ratio
//! σ       the share of loads that miss the cache
//! base    a step's cost when the data is in the CPU's cache
//! misses  the number of a step's loads that miss the cache
//! η_mem   the measured η_dm of memory; the rest of η_dm is for bouncing, which only reads pay
//! η_fit   η_dm when the prices were fitted, or 0 without a fit
//! ```
//!
//! The daemon publishes `σ` and `misses` as curves over `r`, so no price depends on the cache
//! budget `C`. Overriding `C` shifts the curves in proportion. When only the four parameters are
//! known, `base` is 0, `misses` is one or two loads times `σ`, and `σ` follows from the overflow
//! `x`:
//!
//! ```text
//! x(r) = max(0, r / C − 1.25)
//! σ(r) = x / (1 + x)
//! ```
//!
//! The modules `scans`, `joins` and `reads` give each operator's inputs. The terms price all memory
//! traffic, on a plain VM too: they are not the isolated cost of encryption or of the RMP.
//!
//! # Where this departs from the paper, or fills a gap
//!
//! - The paper gives no `σ` and no parameter's value. The measured curve replaces its `W_L3`, as a
//!   guest gets far less cache than its reported L3.
//! - An access inside the cache pays `base` and no `η_rmp`, as it causes no TLB miss. Charging
//!   every hash probe at least `η_rmp` makes nested loops win.
//! - The paper has one price for every access. Here each step has its own, since an index probe
//!   takes several times as long as a hash probe.
//! - The paper counts rows × height accesses for an index scan. Here it pays one descent and the
//!   heap fetches, since a scan descends once however many rows it returns.
//! - Bitmap scans, nested loops, Memoize, merge joins and their sorts, batches and joined rows have
//!   an `rmptcost` too. If only one operator paid for such work, plans would shift to the others.
//! - The paper charges `η_dm` to every large working set. Here only pages from storage, and spills
//!   that reach it, pay for bouncing, since data in memory never passes through a bounce buffer.
//! - The paper's scans have no `rmptcost`. But a scan of a wide table takes three or four times
//!   what the units say, and charging only probes in full moves plans from indexes to scans.
//! - The paper's accesses are all random. Rows in runs, hot keys and keys in order pay less here,
//!   since they share pages or find them in the cache.
//! - A nested loop or a merge join adds no term for an index. The index scan carries its own, which
//!   PostgreSQL multiplies by the rescans.
//! - An index scan's working set is what one probe reads, or the whole table would be charged on
//!   every rescan. Whether a probe misses still depends on the size of the whole index or table.
//! - Starting parallel workers has a price, because under the measured units the default
//!   `parallel_setup_cost` stands for about half of the real time.
//! - The startup cost includes a hash join's build, a sort and an index descent, or a plan with a
//!   `LIMIT` would escape them.
//! - Each partition has its own working set, so a table of many small ones is charged little.
//! - Aggregates, and sorts outside a merge join, have no term. The paper has none, and the path
//!   hooks do not see them. Charging operators 2.5 times as much gained nothing: it moved the
//!   totals of three workloads by -2.1% to +5.8%.

mod joins;
mod reads;
mod scans;
mod scatter;
mod table;

pub use joins::{Join, Key, Memory, Rows};
pub use reads::{ReadCosts, Residency};
pub use scans::{Columns, IndexScan, OuterKeys, Table};
pub use scatter::scatter;
pub use table::{Access, AccessPrices, Curve, KNOT_BYTES, LARGEST, Price, PriceTable};

use crate::{Name, Parameters, Source};

/// Raise this when a formula changes. A stored winner with prices is then planned again, as the same
/// prices may no longer give its plan.
pub const FORMULAS_VERSION: u32 = 2;

/// ε: how far a working set may pass the cache budget before it is charged.
const GRACE: f64 = 0.25;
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

impl Charge {
    pub fn total(&self) -> f64 {
        self.datamovecost + self.rmptcost
    }

    /// Whether the charge is zero, and nothing overflows the cache.
    pub fn is_free(&self) -> bool {
        self.overflow == 0.0 && self.access_overflow == 0.0 && self.total() == 0.0
    }

    /// The charge for doing the same work `count` times, or a share of it.
    pub fn times(self, count: f64) -> Self {
        Self {
            datamovecost: self.datamovecost * count,
            accesses: self.accesses * count,
            rmptcost: self.rmptcost * count,
            startup: self.startup * count,
            ..self
        }
    }

    /// What each term of this charge has more than that of a charge which is paid already.
    pub fn beyond(self, paid: Self) -> Self {
        Self {
            datamovecost: (self.datamovecost - paid.datamovecost).max(0.0),
            rmptcost: (self.rmptcost - paid.rmptcost).max(0.0),
            ..Self::default()
        }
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

impl Prices {
    pub fn new(parameters: &Parameters, mut table: Option<PriceTable>) -> Self {
        let eta_dm = parameters.eta_dm;
        // Without a fit, a value that someone has chosen is all that prices moving data in memory.
        if let Some(table) = &mut table
            && table.included_eta_dm == 0.0
            && eta_dm.source > Source::Adjusted
        {
            table.memory_eta_dm = eta_dm.value;
        }
        Self {
            cache_budget_bytes: parameters.cache_budget_bytes.value,
            eta_dm: eta_dm.value,
            eta_rmp: parameters.eta_rmp.value,
            alpha_rmp: parameters.alpha_rmp.value,
            formula: table.map_or(Formula::Knee, Formula::Table),
        }
    }

    /// Multiplies both terms by `factor`, as far as the etas' ranges allow.
    pub fn scaled(self, factor: f64) -> Self {
        let eta_dm = |value: f64| (value * factor).min(*Name::EtaDm.range().end());
        Self {
            eta_dm: eta_dm(self.eta_dm),
            eta_rmp: (self.eta_rmp * factor).min(*Name::EtaRmp.range().end()),
            ..self.with_table(|table| PriceTable {
                memory_eta_dm: eta_dm(table.memory_eta_dm),
                ..table.scaled(factor)
            })
        }
    }

    /// Leaves out what was measured as a remainder of the measured units, for use without them.
    pub fn without_units(self) -> Self {
        self.with_table(|table| table.scaled(0.0))
    }

    /// What `parallel_setup_cost` really is.
    pub fn worker_start(&self) -> Charge {
        self.accesses(Access::WorkerStart, 1.0, 0.0)
    }

    fn with_table(mut self, change: impl FnOnce(PriceTable) -> PriceTable) -> Self {
        if let Formula::Table(table) = &mut self.formula {
            *table = change(*table);
        }
        self
    }

    fn holding(&self, bytes: f64) -> Charge {
        self.moving(bytes, bytes)
    }

    /// `datamovecost` in memory, where the bytes miss as often as they would among `resident_bytes`.
    fn moving(&self, working_set_bytes: f64, resident_bytes: f64) -> Charge {
        let overflow = self.overflow(resident_bytes);
        let (eta_dm, share) = match &self.formula {
            Formula::Table(table) => (
                (self.eta_dm.min(table.memory_eta_dm) - table.included_eta_dm).max(0.0),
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
            access_overflow: if is_random && count > 0.0 {
                overflow
            } else {
                0.0
            },
            rmptcost: count * (base + misses * self.eta_rmp * (1.0 + self.alpha_rmp)),
            ..Charge::default()
        }
    }

    /// The same, where `warm_share` of them land within `warm_bytes` that earlier ones have loaded.
    fn partly_warm(
        &self,
        access: Access,
        (count, bytes): (f64, f64),
        (warm_share, warm_bytes): (f64, f64),
    ) -> Charge {
        self.accesses(access, count * (1.0 - warm_share), bytes)
            + self.accesses(access, count * warm_share, warm_bytes.min(bytes))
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
mod reading_tests;
#[cfg(test)]
mod tests;
