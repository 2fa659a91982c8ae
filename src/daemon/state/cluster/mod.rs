//! Holds what the daemon keeps for each of the host's clusters: its segment, its units and its connection.

mod extension;
mod overhead;
mod tuned;
mod units;
mod verdicts;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Instant;

use cvmtune_model::Parameters;
use cvmtune_segment::{Contents, Resource, WriteError, Writer};
use jiff::Timestamp;
use tracing::info;

pub(super) use self::overhead::MachineCosts;
use super::note;
use crate::daemon::config::Config;
use crate::daemon::places;
use crate::publish::{ClusterSnapshot, History};
use cvmtune_advisor::health::{self, Health, Healths, Link};
use cvmtune_calibrate::{Live, Policy, Profile, Tuned};
use cvmtune_files::config::ClusterName;
use cvmtune_files::stored::{self, Watch};
use cvmtune_report::text;
use cvmtune_telemetry::sample::{DiskTraffic, KernelReadings};

pub struct Cluster {
    name: ClusterName,
    /// The config, with this cluster chosen.
    config: Config,
    policy: Policy,
    state_dir: PathBuf,
    segment: PathBuf,
    /// It is absent while the segment cannot be locked.
    writer: Option<Writer>,
    has_noted_address: bool,
    live: Live,
    units: units::UnitsState,
    following: verdicts::Following,
    tuned_file: Watch,
    tuned: Option<Tuned>,
    server: extension::Polled,
    parameters: Option<Parameters>,
    parameter_changes: u64,
    counter_factor: Option<f64>,
    history: History,
    overhead: overhead::OverheadState,
    sources: Healths,
    tasks: Healths,
}

impl Cluster {
    /// `segment` and `state_dir` are the default cluster's.
    pub(super) fn new(
        config: &Config,
        segment: &Path,
        state_dir: &Path,
        profile: Option<&Profile>,
    ) -> Self {
        let name = config.chosen_name();
        let segment = places::cluster_segment(segment, &name);
        if name.named().is_some() {
            info!("cluster {name}: segment {}", segment.display());
            // Whatever stores a file there reports a failure.
            let _ = places::make_cluster_dir(state_dir, &name);
        }
        let profile = profile.map(|it| it.of_cluster(name.named()));
        let published = profile.as_ref().and(cvmtune_segment::read(&segment).ok());
        let policy = config.policy();
        Self {
            live: Live::new(
                profile.as_ref(),
                published.map(|it| it.contents.parameters),
                &policy,
            ),
            policy,
            config: config.clone(),
            state_dir: places::cluster_dir(state_dir, &name),
            name,
            segment,
            writer: None,
            has_noted_address: false,
            units: Default::default(),
            following: Default::default(),
            tuned_file: Watch::default(),
            tuned: None,
            server: Default::default(),
            parameters: None,
            parameter_changes: 0,
            counter_factor: None,
            history: History::default(),
            overhead: Default::default(),
            sources: Healths::new(),
            tasks: Healths::new(),
        }
    }

    pub(super) fn with_writer(mut self, writer: Writer) -> Self {
        self.writer = Some(writer);
        self
    }

    pub(super) fn configure(&mut self, config: Config) {
        if config.chosen().dsn != self.config.chosen().dsn {
            self.forget_server();
        }
        if !config.is_feeding() {
            self.forget_task(Link::FEED);
        }
        (self.server.next_poll, self.server.next_facts) = (None, None);
        self.policy = config.policy();
        self.config = config;
        self.units.retry_now();
    }

