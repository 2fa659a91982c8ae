//! Holds what the daemon knows, and changes it on each event.

mod advice;
mod cluster;
mod pressure;
mod view;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use cvmtune_segment::Writer;
use jiff::{Timestamp, ZonedDateTime};
use tracing::{info, warn};

pub use self::cluster::Cluster;
use self::cluster::MachineCosts;
use super::config::Config;
use super::schedule::{Decision, Schedule};
use super::store;
use crate::publish::{AdviceFacts, Sweeps, Totals};
use cvmtune_advisor::health::{self, Health, Healths, Link};
use cvmtune_advisor::overhead::{Activity, Costs};
use cvmtune_calibrate::Profile;
use cvmtune_files::config::ClusterName;
use cvmtune_probe::Sweep;
use cvmtune_report::text;
use cvmtune_telemetry::platform::{self, Detection, Hardware};
use cvmtune_telemetry::sample::{
    DiskTraffic, Disks, KernelReadings, Pressure, SystemReadings, Unavailable,
};

pub struct DaemonState {
    pub config: Config,
    pub clusters: BTreeMap<ClusterName, Cluster>,
    platform: Detection,
    is_bouncing: bool,
    profile: Option<Profile>,
    baseline: Option<Profile>,
    state_dir: PathBuf,
    /// The default cluster's segment.
    segment: PathBuf,
    pub has_unsaved_profile: bool,
    schedule: Schedule,
    /// The last decision, which during a sweep is the one that started it.
    decision: Decision,
    /// The disks are dropped while no bounces are read, so that the next interval is not a long one.
    disks: Option<Disks>,
    sweeps: Sweeps,
    bounced_share: Option<f64>,
    totals: Totals,
    system: Option<SystemReadings>,
    for_advice: AdviceFacts,
    sources: Healths,
    tasks: Healths,
}

impl DaemonState {
    pub fn new(
        config: Config,
        detection: Detection,
        segment: &Path,
        writer: Writer,
        state_dir: PathBuf,
    ) -> Self {
        let profile = store::restore_profile(&state_dir, &Hardware::here());
        let age = profile
            .as_ref()
            .and_then(|profile| profile.age(Timestamp::now()));
        if let Some(age) = age {
            info!("using the stored profile, measured {} ago", text::age(age));
        }
        let is_provisional = profile.as_ref().is_some_and(|profile| profile.provisional);
        let probes = profile.as_ref().ok_or_else(|| {
            Unavailable::new("the first sweep has not finished", "wait a few seconds")
        });
        let sources = [(Link::PROBES, Health::of(&probes))].into();
        let default = Cluster::new(&config, segment, &state_dir, profile.as_ref());
        let mut state = Self {
            config: Config::default(),
            clusters: [(ClusterName::DEFAULT, default.with_writer(writer))].into(),
            is_bouncing: platform::is_bouncing(detection.technology),
            platform: detection,
            profile,
            baseline: None,
            state_dir,
            segment: segment.into(),
            has_unsaved_profile: false,
            schedule: Schedule::new(Instant::now(), age.filter(|_| !is_provisional)),
            decision: Decision::NotDue,
            disks: None,
            sweeps: Sweeps::default(),
            bounced_share: None,
            totals: Totals::default(),
            system: None,
            for_advice: Default::default(),
            sources,
            tasks: Healths::new(),
        };
        state.configure(Ok(config));
        state
    }

    /// A config that did not load leaves the old one in force.
    pub fn configure(&mut self, loaded: Result<Config>) {
        self.note_task(
            "config",
            Health::of_outcome(
                &loaded,
                "fix the file and reload; the old config is in force",
            ),
        );
        let Ok(config) = loaded else {
            return;
        };
        self.baseline = None;
        match config.probes.baseline.as_deref().map(store::read_profile) {
            Some(baseline) => {
                self.note_task(
                    Link::BASELINE,
                    Health::of_outcome(&baseline, "fix probes.baseline and reload"),
                );
                self.baseline = baseline.ok();
            }
            None => self.forget_task(Link::BASELINE),
        }
        self.configure_clusters(&config);
        self.read_facts_for_advice();
        self.config = config;
        self.schedule.retry_now();
    }

    fn configure_clusters(&mut self, config: &Config) {
        let mut before = std::mem::take(&mut self.clusters);
        for config in config.of_each_cluster() {
            let name = config.chosen_name();
            let new = || {
                Cluster::new(
                    &config,
                    &self.segment,
                    &self.state_dir,
                    self.profile.as_ref(),
                )
            };
            let mut cluster = before.remove(&name).unwrap_or_else(new);
            cluster.configure(config);
            self.clusters.insert(name, cluster);
        }
    }

    /// Brings each cluster's parameters up to date and writes them, with a heartbeat, to its segment.
    pub fn publish(&mut self) {
        let pressure =
            pressure::scarce_resource(self.stalls(), self.totals.pool(), &self.config.probes);
        for cluster in self.clusters.values_mut() {
            self.has_unsaved_profile |= cluster.publish(self.profile.as_mut(), pressure);
        }
    }

    pub fn stalls(&self) -> Option<&Pressure> {
        self.system.as_ref()?.pressure.as_ref().ok()
    }

    pub fn read_system(&mut self) {
        let readings = SystemReadings::read(Path::new("/"));
        for (name, health) in health::of_system(&readings) {
            note(&mut self.sources, None, name, health);
        }
        self.system = Some(readings);
    }

