//! Perf counters, for the machine and for PostgreSQL's cgroup.
//!
//! While a cgroup's events are enabled, the kernel reprograms the PMU at each switch into or out
//! of the cgroup, and in a confidential VM every register access traps to the host. So the two
//! scopes take turns: PostgreSQL has the PMU for one short burst in each interval, and the machine
//! has it for the rest. Each scope's counts are then scaled up to the whole interval.
//! Several clusters share one burst, as a CPU runs only one of their cgroups at a time.
//!
//! PostgreSQL's hardware counts are therefore estimates. An interval adds nothing if PostgreSQL
//! slept through its burst, and if counting slows PostgreSQL down, the totals are too low by the
//! same proportion. Reading, starting or stopping a counter interrupts its CPU, so the overhead on
//! an idle machine grows with the number of CPUs.
//!
//! The bursts and the sharing of the PMU have not run on a real PMU. In the tests, the software
//! clock stands in for a burst's events.

mod burst;
mod capacity;
mod cgroup;
mod claim;
mod counter;
mod cpu_time;
mod encoding;
mod follower;
mod group;
mod hardware;
mod processes;
mod scale;
mod self_test;
#[cfg(test)]
mod spinner;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cvmtune_files::config::ClusterName;

use self::burst::Burst;
use self::claim::Claim;
use self::counter::EventCounter;
use self::follower::Follower;
use self::group::Group;
use self::hardware::Hardware;
pub use self::processes::{Counted, ProcessCounters, Tallies};
pub use self::self_test::count_known_loop;
use super::perf::PerfTarget;
use super::refusal::Circumstances;
use super::retry::Retried;
use super::{Counts, Event, Reading, Unavailable};

pub type PidFiles = BTreeMap<ClusterName, Option<PathBuf>>;

/// A search could find another cluster's postmaster, so only a lone cluster may do without a file.
pub fn pid_file_of(pid_files: &PidFiles, name: &ClusterName) -> Reading<Option<PathBuf>> {
    match pid_files.get(name).cloned().flatten() {
        None if pid_files.len() > 1 => Err(Unavailable::new(
            "the config has several clusters, and no pid file for this one",
            format!("set {}.pid_file to its postmaster.pid", name.section()),
        )),
        pid_file => Ok(pid_file),
    }
}

pub struct Counters {
    root: PathBuf,
    cpus: Reading<Vec<usize>>,
    clock: Retried<EventCounter>,
    hardware: Retried<Hardware>,
    clusters: BTreeMap<ClusterName, Follower>,
}

impl Counters {
    pub fn open(root: &Path, cpus: Reading<Vec<usize>>, pid_files: &PidFiles) -> Self {
        let now = Instant::now();
        let follower = |name: &ClusterName| {
            let pid_file = pid_file_of(pid_files, name);
            (name.clone(), Follower::new(root, pid_file, now))
        };
        let mut counters = Self {
            root: root.to_owned(),
            hardware: Retried::new(Hardware::open(root, &cpus), now),
            clock: Retried::new(open_clock(root, &cpus), now),
            cpus,
            clusters: pid_files.keys().map(follower).collect(),
        };
        counters.maintain(now);
        counters
    }

    /// Counts PostgreSQL's cgroup, in place of the machine, for a `share` of the coming `interval`.
    /// It returns at the burst's end, or at once if the cgroup has no event to count.
    pub fn burst(&mut self, interval: Duration, share: f64, mut wait_until: impl FnMut(Instant)) {
        if !self.clusters.values().any(Follower::has_events) {
            return;
        }
        let burst = Burst::within(interval, share, fastrand::f64());
        wait_until(Instant::now() + burst.start);
        // The end is fixed first, so that the time to switch many CPUs is part of the burst.
        let end = Instant::now() + burst.length;
        // A group that fails here is closed, so it counts no more, and its next read says why.
        let _ = self.hardware.read(|hardware| hardware.group.stop());
        self.clusters
            .values_mut()
            .for_each(|it| it.switch(Group::start));
        wait_until(end);
        self.clusters
            .values_mut()
            .for_each(|it| it.switch(Group::stop));
        let _ = self.hardware.read(|hardware| hardware.group.start());
    }

    /// The machine's counts and each cluster's, in the `interval` since the previous call.
    pub fn read(
        &mut self,
        now: Instant,
        interval: Duration,
    ) -> (Counts, BTreeMap<ClusterName, Counts>) {
        let hardware = self.hardware.read(|hardware| {
            claim::check_not_wanted(&self.root)?;
            hardware.read(interval)
        });
        let mut machine = hardware.unwrap_or_else(|why| all_unavailable(&why));
        let clock_ns = self.clock.read(EventCounter::read).flatten();
        machine.insert(Event::CpuClockNs, clock_ns);

        let mut clusters = BTreeMap::new();
        for (name, follower) in &mut self.clusters {
            follower.check_cgroup(now);
            clusters.insert(name.clone(), follower.read(interval));
        }
        for (name, counts) in &mut clusters {
            if let Some(why) = self.shared_cgroup(name) {
                *counts = all_unavailable(&why);
            }
            // If the machine cannot count an event, report that as the cause for the cgroup too.
            let missing = machine.iter().filter(|(_, count)| count.is_err());
            counts.extend(missing.map(|(&event, why)| (event, why.clone())));
        }
        (machine, clusters)
    }

    /// A cgroup's counts include those of every cluster in it or below it.
    fn shared_cgroup(&self, name: &ClusterName) -> Option<Unavailable> {
        let own = self.clusters.get(name)?.cgroup_path()?;
        let is_inside = |follower: &Follower| {
            follower
                .cgroup_path()
                .is_some_and(|path| path.starts_with(own))
        };
        let (other, _) = (self.clusters.iter())
            .find(|(other, follower)| *other != name && is_inside(follower))?;
        Some(Unavailable::new(
            format!("this cluster shares its cgroup with the cluster {other}"),
            "start each cluster with its own systemd unit",
        ))
    }

    /// Tries again what has failed, and follows PostgreSQL.
    pub fn maintain(&mut self, now: Instant) {
        let open_hardware = || Hardware::open(&self.root, &self.cpus);
        // After a reload the old helper keeps the PMU for an interval, so retry without waiting.
        let was_in_use = self
            .hardware
            .get()
            .is_err_and(|why| *why == claim::in_use());
        if was_in_use && Claim::for_sampler(&self.root).is_ok() {
            self.hardware = Retried::new(open_hardware(), now);
        }
        self.hardware.retry(now, open_hardware);
        self.clock.retry(now, || open_clock(&self.root, &self.cpus));

        let hardware = self.hardware.get().map(|hardware| hardware.group.events());
        let mut working = hardware.unwrap_or_default().to_vec();
        working.extend(self.clock.get().is_ok().then_some(Event::CpuClockNs));
        if let Ok(cpus) = &self.cpus {
            self.clusters
                .values_mut()
                .for_each(|it| it.follow(now, cpus, &working));
        }
    }

    pub fn lost_a_cpu(&self) -> bool {
        self.clock.get().is_ok_and(EventCounter::stood_still)
    }
}

pub fn all_unavailable(reason: &Unavailable) -> Counts {
    Event::ALL.map(|event| (event, Err(reason.clone()))).into()
}

fn open_clock(root: &Path, cpus: &Reading<Vec<usize>>) -> Reading<EventCounter> {
    let cpus = cpus.as_ref().map_err(Clone::clone)?;
    EventCounter::open(Event::CpuClockNs, PerfTarget::Machine(cpus))
        .map_err(|error| Circumstances::read(root).explain(&error, false))
}
