//! A snapshot holds all that the daemon knows at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use cvmtune_advisor::Status;
use cvmtune_advisor::findings::{self, Finding};
use cvmtune_model::Setting;
use jiff::Timestamp;

use super::history::History;
use super::totals::Totals;
use cvmtune_advisor::health::{Healths, Link};
use cvmtune_calibrate::Profile;
use cvmtune_telemetry::platform::Detection;
use cvmtune_telemetry::sample::SystemReadings;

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
    /// The settings at the last status poll, except those that the daemon's role or database overrides.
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
                small_host_pages: false,
                units: None,
                excess: None,
                pool: None,
                extension: None,
                sources: Healths::new(),
                tasks: Healths::new(),
            },
            profile: None,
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

    pub fn findings(&self, now: Timestamp) -> Vec<Finding> {
        findings::of_status(
            &self.status,
            self.sweep_period,
            self.is_bouncing_forced,
            now,
        )
    }

    /// Returns the cause if PostgreSQL cannot be getting parameters from this daemon.
    pub fn fault(&self) -> Option<&str> {
        let status = &self.status;
        match status.parameters {
            None => status
                .fault(&Link::PROBES)
                .or(Some("the first sweep has not finished")),
            Some(_) => status.fault(&Link::SEGMENT),
        }
    }
}
