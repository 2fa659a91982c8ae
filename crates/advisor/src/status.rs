//! Defines the facts that the daemon reports about itself.

use std::collections::BTreeMap;

use cvmtune_calibrate::{Excess, Tuned};
use cvmtune_client::extension::Extension;
use cvmtune_client::settings::proved::Proved;
use cvmtune_client::units::Measurement;
use cvmtune_model::Parameters;
use cvmtune_probe::Uncertainty;
use cvmtune_telemetry::platform::Detection;
use cvmtune_telemetry::sample::{Pool, Reading, Unavailable};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::advice::RecentPast;
use crate::health::{Healths, Link};
use crate::overhead::Breakdown;

/// The daemon serves this as `/status.json`, which `doctor` reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub release: String,
    pub pid: u32,
    pub segment: String,
    pub platform: Detection,
    pub parameters: Option<Parameters>,
    /// The interval of each parameter, or the reason that it has none.
    #[serde(default)]
    pub intervals: BTreeMap<String, Uncertainty>,
    pub measured_at: Option<Timestamp>,
    /// Whether the profile was measured under CPU pressure, and awaits a quiet moment.
    pub provisional: bool,
    /// The parameters that `cvmtune tune` stored, if they can be used here.
    pub tuned: Option<Tuned>,
    /// Whether the probes found that huge pages leave at least half of the translation time.
    #[serde(default)]
    pub small_host_pages: bool,
    /// The stored cost units and prices.
    pub units: Option<Measurement>,
    pub excess: Option<Excess>,
    /// The bounce buffer pool, with its peak over the last minute.
    pub pool: Option<Pool>,
    /// The extension is absent without a connection, and while PostgreSQL is down.
    pub extension: Option<Extension>,
    /// Where PostgreSQL's time went in about the last minute, or else why that is not known.
    pub overhead: Option<Breakdown>,
    pub overhead_unknown: Option<Unavailable>,
    /// What the advice rests on.
    #[serde(default)]
    pub recent_past: RecentPast,
    #[serde(default)]
    pub proved: Proved,
    /// The health of each source that the daemon reads.
    pub sources: Healths,
    /// The health of each of the daemon's tasks, such as writing the segment or loading the config.
    pub tasks: Healths,
    /// The same for each named cluster. Only the default cluster's status has these.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub clusters: BTreeMap<String, Status>,
}

impl Status {
    pub fn breakdown(&self) -> Reading<Breakdown> {
        let unread =
            || Unavailable::without_fix("the daemon has not read PostgreSQL's processes yet");
        (self.overhead.clone()).ok_or_else(|| self.overhead_unknown.clone().unwrap_or_else(unread))
    }

    /// Says what the cost settings have saved, in whole sentences.
    pub fn saving_of_settings(&self) -> Vec<String> {
        let none = "No proved cost settings are in force. `cvmtune settings apply` or settings.feed proves some.";
        let none = self.proved.in_force.is_none().then(|| none.into());
        none.into_iter().chain(self.proved.describe()).collect()
    }

    /// Returns the cause if a source or a task is known not to work.
    pub fn fault(&self, link: &Link) -> Option<&str> {
        let health = self.sources.get(link).or(self.tasks.get(link))?;
        Some(&health.why_not.as_ref()?.cause)
    }
}
