//! The sources that need capabilities, read together once an interval.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cvmtune_files::config::ClusterName;

use super::counters::{Counters, PidFiles, all_unavailable, pid_file_of};
use super::server_usage::ServerUsage;
use super::swiotlb::Swiotlb;
use super::{KernelReadings, Reading, Unavailable, perf};

const CPU_CHECK_PERIOD: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq)]
pub struct KernelOptions {
    pub counters: bool,
    /// The share of each interval in which PostgreSQL's cgroup is counted, from 0 to 1.
    pub postgres_counter_share: f64,
    pub swiotlb: bool,
    /// The size of each CPU's ring. It is rounded up to a power of two of pages, at most 64 MiB.
    pub ring_bytes: u64,
    /// Each cluster's pid file. If there is only one cluster, it can be found without.
    pub pid_files: PidFiles,
}

/// Reads counters and bounce buffers. It blocks, so give it a thread of its own.
pub struct KernelSampler {
    root: PathBuf,
    options: KernelOptions,
    cpus: Reading<Vec<usize>>,
    next_cpu_check: Instant,
    counters: Option<Counters>,
    swiotlb: Option<Swiotlb>,
    servers: BTreeMap<ClusterName, ServerUsage>,
    last_read: Instant,
}

impl KernelSampler {
    /// Opens what it can and starts counting. What it cannot open shows in the readings.
    pub fn new(options: KernelOptions) -> Self {
        perf::raise_descriptor_limit();
        let root = Path::new("/");
        let server = |name: &ClusterName| {
            let pid_file = pid_file_of(&options.pid_files, name);
            (name.clone(), ServerUsage::new(root, pid_file))
        };
        let mut sampler = Self {
            servers: options.pid_files.keys().map(server).collect(),
            root: root.to_owned(),
            options,
            cpus: perf::online_cpus(root),
            next_cpu_check: Instant::now() + CPU_CHECK_PERIOD,
            counters: None,
            swiotlb: None,
            last_read: Instant::now(),
        };
        sampler.open();
        sampler
    }

    /// Blocks for `interval`, then returns all that happened since the previous readings.
    pub fn sample(&mut self, interval: Duration) -> KernelReadings {
        self.watch(interval);
        let now = Instant::now();
        let elapsed = now - self.last_read;
        let (machine, mut clusters) = self
            .counters
            .as_mut()
            .map(|counters| counters.read(now, elapsed))
            .unwrap_or_else(|| {
                let off = all_unavailable(&switched_off("counters are"));
                let names = self.options.pid_files.keys();
                (
                    off.clone(),
                    names.map(|name| (name.clone(), off.clone())).collect(),
                )
            });
        let (bounces, pool) = self.swiotlb.as_mut().map(Swiotlb::read).unwrap_or_else(|| {
            let off = switched_off("swiotlb is");
            (Err(off.clone()), Err(off))
        });
        self.last_read = now;
        // Reopen sources straight after reading, so that they cover all of the next interval.
        self.maintain(now);
        KernelReadings {
            interval_seconds: elapsed.as_secs_f64(),
            machine,
            postgres: clusters.remove(&ClusterName::DEFAULT).unwrap_or_default(),
            clusters,
            bounces,
            pool,
            usage: (self.servers.iter_mut())
                .map(|(name, server)| (name.clone(), server.read(&self.root, now)))
                .collect(),
        }
    }

    fn watch(&mut self, interval: Duration) {
        let end = Instant::now() + interval;
        let mut wait_until = |moment: Instant| {
            let left = moment.saturating_duration_since(Instant::now());
            match &mut self.swiotlb {
                Some(swiotlb) => swiotlb.watch(left),
                None => std::thread::sleep(left),
            }
        };
        if let Some(counters) = &mut self.counters {
            let share = self.options.postgres_counter_share;
            counters.burst(interval, share, &mut wait_until);
        }
        wait_until(end);
    }

    fn open(&mut self) {
        // Close the old events first, as two sets may not fit the limits.
        (self.counters, self.swiotlb) = (None, None);
        let Self {
            root,
            options,
            cpus,
            ..
        } = self;
        if options.swiotlb {
            self.swiotlb = Some(Swiotlb::open(root, cpus.clone(), options.ring_bytes));
        }
        if options.counters {
            self.counters = Some(Counters::open(root, cpus.clone(), &options.pid_files));
        }
        self.last_read = Instant::now();
    }

    fn maintain(&mut self, now: Instant) {
        if now >= self.next_cpu_check {
            self.next_cpu_check = now + CPU_CHECK_PERIOD;
            let cpus = perf::online_cpus(&self.root);
            // A CPU that went offline and came back has left its events dead.
            if cpus != self.cpus
                || self.counters.as_ref().is_some_and(Counters::lost_a_cpu)
                || self.swiotlb.as_mut().is_some_and(Swiotlb::lost_a_cpu)
            {
                self.cpus = cpus;
                return self.open();
            }
        }
        if let Some(counters) = &mut self.counters {
            counters.maintain(now);
        }
        if let Some(swiotlb) = &mut self.swiotlb {
            swiotlb.maintain(now);
        }
    }
}

fn switched_off(subject: &str) -> Unavailable {
    Unavailable::new(
        format!("{subject} switched off in the config"),
        "switch the source on there",
    )
}