    /// Writes the parameters and a heartbeat. Returns whether the profile has changed, and must be stored.
    pub(super) fn publish(
        &mut self,
        machine: Option<&mut Profile>,
        pressure: Option<Resource>,
    ) -> bool {
        self.follow_stored_units();
        let profile = machine.as_ref().map(|it| it.of_cluster(self.name.named()));
        self.follow_stored_tuning(profile.as_ref());
        let parameters = self.live.update(profile.as_ref(), &self.policy);
        if parameters != self.parameters {
            self.parameter_changes += u64::from(self.parameters.is_some());
            info!(
                cluster = self.name.named(),
                "publishing {}",
                parameters.map_or("nothing".into(), describe)
            );
        }
        self.parameters = parameters;
        let units = self
            .units
            .measurement
            .as_ref()
            .map(|it| it.units())
            .unwrap_or_default();
        if let Some(parameters) = parameters {
            let contents = Contents {
                parameters,
                units,
                table: self.live.table(profile.as_ref(), &self.policy),
                measured_at_unix_seconds: profile
                    .as_ref()
                    .map(|it| it.measured_at)
                    .map(Timestamp::as_second),
                pressure,
            };
            let written = self.write(&contents).map_err(Into::into);
            let fix =
                "make the segment's directory writable by the daemon, with room for one small file";
            self.note_task(Link::SEGMENT, Health::of_outcome(&written, fix));
        }
        machine
            .zip(profile)
            .is_some_and(|(machine, own)| self.keep_references(machine, own))
    }

    fn write(&mut self, contents: &Contents) -> Result<(), WriteError> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            absent => absent.insert(Writer::lock(&self.segment)?),
        };
        writer.publish(contents)
    }

    fn keep_references(&self, machine: &mut Profile, mut own: Profile) -> bool {
        own.counters = self.live.counter_state();
        if !own.provisional {
            self.live.note_references(&mut own, &self.policy);
        }
        machine.keep_references(self.name.named(), &own)
    }

    /// Returns the share of a scan that is bounced.
    pub(super) fn take_readings(
        &mut self,
        readings: &KernelReadings,
        disks: &BTreeMap<String, DiskTraffic>,
    ) -> f64 {
        let counts = readings.of_cluster(&self.name);
        self.live.observe(readings, counts, disks, &self.policy);
        for (link, health) in health::of_postgres(counts) {
            note(&mut self.sources, self.name.named(), link, health);
        }
        let counters = self
            .live
            .counter_state()
            .filter(|_| self.policy.follow_counters);
        self.counter_factor = counters.map(|state| state.factor);
        self.history.add(Instant::now(), readings, counts);
        self.live.bounced_share(&self.policy)
    }

    /// Only `doctor` and `status` need the note, and they report a missing one.
    pub fn note_address(&mut self, address: SocketAddr) {
        let note = places::address_note(&self.segment);
        if self.writer.is_some() && !(self.has_noted_address && note.exists()) {
            self.has_noted_address =
                stored::replace(&note, format!("{address}\n").as_bytes()).is_ok();
        }
    }

    pub(super) fn snapshot(&self) -> ClusterSnapshot {
        ClusterSnapshot {
            segment: self.segment.display().to_string(),
            parameters: self.parameters,
            parameter_changes: self.parameter_changes,
            tuned: self.tuned,
            units: self.units.measurement.clone(),
            extension: self.server.extension.clone(),
            sources: self.sources.clone(),
            tasks: self.tasks.clone(),
            server_settings: self.server.settings.clone(),
            setting_changes: self.units.setting_changes.clone(),
            settings_left_alone: self.units.left_alone.clone(),
            proved: self.units.proved.clone(),
            server_facts: self.server.facts.clone(),
            counter_factor: self.counter_factor,
            history: self.history.clone(),
            overhead: self.overhead.shown.clone(),
            recent_past: self.overhead.past.clone(),
        }
    }

    fn forget_task(&mut self, link: Link) {
        self.tasks.remove(&link);
    }

    fn note_task(&mut self, link: Link, health: Health) {
        note(&mut self.tasks, self.name.named(), link, health);
    }
}

/// The segment stays behind, for PostgreSQL to hold.
impl Drop for Cluster {
    fn drop(&mut self) {
        if self.writer.is_some() {
            let _ = std::fs::remove_file(places::address_note(&self.segment));
        }
    }
}

fn describe(parameters: Parameters) -> String {
    let each = parameters.iter().map(|(name, parameter)| {
        format!(
            "{}={} ({})",
            name.as_str(),
            text::number(parameter.value),
            parameter.source.as_str()
        )
    });
    each.collect::<Vec<_>>().join(" ")
}
