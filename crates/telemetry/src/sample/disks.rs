//! Disk traffic by DMA device, so that bounced bytes can be split into reads and writes.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use procfs::{DiskStats, FromRead};

use super::device_name::safe_name;
use super::system::unreadable;
use super::{DiskTraffic, Reading, Unavailable};

/// diskstats counts in sectors of this size, whatever the disk's own sector size.
const SECTOR_BYTES: u64 = 512;
/// sysfs is read again this often, as a disk's link can appear late or a disk can be replaced.
const CALLS_BETWEEN_WALKS: u64 = 60;

/// Follows `/proc/diskstats`.
pub struct Disks {
    root: PathBuf,
    /// The disks at the previous read, or `None` until diskstats has been read once.
    known: Option<BTreeMap<String, Disk>>,
    calls: u64,
}

struct Disk {
    total: DiskTraffic,
    ancestors: Vec<String>,
}

impl Disks {
    /// Starts counting from now.
    pub fn new(root: &Path) -> Self {
        let mut disks = Self {
            root: root.to_owned(),
            known: None,
            calls: 0,
        };
        // This call only sets the starting point. The next call reports any failure.
        let _ = disks.traffic();
        disks
    }

    /// Bytes since the previous call. A disk appears under each device above it in sysfs, one of
    /// which does its DMA: look entries up by name, and do not add them together.
    pub fn traffic(&mut self) -> Reading<BTreeMap<String, DiskTraffic>> {
        let path = self.root.join("proc/diskstats");
        let DiskStats(stats) =
            DiskStats::from_file(&path).map_err(|error| unreadable(&path, error))?;
        let links = self.root.join("sys/block");
        let walk_again = self.calls.is_multiple_of(CALLS_BETWEEN_WALKS);
        if walk_again && !links.is_dir() {
            return Err(Unavailable::new(
                format!(
                    "{} is missing, so no disk can be matched to its device",
                    links.display()
                ),
                "mount sysfs at /sys",
            ));
        }
        self.calls += 1;

        let mut before = self.known.take();
        let mut known = BTreeMap::new();
        let mut traffic = BTreeMap::<String, DiskTraffic>::new();
        for stat in stats {
            let total = DiskTraffic {
                read_bytes: stat.sectors_read.saturating_mul(SECTOR_BYTES),
                written_bytes: stat.sectors_written.saturating_mul(SECTOR_BYTES),
            };
            let same_disk = before
                .as_mut()
                .and_then(|before| before.remove(&stat.name))
                .and_then(|disk| Some((growth(disk.total, total)?, disk.ancestors)));
            let (moved, ancestors) = match same_disk {
                Some((moved, _)) if walk_again => (moved, ancestors(&links, &stat.name)),
                Some(cached) => cached,
                // The disk is new or was reset since the last call, so its whole total is new.
                None => (total, ancestors(&links, &stat.name)),
            };
            for device in &ancestors {
                let sum = traffic.entry(device.clone()).or_default();
                sum.read_bytes = sum.read_bytes.saturating_add(moved.read_bytes);
                sum.written_bytes = sum.written_bytes.saturating_add(moved.written_bytes);
            }
            known.insert(stat.name, Disk { total, ancestors });
        }
        self.known = Some(known);
        match before {
            Some(_) => Ok(traffic),
            None => Err(Unavailable::without_fix(
                "the disks have been read only once so far",
            )),
        }
    }
}

/// Returns the traffic between two totals, or `None` if a counter went back.
fn growth(before: DiskTraffic, now: DiskTraffic) -> Option<DiskTraffic> {
    Some(DiskTraffic {
        read_bytes: now.read_bytes.checked_sub(before.read_bytes)?,
        written_bytes: now.written_bytes.checked_sub(before.written_bytes)?,
    })
}

/// The devices above a whole, physical disk.
///
/// Partitions have no link. dm, md, loop and NVMe multipath heads are under `virtual`, and their
/// traffic is counted at the disks beneath: for a head, at its paths, such as `nvme0c0n1`.
fn ancestors(links: &Path, disk: &str) -> Vec<String> {
    let target = std::fs::read_link(links.join(disk.replace('/', "!"))).unwrap_or_default();
    let above = target.parent().unwrap_or(&target);
    let mut names = above
        .iter()
        .skip_while(|name| *name != "devices")
        .skip(1)
        .peekable();
    if names.peek().is_some_and(|name| *name == "virtual") {
        return Vec::new();
    }
    let mut devices: Vec<_> = names
        .filter(|name| *name != "block" && *name != "nvme")
        .map(|name| safe_name(name.as_bytes()))
        .collect();
    devices.sort();
    devices.dedup();
    devices
}
