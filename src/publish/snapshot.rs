//! A snapshot is a copy of what the daemon shows at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cvmtune_advisor::Status;
use cvmtune_advisor::advice::{self, Advice, Facts, Item, RecentPast, Verified};
use cvmtune_advisor::overhead::Breakdown;
use cvmtune_client::extension::Extension;
use cvmtune_client::facts::ServerFacts;
use cvmtune_client::settings::proved::Proved;
use cvmtune_client::units::Measurement;
use cvmtune_files::config::ClusterName;
use cvmtune_model::{Parameters, Setting};

use super::history::History;
use super::totals::Totals;
use cvmtune_advisor::health::{Healths, Link};
use cvmtune_calibrate::{Excess, Profile, Tuned, parameter_intervals};
use cvmtune_probe::Uncertainty;
use cvmtune_telemetry::platform::{Detection, KernelSettings, Technology};
use cvmtune_telemetry::sample::{Reading, SystemReadings};

#[derive(Debug, Clone, Copy, Default)]
pub struct Sweeps {
    pub measured: u64,
    pub failed: u64,
    pub put_off: u64,
}

/// What is read for the advice alone.
#[derive(Debug, Clone, Default)]
pub struct AdviceFacts {
    pub kernel_settings: Option<KernelSettings>,
    pub drop_ins: BTreeMap<String, (Item, String)>,
    pub verified: Vec<Verified>,
}

#[derive(Debug, Clone)]
pub struct Snapshot {
    pub platform: Detection,
    pub profile: Option<Profile>,
    pub excess: Option<Excess>,
    pub sources: Healths,
    pub tasks: Healths,
    pub sweeps: Sweeps,
    pub bounced_share: Option<f64>,
    pub totals: Totals,
    pub sweep_period: Duration,
    pub is_bouncing: bool,
    pub system: Option<SystemReadings>,
    pub for_advice: AdviceFacts,
    pub clusters: BTreeMap<ClusterName, ClusterSnapshot>,
}

#[derive(Debug, Clone, Default)]
pub struct ClusterSnapshot {
    pub segment: String,
    pub parameters: Option<Parameters>,
    pub parameter_changes: u64,
    pub tuned: Option<Tuned>,
    pub units: Option<Measurement>,
    pub extension: Option<Extension>,
    pub sources: Healths,
    pub tasks: Healths,
    /// The settings at the last status poll, except those that the daemon's role or database overrides.
    pub server_settings: BTreeMap<Setting, f64>,
    pub setting_changes: BTreeMap<Setting, u64>,
    pub settings_left_alone: BTreeSet<Setting>,
    pub proved: Proved,
    pub server_facts: Option<ServerFacts>,
    pub counter_factor: Option<f64>,
    pub history: History,
    pub overhead: Option<Reading<Breakdown>>,
    pub recent_past: RecentPast,
}

impl Snapshot {
    /// The machine together with one cluster. The default cluster's status holds the others' too.
    pub fn status(&self, name: &ClusterName) -> Option<Status> {
        let (cluster, profile) = (self.clusters.get(name)?, self.profile.as_ref());
        let both = |machines: &Healths, own: &Healths| {
            machines.clone().into_iter().chain(own.clone()).collect()
        };
        let others = self.clusters.keys().filter(|_| name.named().is_none());
        Some(Status {
            version: 1,
            release: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            segment: cluster.segment.clone(),
            platform: self.platform.clone(),
            parameters: cluster.parameters,
            intervals: self.intervals(cluster),
            measured_at: profile.map(|profile| profile.measured_at),
            provisional: profile.is_some_and(|profile| profile.provisional),
            tuned: cluster.tuned,
            small_host_pages: profile.is_some_and(Profile::has_small_host_pages),
            units: cluster.units.clone(),
            excess: self.excess,
            pool: self.totals.pool(),
            extension: cluster.extension.clone(),
            overhead: cluster.overhead.clone().and_then(Result::ok),
            overhead_unknown: cluster.overhead.clone().and_then(Result::err),
            recent_past: cluster.recent_past.clone(),
            proved: cluster.proved.clone(),
            sources: both(&self.sources, &cluster.sources),
            tasks: both(&self.tasks, &cluster.tasks),
            clusters: others
                .filter_map(|other| Some((other.named()?.into(), self.status(other)?)))
                .collect(),
        })
    }

    /// The interval of each parameter that is published for the cluster.
    pub fn intervals(&self, cluster: &ClusterSnapshot) -> BTreeMap<String, Uncertainty> {
        let of = |published| parameter_intervals(self.profile.as_ref(), &published);
        cluster.parameters.map(of).unwrap_or_default()
    }

    /// The daemon's sandbox hides other processes, so it judges without the postmaster's.
    pub fn advice(&self, cluster: &ClusterSnapshot) -> Vec<Advice> {
        let Some(kernel) = self.for_advice.kernel_settings.clone() else {
            return Vec::new();
        };
        let mut facts = Facts {
            kernel,
            is_bouncing: self.is_bouncing,
            is_tdx: self.platform.technology == Technology::Tdx,
            pool: self.totals.pool().filter(|_| self.is_bouncing),
            server: cluster.server_facts.clone(),
            drop_ins: self.for_advice.drop_ins.clone(),
            verified: self.for_advice.verified.clone(),
            ..Facts::default()
        };
        self.profile
            .iter()
            .for_each(|profile| facts.take_profile(profile));
        cluster
            .units
            .iter()
            .for_each(|units| facts.take_units(units));
        facts.take_recent_past(cluster.recent_past.clone());
        advice::advise(&facts)
    }

    /// Returns the cause if the cluster cannot be getting parameters from this daemon.
    pub fn fault<'a>(&'a self, cluster: &'a ClusterSnapshot) -> Option<&'a str> {
        let cause =
            |healths: &'a Healths, link| Some(healths.get(&link)?.why_not.as_ref()?.cause.as_str());
        match cluster.parameters {
            None => cause(&self.sources, Link::PROBES).or(Some("the first sweep has not finished")),
            Some(_) => cause(&cluster.tasks, Link::SEGMENT),
        }
    }
}
