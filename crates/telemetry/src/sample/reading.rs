//! What the samplers yield: plain data, so that it can cross a pipe or be replayed.
//!
//! Counts cover one interval, not the sampler's lifetime: a restarted sampler loses no total.

use std::collections::BTreeMap;

use cvmtune_files::config::ClusterName;
use serde::{Deserialize, Serialize};

use super::{Unavailable, Usage};

pub type Reading<T> = Result<T, Unavailable>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Cycles,
    Instructions,
    DtlbMisses,
    ItlbMisses,
    CacheMisses,
    /// A software event: it opens without a PMU, and shows that the cgroup is still followed.
    CpuClockNs,
}

impl Event {
    pub const ALL: [Self; 6] = [
        Self::Cycles,
        Self::Instructions,
        Self::DtlbMisses,
        Self::ItlbMisses,
        Self::CacheMisses,
        Self::CpuClockNs,
    ];

    /// Whether it takes a PMU.
    pub fn is_hardware(self) -> bool {
        self != Self::CpuClockNs
    }
}

/// Events in one interval, scaled up from the part of it in which they were counted.
pub type Counts = BTreeMap<Event, Reading<f64>>;

/// Traffic through the bounce buffers in one interval.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounces {
    /// By the kernel's name for the DMA device, such as `0000:00:04.0`.
    pub devices: BTreeMap<String, DeviceBounces>,
    /// Mappings that the kernel counted and the ring had no room for.
    pub lost_events: u64,
}

impl Bounces {
    /// Estimates the bounced reads. The tracepoint has no direction, so the disks' ratio is used.
    pub fn read_bytes(&self, disks: &BTreeMap<String, DiskTraffic>) -> f64 {
        let of_device = |(device, bounced): (&String, &DeviceBounces)| {
            let disk = disks.get(device).filter(|disk| disk.read_bytes > 0)?;
            let (read, written) = (disk.read_bytes as f64, disk.written_bytes as f64);
            Some((bounced.bytes as f64 * read / (read + written)).min(read))
        };
        self.devices.iter().filter_map(of_device).sum()
    }

    /// swiotlb copies a write once and a read twice.
    pub fn copied_bytes(&self, disks: &BTreeMap<String, DiskTraffic>) -> f64 {
        let mapped: f64 = self.devices.values().map(|it| it.bytes as f64).sum();
        mapped + self.read_bytes(disks)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceBounces {
    /// Includes `estimated_bytes`.
    pub bytes: u64,
    /// Includes this device's share of the lost events.
    pub mappings: u64,
    /// The part of `bytes` that stands for lost events.
    pub estimated_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub size_bytes: u64,
    pub used_bytes: u64,
    /// The most in use during the interval.
    pub peak_used_bytes: u64,
    /// Whether the kernel adds to the pool when it is full. Absent where that is not known.
    pub can_grow: Option<bool>,
    /// The machine's memory, which limits how large a pool is safe.
    pub machine_memory_bytes: Option<u64>,
}

/// One interval from the sources that need capabilities.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelReadings {
    pub interval_seconds: f64,
    pub machine: Counts,
    /// The default cluster's counts.
    pub postgres: Counts,
    /// The other clusters' counts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub clusters: BTreeMap<ClusterName, Counts>,
    pub bounces: Reading<Bounces>,
    pub pool: Reading<Pool>,
    /// Where each cluster's processes have spent their time.
    #[serde(default)]
    pub usage: BTreeMap<ClusterName, Reading<Usage>>,
}

impl KernelReadings {
    /// The counts are empty for a cluster that the helper has not heard of yet.
    pub fn of_cluster(&self, name: &ClusterName) -> &Counts {
        static NOTHING: Counts = Counts::new();
        match name.named() {
            None => &self.postgres,
            Some(_) => self.clusters.get(name).unwrap_or(&NOTHING),
        }
    }
}

/// Bytes that the disks behind one DMA device moved in one interval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskTraffic {
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// Totals since boot, over all CPUs.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    pub steal_seconds: f64,
}

/// Time in which some task waited for a resource.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// Share of the last ten seconds, from 0 to 1.
    pub recent_ratio: f64,
    pub total_seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pressure {
    pub cpu: Stall,
    pub memory: Stall,
    pub io: Stall,
}

/// Totals since boot.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Faults {
    pub minor: u64,
    pub major: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub total_bytes: u64,
    pub available_bytes: u64,
    /// Absent on a kernel built without them, as are the two below.
    pub transparent_huge_bytes: Option<u64>,
    pub reserved_huge_bytes: Option<u64>,
    pub reserved_huge_free_bytes: Option<u64>,
}

/// The sources that anyone may read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SystemReadings {
    pub cpu: Reading<Cpu>,
    pub pressure: Reading<Pressure>,
    pub faults: Reading<Faults>,
    pub memory: Reading<Memory>,
}
