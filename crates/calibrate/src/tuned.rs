//! Parameters that won on the user's own queries.

use cvmtune_model::cost::Prices;
use cvmtune_model::{Name, OutOfRange};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The four tuned parameters. They won together, so they are used together or not at all.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Tuned {
    pub version: u64,
    pub tuned_at: Timestamp,
    pub cache_budget_bytes: f64,
    pub eta_dm: f64,
    pub eta_rmp: f64,
    pub alpha_rmp: f64,
}

impl Tuned {
    pub const VERSION: u64 = 1;

    pub fn new(prices: Prices) -> Self {
        Self {
            version: Self::VERSION,
            tuned_at: Timestamp::now(),
            cache_budget_bytes: prices.cache_budget_bytes,
            eta_dm: prices.eta_dm,
            eta_rmp: prices.eta_rmp,
            alpha_rmp: prices.alpha_rmp,
        }
    }

    /// Returns the tuned value, or `None` for the cost unit, which is never tuned.
    pub fn value(&self, name: Name) -> Option<f64> {
        match name {
            Name::CacheBudgetBytes => Some(self.cache_budget_bytes),
            Name::EtaDm => Some(self.eta_dm),
            Name::EtaRmp => Some(self.eta_rmp),
            Name::AlphaRmp => Some(self.alpha_rmp),
            Name::CostUnitNs => None,
        }
    }

    pub fn check(&self) -> Result<(), OutOfRange> {
        let mut checked =
            (Name::ALL.into_iter()).filter_map(|name| Some(name.check(self.value(name)?)));
        checked.try_for_each(|value| value.map(drop))
    }
}
