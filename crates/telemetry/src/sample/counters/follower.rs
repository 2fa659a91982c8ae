//! Keeps counters on PostgreSQL's cgroup across its restarts.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::all_unavailable;
use super::cgroup::Membership;
use super::cpu_time::CpuTime;
use super::group::Group;
use crate::sample::perf::PerfTarget;
use crate::sample::retry::Retried;
use crate::sample::{Counts, Event, Postmaster, Reading, Unavailable, find_postmaster};

const CHECK_PERIOD: Duration = Duration::from_secs(3);
/// A scan reads a file for every process, so it is frequent only while a restart is likely.
const SLOW_SCAN_PERIOD: Duration = Duration::from_secs(30);
const RESTART_WINDOW: Duration = Duration::from_secs(120);

pub struct Follower {
    root: PathBuf,
    /// Without a file the processes are searched. An error says why the server cannot be found.
    pid_file: Reading<Option<PathBuf>>,
    postmaster: Option<Postmaster>,
    /// The postmaster's, when `cgroup` was last opened or refused.
    membership: Option<Membership>,
    cgroup: Retried<Cgroup>,
    last_seen: Option<Instant>,
    next_check: Instant,
}

struct Cgroup {
    path: PathBuf,
    directory: File,
    inode: u64,
    cpu_time: Option<CpuTime>,
    /// The events that `group` was opened for.
    events: Vec<Event>,
    /// It stays open between bursts: opening the first cgroup event patches the kernel's code.
    group: Option<Retried<Group>>,
}

impl Follower {
    pub fn new(root: &Path, pid_file: Reading<Option<PathBuf>>, now: Instant) -> Self {
        Self {
            root: root.to_owned(),
            pid_file,
            postmaster: None,
            membership: None,
            cgroup: Retried::new(Err(not_yet_followed()), now),
            last_seen: None,
            next_check: now,
        }
    }

    /// Drops the counters of a cgroup that is gone or made anew: they would read zero for ever.
    pub fn check_cgroup(&mut self, now: Instant) {
        let Ok(cgroup) = self.cgroup.get() else {
            return;
        };
        if !fs::metadata(&cgroup.path).is_ok_and(|found| found.ino() == cgroup.inode) {
            let reason = Unavailable::new(
                "PostgreSQL's cgroup was removed, as it is by a stop or a restart",
                "start PostgreSQL; it is followed again by itself",
            );
            self.next_check = now;
            self.lose(reason, now);
        }
    }

    pub fn cgroup_path(&self) -> Option<&Path> {
        Some(&self.cgroup.get().ok()?.path)
    }

    pub fn has_events(&self) -> bool {
        let group = self
            .cgroup
            .get()
            .ok()
            .and_then(|cgroup| cgroup.group.as_ref());
        group.is_some_and(|group| group.get().is_ok())
    }

    /// Starts or stops the cgroup's events. A failure closes them, and shows in the next read.
    pub fn switch(&mut self, switch: fn(&mut Group) -> Reading<()>) {
        if let Ok(Cgroup {
            group: Some(group), ..
        }) = self.cgroup.get_mut()
        {
            let _ = group.read(switch);
        }
    }

    pub fn read(&mut self, interval: Duration) -> Counts {
        match self.cgroup.get_mut() {
            Ok(cgroup) => cgroup.read(interval),
            Err(why) => all_unavailable(why),
        }
    }

    /// Looks for PostgreSQL if that is due, and keeps `events` open on its cgroup.
    pub fn follow(&mut self, now: Instant, cpus: &[usize], events: &[Event]) {
        if now >= self.next_check && !events.is_empty() {
            if let Err(reason) = self.locate(now) {
                self.lose(reason, now);
            }
            let since_seen = self
                .last_seen
                .map(|seen| now.saturating_duration_since(seen));
            self.next_check = now + wait(self.pid_file != Ok(None), since_seen);
        }
        if let Ok(cgroup) = self.cgroup.get_mut() {
            cgroup.keep_open(&self.root, now, cpus, events);
        }
    }

