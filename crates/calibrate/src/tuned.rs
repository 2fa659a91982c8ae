//! Parameters that won on the user's own queries. They scale the measured ones, and so stay live.
//!
//! They are stored as `tuned.json`, version 1, of at most 1 MiB: `version`, `tuned_at`, the four
//! values as they won, their `scales` from 1/256 to 256, and `hardware` as in the profile. A file
//! that is damaged, out of range, from a later release or from other hardware is left in place, and
//! none of it is used.

use anyhow::{Result, ensure};
use cvmtune_model::Name;
use cvmtune_model::cost::Prices;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// No search goes further than this from the value that it starts at.
const MOST_SCALE: f64 = 256.0;

/// The four tuned parameters. They won together, so they are used together or not at all.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Tuned {
    pub version: u64,
    pub tuned_at: Timestamp,
    /// The values as they won.
    #[serde(flatten)]
    pub values: FourParameters,
    /// What the measured values are multiplied by. An earlier release stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scales: Option<FourParameters>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FourParameters {
    pub cache_budget_bytes: f64,
    pub eta_dm: f64,
    pub eta_rmp: f64,
    pub alpha_rmp: f64,
}

impl FourParameters {
    fn from_fn(value: impl Fn(Name) -> f64) -> Self {
        Self {
            cache_budget_bytes: value(Name::CacheBudgetBytes),
            eta_dm: value(Name::EtaDm),
            eta_rmp: value(Name::EtaRmp),
            alpha_rmp: value(Name::AlphaRmp),
        }
    }

    fn of(prices: Prices) -> Self {
        Self {
            cache_budget_bytes: prices.cache_budget_bytes,
            eta_dm: prices.eta_dm,
            eta_rmp: prices.eta_rmp,
            alpha_rmp: prices.alpha_rmp,
        }
    }

    /// Returns `None` for the cost unit, which is never tuned.
    pub fn get(&self, name: Name) -> Option<f64> {
        match name {
            Name::CacheBudgetBytes => Some(self.cache_budget_bytes),
            Name::EtaDm => Some(self.eta_dm),
            Name::EtaRmp => Some(self.eta_rmp),
            Name::AlphaRmp => Some(self.alpha_rmp),
            Name::CostUnitNs => None,
        }
    }
}

impl Tuned {
    pub const VERSION: u64 = 1;

    /// `start` is what was published when the search began, under the `earlier` tuning if there was one.
    pub fn new(found: Prices, start: Prices, earlier: Option<&Self>) -> Self {
        let start = FourParameters::of(start);
        let mut tuned = Self {
            version: Self::VERSION,
            tuned_at: Timestamp::now(),
            values: FourParameters::of(found),
            scales: None,
        };
        tuned.scale_from(|name| {
            let earlier_scale = earlier.and_then(|it| it.scale(name)).unwrap_or(1.0);
            start.get(name).unwrap_or_default() / earlier_scale
        });
        tuned
    }

    /// Takes the scales that give its values from these measured ones.
    pub fn scale_from(&mut self, measured: impl Fn(Name) -> f64) {
        let scale = |name| match self.values.get(name).unwrap_or_default() / measured(name) {
            // Nothing scales a zero.
            scale if !scale.is_finite() => 1.0,
            scale => scale.clamp(1.0 / MOST_SCALE, MOST_SCALE),
        };
        self.scales = Some(FourParameters::from_fn(scale));
    }

    pub fn scale(&self, name: Name) -> Option<f64> {
        self.scales?.get(name)
    }

    /// Returns the value to publish. Until something is measured, it is the one that won.
    pub fn value(&self, name: Name, measured: Option<f64>) -> Option<f64> {
        let (least, most) = name.range().into_inner();
        let scaled = measured
            .zip(self.scale(name))
            .map(|(value, scale)| value * scale);
        (scaled.map(|value| value.max(least).min(most))).or(self.values.get(name))
    }

    pub fn check(&self) -> Result<()> {
        for name in Name::ALL {
            self.values.get(name).map(|it| name.check(it)).transpose()?;
            ensure!(
                (self.scale(name)).is_none_or(|it| (1.0 / MOST_SCALE..=MOST_SCALE).contains(&it)),
                "the scale of {} must be from 1/{MOST_SCALE} to {MOST_SCALE}",
                name.as_str()
            );
        }
        Ok(())
    }
}
