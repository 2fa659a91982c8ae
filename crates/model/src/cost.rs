//! What each operator adds to its stock cost. `docs/cost-model.md` derives the terms.
//!
//! Sizes are in bytes, rows are one worker's for one execution, and costs are in planner units.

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
