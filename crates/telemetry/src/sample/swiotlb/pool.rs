//! The pool's size and use, from debugfs.
//!
//! The peak is the highest use that was read in the interval, so it can miss a short burst. Where
//! the kernel has a high-water mark, which is never reset from here, the peak is exact for an
//! interval that sets a new record.

use std::path::{Path, PathBuf};
use std::{fs, io};

use procfs::{FromRead, Meminfo};

use super::growth;
use super::tracefs::unreadable;
use crate::sample::{Pool, Reading, Unavailable};

const SLOT_BYTES: u64 = 2048;
const SIZE: &str = "io_tlb_nslabs";
const USED: &str = "io_tlb_used";
/// The peak use since boot or a reset. Linux 6.1 lacks this file, and lockdown hides it.
const HIGH_WATER: &str = "io_tlb_used_hiwater";

pub struct PoolGauge {
    directory: PathBuf,
    peak_bytes: u64,
    high_water_bytes: Option<u64>,
    first_size_bytes: u64,
    can_grow: Option<bool>,
    machine_memory_bytes: Option<u64>,
}

impl PoolGauge {
    pub fn open(root: &Path) -> Reading<Self> {
        let debugfs = root.join("sys/kernel/debug");
        let directory = debugfs.join("swiotlb");
        match gauge_bytes(&directory, SIZE) {
            Ok(0) => Err(no_pool()),
            Ok(first_size_bytes) => Ok(Self {
                first_size_bytes,
                can_grow: growth::can_grow(root),
                machine_memory_bytes: (Meminfo::from_file(root.join("proc/meminfo")).ok())
                    .map(|info| info.mem_total),
                peak_bytes: 0,
                high_water_bytes: gauge_bytes(&directory, HIGH_WATER).ok(),
                directory,
            }),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(unreadable(&directory.join(SIZE), &error))
            }
            Err(_) if fs::read_dir(&debugfs).is_ok_and(|mut all| all.next().is_some()) => {
                Err(no_pool())
            }
            Err(_) => Err(Unavailable::new(
                "debugfs is not mounted",
                "sudo mount -t debugfs debugfs /sys/kernel/debug; \
                 for a container, bind that directory from the host",
            )),
        }
    }

    /// Notes the present use. A failure shows when the interval is read.
    pub fn poll(&mut self) {
        if let Ok(used_bytes) = gauge_bytes(&self.directory, USED) {
            self.peak_bytes = self.peak_bytes.max(used_bytes);
        }
    }

    pub fn read(&mut self) -> Reading<Pool> {
        let gauge = |name| {
            gauge_bytes(&self.directory, name)
                .map_err(|error| unreadable(&self.directory.join(name), &error))
        };
        let (size_bytes, used_bytes) = (gauge(SIZE)?, gauge(USED)?);
        let mut peak_used_bytes = self.peak_bytes.max(used_bytes);
        if let Some(before) = self.high_water_bytes {
            let now = gauge(HIGH_WATER).unwrap_or(before);
            // If the mark moved, the pool reached it during this interval.
            if now != before {
                peak_used_bytes = peak_used_bytes.max(now);
            }
            self.high_water_bytes = Some(now);
        }
        // The next interval begins at this level.
        self.peak_bytes = used_bytes;
        Ok(Pool {
            size_bytes,
            used_bytes,
            peak_used_bytes,
            can_grow: (size_bytes > self.first_size_bytes)
                .then_some(true)
                .or(self.can_grow),
            machine_memory_bytes: self.machine_memory_bytes,
        })
    }
}

/// Reads a gauge. It opens the file each time, as an open one keeps its first value.
fn gauge_bytes(directory: &Path, name: &str) -> io::Result<u64> {
    let text = fs::read_to_string(directory.join(name))?;
    let slots = text.trim().parse::<u64>().ok();
    slots
        .and_then(|slots| slots.checked_mul(SLOT_BYTES))
        .ok_or_else(|| io::Error::other("it does not hold a number of slots"))
}

fn no_pool() -> Unavailable {
    Unavailable::without_fix(
        "the kernel has no swiotlb pool; a plain VM needs none, and bounces only with swiotlb=force",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    fn pool_root() -> tempfile::TempDir {
        fake_root(&[
            ("sys/kernel/debug/swiotlb/io_tlb_nslabs", "32768\n"),
            ("sys/kernel/debug/swiotlb/io_tlb_used", "1\n"),
        ])
    }

    fn set(root: impl AsRef<Path>, name: &str, slots: u64) {
        let path = root.as_ref().join("sys/kernel/debug/swiotlb").join(name);
        fs::write(path, format!("{slots}\n")).unwrap();
    }

    #[test]
    fn the_peak_belongs_to_its_interval() {
        let root = pool_root();
        let mut gauge = PoolGauge::open(root.path()).unwrap();
        set(&root, USED, 512);
        gauge.poll();
        set(&root, USED, 2);
        let expected = Pool {
            size_bytes: 64 << 20,
            used_bytes: 4096,
            peak_used_bytes: 1 << 20,
            can_grow: None,
            machine_memory_bytes: None,
        };
        assert_eq!(gauge.read(), Ok(expected));
        assert_eq!(gauge.read().unwrap().peak_used_bytes, 4096);
    }

    #[test]
    fn the_high_water_mark_counts_only_when_it_moves() {
        let root = pool_root();
        set(&root, HIGH_WATER, 100);
        let mut gauge = PoolGauge::open(root.path()).unwrap();
        assert_eq!(gauge.read().unwrap().peak_used_bytes, 2048);
        set(&root, HIGH_WATER, 1024);
        assert_eq!(gauge.read().unwrap().peak_used_bytes, 2 << 20);
        assert_eq!(gauge.read().unwrap().peak_used_bytes, 2048);
    }

    #[test]
    fn a_pool_that_was_seen_to_grow_can_grow() {
        let root = pool_root();
        fs::create_dir(root.path().join("proc")).unwrap();
        fs::copy("/proc/meminfo", root.path().join("proc/meminfo")).unwrap();
        let mut gauge = PoolGauge::open(root.path()).unwrap();
        assert_eq!(gauge.read().unwrap().can_grow, None);
        set(&root, SIZE, 32768 + 2048);
        let pool = gauge.read().unwrap();
        assert_eq!((pool.size_bytes, pool.can_grow), (68 << 20, Some(true)));
        assert!(pool.machine_memory_bytes > Some(64 << 20));
    }

    #[test]
    fn a_pool_from_the_first_releases_helper_is_understood() {
        let line = r#"{"size_bytes":4096,"used_bytes":0,"peak_used_bytes":2048}"#;
        let pool: Pool = serde_json::from_str(line).unwrap();
        assert_eq!((pool.can_grow, pool.machine_memory_bytes), (None, None));
    }

    #[test]
    fn no_pool_is_told_from_no_debugfs() {
        let reason = |directory| {
            PoolGauge::open(fake_root(&[(directory, "")]).path())
                .err()
                .unwrap()
        };
        assert_eq!(reason("sys/kernel/debug/swiotlb/"), no_pool());
        assert_eq!(reason("sys/kernel/debug/").cause, "debugfs is not mounted");
    }
}
