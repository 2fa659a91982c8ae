//! Stores a measurement as `units.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cvmtune_model::{Name, Setting, Units};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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
    pub cpu_tuple_cost: f64,
    pub tuple_ns: Interval,
    /// The time of one cost unit.
    pub cost_unit_ns: f64,
    pub rounds: usize,
    pub estimates: BTreeMap<Setting, Estimate>,
    /// The reason that the page costs leave storage out, if they do.
    pub cached_only: Option<String>,
    pub storage: Option<Storage>,
    pub reads: Option<Shares>,
    pub(super) totals: Totals,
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
        let stored = Self::load(state_dir).context("move that file away to measure anew")?;
        if !self.is_whole() && stored.is_some_and(|stored| stored.is_whole()) {
            return Ok(false);
        }
        stored::write(&Self::path(state_dir), self).map(|()| true)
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
        if let Some(earlier) =
            earlier.filter(|earlier| self.cached_only.is_some() && earlier.includes_storage())
        {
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

    pub fn includes_storage(&self) -> bool {
        self.cached_only.is_none() && self.units()[Setting::SeqPageCost].is_some()
    }
}
