//! The formulas of release 0.1.0, under which every access pays `eta_rmp`, even inside the cache.
//! A verdict that was stored then needs them to make the plan that won.

use super::{Charge, IndexScan, Prices, Rows, miss_share};

/// F: the number of children of an index's inner page.
const FANOUT: f64 = 300.0;

impl Prices {
    pub(super) fn flat_index_accesses(&self, scan: IndexScan, whole_bytes: f64) -> Charge {
        let accesses = scan.rows_out * scan.index_pages.max(1.0).log(FANOUT).max(1.0);
        let access_overflow = self.overflow(whole_bytes);
        Charge {
            accesses,
            access_overflow,
            rmptcost: self.flat_rmptcost(accesses, access_overflow),
            ..Charge::default()
        }
    }

    pub(super) fn flat_hash_join(&self, outer: Rows, inner: Rows, table_bytes: f64) -> Charge {
        let overflow = (table_bytes / self.cache_budget_bytes - 1.0).max(0.0);
        let datamovecost = inner.bytes() * self.eta_dm * miss_share(overflow);
        let accesses = inner.count + outer.count;
        Charge {
            working_set_bytes: inner.bytes(),
            overflow,
            datamovecost,
            accesses,
            access_overflow: overflow,
            rmptcost: self.flat_rmptcost(accesses, overflow),
            startup: datamovecost + self.flat_rmptcost(inner.count, overflow),
        }
    }

    fn flat_rmptcost(&self, accesses: f64, overflow: f64) -> f64 {
        accesses * self.eta_rmp * (1.0 + self.alpha_rmp * miss_share(overflow))
    }
}
