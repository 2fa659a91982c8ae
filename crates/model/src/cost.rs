//! What each operator adds to its stock cost. `docs/cost-model.md` derives the terms.
//!
//! Sizes are in bytes, rows are one worker's for one execution, and costs are in planner units.

use crate::{Name, Parameters};

/// ε: how far a working set may pass the cache budget before it is charged.
const GRACE: f64 = 0.25;
/// F: the number of children of an index's inner page.
const FANOUT: f64 = 300.0;
/// The bytes that a hash table adds to each row.
const HASH_ENTRY_BYTES: f64 = 40.0;
const ALIGNMENT_BYTES: f64 = 8.0;

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Prices {
    pub cache_budget_bytes: f64,
    pub eta_dm: f64,
    pub eta_rmp: f64,
    pub alpha_rmp: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Charge {
    pub working_set_bytes: f64,
    /// The working set's overflow of the cache budget: the x in the formula of `datamovecost`.
    pub overflow: f64,
    pub datamovecost: f64,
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
    pub rows_out: f64,
}

impl Charge {
    pub fn total(&self) -> f64 {
        self.datamovecost + self.rmptcost
    }

    /// Whether the charge is zero, whatever `eta_dm` and `eta_rmp` are.
    pub fn is_free(&self) -> bool {
        self.overflow == 0.0 && self.accesses == 0.0
    }
}

impl Rows {
    pub fn bytes(self) -> f64 {
        self.count * self.width_bytes
    }
}

impl Table {
    /// The pages on which the given share of the tuples lie, if they are scattered.
    fn pages_touched(self, selectivity: f64) -> f64 {
        let (pages, fetches) = (self.pages.max(1.0), (selectivity * self.tuples).max(1.0));
        pages.min(2.0 * pages * fetches / (2.0 * pages + fetches))
    }
}

impl From<&Parameters> for Prices {
    fn from(parameters: &Parameters) -> Self {
        Self {
            cache_budget_bytes: parameters.cache_budget_bytes.value,
            eta_dm: parameters.eta_dm.value,
            eta_rmp: parameters.eta_rmp.value,
            alpha_rmp: parameters.alpha_rmp.value,
        }
    }
}

/// `divisor` is the number of workers that share a scan or a hash table, as the planner counts
/// them: 1 for a serial one.
impl Prices {
    /// Multiplies `eta_dm` and `eta_rmp` by `factor`, as far as their ranges allow.
    pub fn scaled(self, factor: f64) -> Self {
        Self {
            eta_dm: (self.eta_dm * factor).min(*Name::EtaDm.range().end()),
            eta_rmp: (self.eta_rmp * factor).min(*Name::EtaRmp.range().end()),
            ..self
        }
    }

    pub fn sequential_scan(&self, table: Table, divisor: f64) -> Charge {
        self.scan(table.pages * table.page_bytes, divisor)
    }

    pub fn bitmap_scan(&self, table: Table, selectivity: f64, divisor: f64) -> Charge {
        self.scan(table.pages_touched(selectivity) * table.page_bytes, divisor)
    }

    /// The charge for one probe of the index. The planner multiplies it by the rescans.
    pub fn index_scan(&self, table: Table, scan: IndexScan, divisor: f64) -> Charge {
        let index_pages = scan.index_pages.max(1.0);
        let touched_pages = (scan.selectivity * index_pages).max(1.0)
            + scan.heap_share * table.pages_touched(scan.selectivity);
        // Probes land anywhere, so their misses depend on the size of the whole index and table.
        let whole_bytes = (index_pages + scan.heap_share * table.pages) * table.page_bytes;
        let accesses = scan.rows_out * index_pages.log(FANOUT).max(1.0);
        let access_overflow = self.overflow(whole_bytes);
        Charge {
            accesses,
            access_overflow,
            rmptcost: self.rmptcost(accesses, access_overflow),
            ..self.scan(touched_pages * table.page_bytes, divisor)
        }
    }

    pub fn nested_loop(&self, outer: Rows, inner: Rows) -> Charge {
        self.moving(outer.bytes() + inner.bytes(), self.overflow(outer.bytes()))
    }

    pub fn merge_join(&self, outer: Rows, inner: Rows) -> Charge {
        self.holding(outer.bytes() + inner.bytes())
    }

    pub fn hash_join(&self, outer: Rows, inner: Rows, divisor: f64) -> Charge {
        let row_bytes = (inner.width_bytes / ALIGNMENT_BYTES).ceil() * ALIGNMENT_BYTES;
        let table_bytes = inner.count * divisor * (row_bytes + HASH_ENTRY_BYTES);
        let overflow = (table_bytes / self.cache_budget_bytes - 1.0).max(0.0);
        let build = self.moving(inner.bytes(), overflow);
        let accesses = inner.count + outer.count;
        Charge {
            accesses,
            access_overflow: overflow,
            rmptcost: self.rmptcost(accesses, overflow),
            // The build is a startup cost, or a plan with a LIMIT would escape most of it.
            startup: build.datamovecost + self.rmptcost(inner.count, overflow),
            ..build
        }
    }

    pub fn materialize(&self, held: Rows) -> Charge {
        self.holding(held.bytes())
    }

    pub fn memoize(&self, entries: f64, each: Rows) -> Charge {
        self.holding(entries * each.bytes())
    }

    fn scan(&self, bytes: f64, divisor: f64) -> Charge {
        let whole = self.holding(bytes);
        Charge {
            datamovecost: whole.datamovecost / divisor,
            ..whole
        }
    }

    fn holding(&self, bytes: f64) -> Charge {
        self.moving(bytes, self.overflow(bytes))
    }

    fn moving(&self, working_set_bytes: f64, overflow: f64) -> Charge {
        Charge {
            working_set_bytes,
            overflow,
            datamovecost: working_set_bytes * self.eta_dm * miss_share(overflow),
            ..Charge::default()
        }
    }

    fn rmptcost(&self, accesses: f64, overflow: f64) -> f64 {
        accesses * self.eta_rmp * (1.0 + self.alpha_rmp * miss_share(overflow))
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
mod tests;