    fn locate(&mut self, now: Instant) -> Reading<()> {
        let postmaster = match self.postmaster.filter(|known| known.is_running(&self.root)) {
            Some(known) => known,
            None => find_postmaster(&self.root, self.pid_file.clone()?.as_deref())?,
        };
        (self.postmaster, self.last_seen) = (Some(postmaster), Some(now));
        let membership = Membership::of(&self.root, &postmaster.pid.to_string())?;
        let open = || Cgroup::open(membership.directory(&self.root)?);
        if self.membership.as_ref() == Some(&membership) {
            self.cgroup.retry(now, open);
        } else {
            self.cgroup = Retried::new(open(), now);
        }
        self.membership = Some(membership);
        Ok(())
    }

    fn lose(&mut self, reason: Unavailable, now: Instant) {
        (self.postmaster, self.membership) = (None, None);
        self.cgroup = Retried::new(Err(reason), now);
    }
}

impl Cgroup {
    fn open(path: PathBuf) -> Reading<Self> {
        let opened = File::open(&path).and_then(|file| Ok((file.metadata()?.ino(), file)));
        let (inode, directory) = opened.map_err(|error| {
            Unavailable::new(
                format!("cannot open PostgreSQL's cgroup {path:?}: {error}"),
                crate::sample::Fix::gain_privilege(""),
            )
        })?;
        Ok(Self {
            cpu_time: CpuTime::open(&path),
            path,
            directory,
            inode,
            events: Vec::new(),
            group: None,
        })
    }

    /// Keeps exactly `events` open, but for a clock that the scheduler's accounts replace.
    fn keep_open(&mut self, root: &Path, now: Instant, cpus: &[usize], events: &[Event]) {
        let mut events = events.to_vec();
        events.retain(|event| event.is_hardware() || self.cpu_time.is_none());
        if events != self.events {
            (self.events, self.group) = (events, None);
        }
        if !self.events.is_empty() {
            let open = || {
                Group::open(
                    root,
                    &self.events,
                    PerfTarget::Cgroup(&self.directory, cpus),
                )
            };
            (self.group.get_or_insert_with(|| Retried::new(open(), now))).retry(now, open);
        }
    }

    fn read(&mut self, interval: Duration) -> Counts {
        let mut counts = all_unavailable(&not_yet_followed());
        if let Some(group) = &mut self.group {
            let read = group.read(|group| group.read(interval));
            counts.extend(read.unwrap_or_else(|why| all_unavailable(&why)));
        }
        if let Some(cpu_time) = &mut self.cpu_time {
            counts.insert(Event::CpuClockNs, cpu_time.read_ns());
        }
        counts
    }
}

fn wait(has_pid_file: bool, since_seen: Option<Duration>) -> Duration {
    if has_pid_file || since_seen.is_some_and(|since| since < RESTART_WINDOW) {
        CHECK_PERIOD
    } else {
        SLOW_SCAN_PERIOD
    }
}

fn not_yet_followed() -> Unavailable {
    Unavailable::without_fix("PostgreSQL's cgroup is not followed yet")
}

#[cfg(test)]
mod tests {
    use cvmtune_files::config::ClusterName;
    use cvmtune_testkit::{PATIENCE, skip, wait_for};

    use super::*;
    use crate::sample::counters::Counters;
    use crate::sample::counters::spinner::Spinner;
    use crate::sample::perf::online_cpus;
    use cvmtune_testkit::fake_root;

