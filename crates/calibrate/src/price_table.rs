//! Makes the price table that is published, from the probes alone or from a fit.
//!
//! A fitted price has two parts. The in-cache part is CPU work, and stays as fitted, also when
//! `tune` multiplies the etas. The rest is stored as a number of misses: its time divided by that
//! of one miss when the daemon first saw the fit. Later sweeps, the counters and any override
//! therefore scale that part in proportion.
//!
//! Without a fit, a step of a hash join counts as one load, and an index descent or a heap fetch as
//! two. A load pays `eta_rmp × alpha_rmp` by the share that misses the cache, and `eta_rmp` by the
//! share that lies beyond the TLB's reach.

use cvmtune_model::Parameters;
use cvmtune_model::cost::{AccessPrices, Curve, LARGEST, Price, PriceTable, ReadCosts};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Fit;

/// What a second-level TLB covers on small pages. Server processors have 1,536 entries or more.
const TLB_REACH_BYTES: f64 = 1536.0 * 4096.0;

/// The probes' level when the daemon first saw a fit. The fitted prices move in proportion to it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FitLevel {
    pub fitted_at: Timestamp,
    /// The time of a load that misses both the cache and the TLB.
    pub miss_ns: f64,
    /// The time to stream a byte.
    pub byte_ns: f64,
}

/// What the measurement of the units found for a page, if it probed storage.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ReadTimes {
    /// `seq_page_cost` and `random_page_cost` in the buffers, in multiples of a tuple's time.
    pub in_buffers: [f64; 2],
    pub kernel_cache_ns: f64,
    /// The time of a read in order, and of one at random.
    pub storage_ns: [f64; 2],
}

impl ReadTimes {
    pub(super) fn costs(&self, unit_ns: f64) -> ReadCosts {
        let cost = |ns: f64| (ns / unit_ns) as f32;
        ReadCosts {
            in_buffers: self.in_buffers.map(|tuples| tuples as f32),
            kernel_cache: cost(self.kernel_cache_ns),
            storage: self.storage_ns.map(cost),
        }
    }
}

impl FitLevel {
    pub(super) fn new(fit: &Fit, measured: &Parameters) -> Self {
        let unit_ns = measured.cost_unit_ns.value;
        Self {
            fitted_at: fit.fitted_at,
            miss_ns: measured.eta_rmp.value * (1.0 + measured.alpha_rmp.value) * unit_ns,
            byte_ns: measured.eta_dm.value * unit_ns,
        }
    }
}

/// Prices only the loads that miss, so an access inside the cache and the TLB's reach is free.
pub(super) fn of_probes(measured: &Parameters, miss_shares: Curve) -> PriceTable {
    let alpha = measured.alpha_rmp.value;
    let share = |bytes: f64| {
        let past_the_tlb = (1.0 - TLB_REACH_BYTES / bytes).max(0.0);
        (past_the_tlb + alpha * miss_shares.at(bytes)) / (1.0 + alpha)
    };
    PriceTable {
        miss_shares,
        prices: AccessPrices::of(|access| Price {
            base: 0.0,
            misses: Curve::of(|bytes| access.random_loads() * share(bytes)),
        }),
        ..PriceTable::empty(measured.cache_budget_bytes.value)
    }
}

/// The extension multiplies misses by the live etas, which is what keeps a fit live.
///
/// A price keeps its proportion to a cost unit, so neither a load during the fit nor one during a
/// later measurement of the units moves it. Only an override does, which makes the two units differ.
pub(super) fn of_fit(
    probed: PriceTable,
    fit: &Fit,
    level: FitLevel,
    own_unit_ns: f64,
    unit_ns: f64,
) -> PriceTable {
    PriceTable {
        included_eta_dm: level.byte_ns / unit_ns,
        prices: AccessPrices::of(|access| {
            let ns = fit.access_ns.get(&access).copied().unwrap_or_default();
            let ns = Curve::of(|bytes| ns.at(bytes) * own_unit_ns / fit.cost_unit_ns);
            let base_ns = ns.at(0.0);
            Price {
                // On a busy machine, workers can take any time to start.
                base: ((base_ns / unit_ns) as f32).min(LARGEST),
                misses: Curve::of(|bytes| (ns.at(bytes) - base_ns).max(0.0) / level.miss_ns),
            }
        }),
        ..probed
    }
}