    pub fn take_readings(&mut self, readings: KernelReadings) {
        let traffic = if readings.bounces.is_ok() {
            Some(
                self.disks
                    .get_or_insert_with(|| Disks::new(Path::new("/")))
                    .traffic(),
            )
        } else {
            self.disks = None;
            None
        };
        let disks = traffic.as_ref().and_then(|traffic| traffic.as_ref().ok());
        let none = BTreeMap::new();
        let machine = self.machine_costs(&readings, disks.unwrap_or(&none));
        let mut bounced_share = None;
        // The clusters share the disks. The default one goes last and is shown, as it has smoothed
        // its share since the start, while a reload may have just added another.
        for cluster in self.clusters.values_mut().rev() {
            bounced_share = Some(cluster.take_readings(&readings, disks.unwrap_or(&none)));
            cluster.take_usage(&readings, &machine);
        }
        let disk_health = traffic
            .as_ref()
            .map(|traffic| ("disks".into(), Health::of(traffic)));
        for (name, health) in health::of_kernel(&readings).into_iter().chain(disk_health) {
            note(&mut self.sources, None, name, health);
        }
        self.bounced_share = disks.and(bounced_share);
        self.totals.add(readings);
    }

    fn machine_costs(
        &self,
        readings: &KernelReadings,
        disks: &BTreeMap<String, DiskTraffic>,
    ) -> MachineCosts {
        MachineCosts {
            copied_bytes: match &readings.bounces {
                Ok(bounces) => Ok(bounces.copied_bytes(disks)),
                Err(why) if self.is_bouncing => Err(why.clone()),
                Err(_) => Activity::without_bounces(),
            },
            here: self.profile.as_ref().map(Costs::of).unwrap_or_default(),
            baseline: self.baseline.as_ref().map(Costs::of_baseline),
        }
    }

    pub fn is_sweep_due(&mut self) -> bool {
        let stalls = self.stalls().cloned();
        let decision = self.schedule.decide(
            &self.config.probes,
            Instant::now(),
            || ZonedDateTime::now().time(),
            stalls.as_ref(),
            self.profile.is_some(),
        );
        let was_put_off = matches!(self.decision, Decision::PutOff(_));
        self.decision = decision;
        if let Decision::PutOff(why) = &self.decision {
            if !was_put_off {
                self.sweeps.put_off += 1;
                info!("{}", why.cause);
            }
            // Waiting is no fault once there is a profile, whose age has a finding of its own.
            if self.profile.is_none() {
                self.sources
                    .insert(Link::PROBES, Health::of(&Err::<(), _>(why.clone())));
            }
        }
        matches!(self.decision, Decision::Sweep | Decision::ProvisionalSweep)
    }

    /// A failed sweep leaves the last profile in force.
    pub fn take_sweep(&mut self, sweep: Result<Sweep>) {
        let measured = sweep.and_then(|sweep| {
            let (l3_bytes, last) = (self.platform.l3_reported_bytes, self.profile.as_ref());
            Profile::new(sweep, Hardware::here(), l3_bytes, Timestamp::now(), last)
        });
        let provisional = self.decision == Decision::ProvisionalSweep;
        let succeeded = measured.is_ok();
        self.schedule.record(Instant::now(), succeeded);
        if succeeded && provisional {
            info!("measured under CPU pressure; the first quiet moment measures again");
            self.schedule = Schedule::new(Instant::now(), None);
        }
        let fix = "for memory, see probes.max_memory and the cgroup's limit; the daemon tries again by itself, and at once on a reload";
        note(
            &mut self.sources,
            None,
            Link::PROBES,
            Health::of_outcome(&measured, fix),
        );
        match measured {
            Ok(profile) => {
                self.sweeps.measured += 1;
                self.profile = Some(Profile {
                    provisional,
                    ..profile
                });
            }
            Err(_) => self.sweeps.failed += 1,
        }
        self.has_unsaved_profile |= succeeded;
    }

    /// Stores a profile that is new or has new references, so that a restart does not move the parameters.
    pub async fn store_profile(&mut self) {
        self.has_unsaved_profile = false;
        let Some(profile) = self.profile.clone() else {
            return;
        };
        let state_dir = self.state_dir.clone();
        // The profile is saved on a thread, so that scrapes are answered while a busy disk syncs.
        let saved =
            tokio::task::spawn_blocking(move || store::save_profile(&state_dir, &profile)).await;
        let fix = "make the state directory writable by the daemon; until then it measures again at each start";
        self.note_task(
            "store",
            Health::of_outcome(&saved.unwrap_or_else(|error| Err(error.into())), fix),
        );
    }

    fn forget_task(&mut self, name: Link) {
        self.tasks.remove(&name);
    }

    fn note_task(&mut self, name: impl Into<Link>, health: Health) {
        note(&mut self.tasks, None, name.into(), health);
    }
}

/// Records a link's health, and logs it if it has changed.
fn note(healths: &mut Healths, cluster: Option<&str>, name: Link, health: Health) {
    let known = healths.get(&name);
    if known == Some(&health) {
        return;
    }
    match &health.why_not {
        Some(Unavailable {
            cause,
            fix: Some(fix),
        }) => warn!(cluster, "{name}: {cause}. Fix: {fix}"),
        Some(Unavailable { cause, fix: None }) => info!(cluster, "{name}: {cause}"),
        None if known.is_some() => info!(cluster, "{name}: working"),
        None => {}
    }
    healths.insert(name, health);
}
