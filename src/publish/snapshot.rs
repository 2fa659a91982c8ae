//! All that the daemon knows at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use cvmtune_model::{Parameters, Setting};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::health::Healths;
use super::history::History;
use super::totals::Totals;
use crate::calibrate::{Excess, Profile, Tuned};
use crate::platform::Detection;
use crate::postgres::extension::Extension;
use crate::postgres::units::Measurement;
use crate::sample::{Pool, SystemReadings};

/// `/status.json`, which `doctor` reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub release: String,
    pub pid: u32,
    pub segment: String,
    pub platform: Detection,
    pub parameters: Option<Parameters>,
    pub measured_at: Option<Timestamp>,
    /// Whether the profile was measured under CPU pressure, and awaits a quiet moment.
    pub provisional: bool,
    /// What `cvmtune tune` stored, if it can be used here.
    pub tuned: Option<Tuned>,
    pub excess: Option<Excess>,
    /// Its peak is that of the last minute.
    pub pool: Option<Pool>,
    /// Absent without a connection, and while PostgreSQL is away.
    pub extension: Option<Extension>,
    /// What the daemon reads.
    pub sources: Healths,
    /// What it does: write the segment, store the profile, load the config and the baseline.
    pub tasks: Healths,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sweeps {
    pub measured: u64,
    pub failed: u64,
    pub put_off: u64,
}

#[derive(Debug, Clone)]
pub struct Snapshot {
    pub status: Status,
    pub profile: Option<Profile>,
    pub units: Option<Measurement>,
    /// As the last visit saw them, less those that the daemon's role or database overrides.
    pub server_settings: BTreeMap<Setting, f64>,
    pub setting_changes: BTreeMap<Setting, u64>,
    pub settings_left_alone: BTreeSet<Setting>,
    pub parameter_changes: u64,
    pub sweeps: Sweeps,
    pub bounced_share: Option<f64>,
    pub counter_factor: Option<f64>,
    pub totals: Totals,
    pub history: History,
    pub sweep_period: Duration,
    pub is_bouncing_forced: bool,
    pub system: Option<SystemReadings>,
}

impl Snapshot {
    pub fn new(platform: Detection, segment: &Path) -> Self {
        Self {
            status: Status {
                version: 1,
                release: env!("CARGO_PKG_VERSION").into(),
                pid: std::process::id(),
                segment: segment.display().to_string(),
                platform,
                parameters: None,
                measured_at: None,
                provisional: false,
                tuned: None,
                excess: None,
                pool: None,
                extension: None,
                sources: Healths::new(),
                tasks: Healths::new(),
            },
            profile: None,
            units: None,
            setting_changes: BTreeMap::new(),
            settings_left_alone: BTreeSet::new(),
            parameter_changes: 0,
            sweeps: Sweeps::default(),
            bounced_share: None,
            counter_factor: None,
            totals: Totals::default(),
            history: History::default(),
            server_settings: BTreeMap::new(),
            sweep_period: Duration::from_hours(1),
            is_bouncing_forced: false,
            system: None,
        }
    }

    /// Why PostgreSQL cannot be getting parameters from this daemon, if it cannot.
    pub fn fault(&self) -> Option<&str> {
        let Status {
            parameters,
            sources,
            tasks,
            ..
        } = &self.status;
        let (health, otherwise) = match parameters {
            None => (
                sources.get("probes"),
                Some("the first sweep has not finished"),
            ),
            Some(_) => (tasks.get("segment"), None),
        };
        let why_not = health.and_then(|health| health.why_not.as_ref());
        why_not.map(|why| why.cause.as_str()).or(otherwise)
    }
}