    /// The software clock stands in for the hardware events, as it does in a version 1 cgroup.
    #[test]
    fn a_burst_asks_for_its_share_and_is_scaled_to_the_interval() {
        let Some(spinner) = Spinner::start("burst-test") else {
            return skip(
                "a_burst_asks_for_its_share_and_is_scaled_to_the_interval",
                "making a cgroup needs root",
            );
        };
        let (root, now, hour) = (Path::new("/"), Instant::now(), Duration::from_hours(1));
        let cpus = online_cpus(root).unwrap();
        let no_server = spinner.cgroup.join("postmaster.pid");
        let mut counters = Counters::open(
            root,
            Ok(cpus.clone()),
            &[(ClusterName::DEFAULT, Some(no_server))].into(),
        );
        counters.burst(hour, 0.05, |_| panic!("there is nothing to count"));

        let mut cgroup = Cgroup::open(spinner.cgroup.clone()).unwrap();
        cgroup.cpu_time = None;
        cgroup.keep_open(root, now, &cpus, &[Event::CpuClockNs]);
        counters
            .clusters
            .get_mut(&ClusterName::DEFAULT)
            .unwrap()
            .cgroup = Retried::new(Ok(cgroup), now);
        wait_for("one spinner to fill much of an hour", PATIENCE, || {
            let mut waits = Vec::new();
            counters.burst(hour, 0.05, |moment| {
                waits.push(moment.saturating_duration_since(Instant::now()));
                std::thread::sleep(Duration::from_millis(20));
            });
            assert!(matches!(waits[..], [_, burst] if (burst.as_secs_f64() / 60.0).round() == 3.0));
            let postgres = &counters.read(now, hour).1[&ClusterName::DEFAULT];
            let busy_cpus = postgres[&Event::CpuClockNs].clone().unwrap() / hour.as_nanos() as f64;
            (0.2..1.2).contains(&busy_cpus).then_some(())
        });
    }

    #[test]
    fn no_cluster_is_given_anothers_counts() {
        let root = fake_root(&[
            ("outer/cpu.stat", "usage_usec 0\n"),
            ("outer/inner/cpu.stat", "usage_usec 0\n"),
        ]);
        let [outer, inner]: [ClusterName; 2] = ["outer", "inner"].map(|name| name.parse().unwrap());
        let pid_files = [&outer, &inner].map(|name| (name.clone(), None)).into();
        let mut counters = Counters::open(root.path(), Ok(vec![0]), &pid_files);
        for (name, path) in [(&outer, "outer"), (&inner, "outer/inner")] {
            let follower = counters.clusters.get_mut(name).unwrap();
            assert!(
                follower
                    .locate(Instant::now())
                    .unwrap_err()
                    .cause
                    .contains("no pid file")
            );
            follower.cgroup = Retried::new(Cgroup::open(root.path().join(path)), Instant::now());
        }
        assert!(
            counters
                .shared_cgroup(&outer)
                .unwrap()
                .cause
                .ends_with("the cluster inner")
        );
        assert_eq!(counters.shared_cgroup(&inner), None);
    }

    #[test]
    fn a_cgroup_opens_only_the_events_that_need_a_burst() {
        let both = [Event::Cycles, Event::CpuClockNs];
        let opened = |file, steps: &[&[Event]]| {
            let root = fake_root(&[(file, "usage_usec 0\n")]);
            let mut cgroup = Cgroup::open(root.path().to_owned()).unwrap();
            for events in steps {
                cgroup.keep_open(root.path(), Instant::now(), &[0], events);
            }
            cgroup.group.map(|_| cgroup.events)
        };
        assert_eq!(opened("cpu.stat", &[&both]), Some(vec![Event::Cycles]));
        assert_eq!(opened("tasks", &[&both]), Some(both.to_vec()));
        // When the machine gives up the PMU, the cgroup must not go on using it.
        assert_eq!(opened("cpu.stat", &[&both, &[Event::CpuClockNs]]), None);
        assert_eq!(opened("tasks", &[&both, &[]]), None);
    }

    #[test]
    fn processes_are_scanned_often_only_while_a_restart_is_likely() {
        assert_eq!(wait(false, Some(Duration::from_secs(10))), CHECK_PERIOD);
        assert_eq!(
            wait(false, Some(Duration::from_secs(600))),
            SLOW_SCAN_PERIOD
        );
        assert_eq!(wait(false, None), SLOW_SCAN_PERIOD);
        assert_eq!(wait(true, None), CHECK_PERIOD);
    }
}
