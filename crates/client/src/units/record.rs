//! Stores a measurement as `units.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cvmtune_calibrate::{Check, Fit, ReadTimes};
use cvmtune_model::{Name, Setting, Units};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Identity;
use super::operators::Buffers;
use super::reads::{Shares, Totals};
use super::storage::Storage;
use crate::Interval;
use cvmtune_files::stored;

pub(super) const VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub version: u64,
    pub measured_at: Timestamp,
    pub server_version: String,
    /// Whether a standby took the measurement from its primary.
    pub imported: bool,
    /// The cluster that the units are for. Release 0.1.0 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Identity>,
    pub cpu_tuple_cost: f64,
    pub tuple_ns: Interval,
    /// The time of one cost unit.
    pub cost_unit_ns: f64,
    pub rounds: usize,
    pub estimates: BTreeMap<Setting, Estimate>,
    /// The reason that the page costs leave storage out, if they do.
    pub cached_only: Option<String>,
    /// The page costs without storage, in multiples of a tuple's time. Release 0.2.0 kept none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pages_in_buffers: Option<[f64; 2]>,
    pub storage: Option<Storage>,
    pub reads: Option<Shares>,
    pub(super) totals: Totals,
    /// The last fit that passed its check, which may be an earlier measurement's.
    pub prices: Option<FittedPrices>,
    /// Why this measurement gave no prices, if it tried to.
    pub failed_fit: Option<FailedFit>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FittedPrices {
    #[serde(flatten)]
    pub fit: Fit,
    pub buffers: Buffers,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedFit {
    pub cause: String,
    /// The checks are empty if the timings did not finish.
    pub checks: Vec<Check>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The value is a cost in tuples' time, or the cache's size in bytes.
    pub measured: Interval,
    pub is_recommended: bool,
    pub evidence: String,
}

impl Measurement {
    pub fn path(state_dir: &Path) -> PathBuf {
        state_dir.join("units.json")
    }

    pub fn read(path: &Path) -> Result<Self> {
        stored::read(path, VERSION)?.with_context(|| {
            format!(
                "{} does not exist; `cvmtune settings measure` writes it",
                path.display()
            )
        })
    }

    pub fn load(state_dir: &Path) -> Result<Option<Self>> {
        stored::read(&Self::path(state_dir), VERSION)
    }

    /// Returns false where it keeps a stored measurement that recommends more.
    pub fn save(&self, state_dir: &Path) -> Result<bool> {
        let stored = Self::load(state_dir).context("move that file away, and measure again")?;
        let stored = stored.filter(|stored| stored.other_cluster(self.cluster.as_ref()).is_none());
        if !self.is_whole() && stored.is_some_and(|stored| stored.is_whole()) {
            return Ok(false);
        }
        stored::write(&Self::path(state_dir), self).map(|()| true)
    }

    /// Returns the cluster that the units are for, if it is known not to be this one.
    pub fn other_cluster(&self, this: Option<&Identity>) -> Option<&Identity> {
        (self.cluster.as_ref()).filter(|own| this.is_some_and(|this| !own.is_same_cluster(this)))
    }

    pub fn into_imported(mut self) -> Self {
        // The cache's size describes the other machine's memory.
        self.estimates.remove(&Setting::EffectiveCacheSize);
        Self {
            imported: true,
            ..self
        }
    }

    /// Page costs without storage can be many times too low, so they replace none that have it.
    pub fn keeping_storage_of(mut self, earlier: Option<&Self>) -> Self {
        if let Some(earlier) = earlier.filter(|earlier| {
            self.cached_only.is_some()
                && earlier.includes_storage()
                && earlier.other_cluster(self.cluster.as_ref()).is_none()
        }) {
            for page in [Setting::SeqPageCost, Setting::RandomPageCost] {
                self.estimates.extend(
                    earlier
                        .estimates
                        .get(&page)
                        .map(|kept| (page, kept.clone())),
                );
            }
            (self.cached_only, self.storage, self.reads) = (None, earlier.storage, earlier.reads);
        }
        self
    }

    /// Takes the outcome of a fit. Prices that fail their check leave the earlier ones in force.
    pub(super) fn take_fit(&mut self, outcome: Result<FittedPrices>) {
        let (cause, checks) = match outcome {
            Ok(prices) if prices.fit.passes() => {
                return self.prices = Some(prices);
            }
            Ok(FittedPrices { fit, .. }) => (
                format!("they failed their check: {}", fit.score()),
                fit.checks,
            ),
            Err(error) => (format!("{error:#}"), Vec::new()),
        };
        self.failed_fit = Some(FailedFit { cause, checks });
    }

    /// The fit to publish. A price is a remainder of the units, so it needs all of them.
    pub fn fit(&self) -> Option<&Fit> {
        let fit = &self.prices.as_ref()?.fit;
        (self.is_whole() && fit.passes()).then_some(fit)
    }

    pub fn read_times(&self) -> Option<ReadTimes> {
        let storage = self.storage.filter(|_| self.is_whole())?;
        Some(ReadTimes {
            in_buffers: self.pages_in_buffers?,
            kernel_cache_ns: storage.kernel_cache_ns,
            storage_ns: [storage.sequential_ns.median, storage.random_ns.median],
        })
    }

    /// Whether an earlier release fitted its prices, and this one has not measured since.
    pub fn is_outdated(&self) -> bool {
        self.pages_in_buffers.is_none() && self.fit().is_some_and(Fit::is_outdated)
    }

    pub(super) fn major(&self) -> Option<&str> {
        (self
            .server_version
            .split(|letter: char| !letter.is_ascii_digit()))
        .next()
    }

    pub fn is_whole(&self) -> bool {
        self.estimates
            .values()
            .all(|estimate| estimate.is_recommended)
    }

    pub fn units(&self) -> Units {
        let recommended = self
            .estimates
            .iter()
            .filter(|(_, estimate)| estimate.is_recommended);
        recommended
            .map(|(&setting, estimate)| (setting, estimate.measured.median))
            .collect()
    }

    pub fn trusted_cost_unit_ns(&self) -> Option<f64> {
        Name::CostUnitNs
            .check(self.cost_unit_ns)
            .ok()
            .filter(|_| self.tuple_ns.is_narrow())
    }

    /// Whether each round gave units of its own, and not each group of rounds.
    pub fn is_of_a_loaded_server(&self) -> bool {
        self.rounds > super::queries::GROUPS
    }

    pub fn includes_storage(&self) -> bool {
        self.cached_only.is_none() && self.units()[Setting::SeqPageCost].is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_that_fail_their_check_are_shown_and_not_published() {
        let stored = include_str!("../../../../tests/fixtures/formats/units-v1-prices.json");
        let mut found: Measurement = serde_json::from_str(stored).unwrap();
        let good = found.prices.clone().unwrap();
        let mut bad = good.clone();
        bad.fit.checks[0].measured_ms *= 10.0;
        found.take_fit(Ok(bad.clone()));
        assert_eq!(found.fit(), Some(&good.fit));
        assert_eq!(found.failed_fit.as_ref().unwrap().checks, bad.fit.checks);

        // An edited file can hold a price that no fit gives.
        let prices = found.prices.as_mut().unwrap();
        prices.fit.access_ns.values_mut().next().unwrap().0[0] = -1.0;
        assert_eq!(found.fit(), None);
    }
}
