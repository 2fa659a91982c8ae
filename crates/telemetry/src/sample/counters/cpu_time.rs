//! Reads a cgroup's CPU time from the scheduler's accounting, which adds no cost to its tasks.

use std::fs;
use std::path::{Path, PathBuf};

use crate::sample::{Reading, Unavailable};

pub struct CpuTime {
    file: PathBuf,
    /// The previous total. A failed read clears it, or the next count would span two intervals.
    previous_us: Option<u64>,
}

impl CpuTime {
    /// Returns `None` if `cpu.stat` has no usage, as in a version 1 `perf_event` cgroup.
    pub fn open(cgroup: &Path) -> Option<Self> {
        let file = cgroup.join("cpu.stat");
        Some(Self {
            previous_us: Some(usage_us(&file)?),
            file,
        })
    }

    /// Returns the CPU time used since the previous read.
    pub fn read_ns(&mut self) -> Reading<f64> {
        let total_us = usage_us(&self.file);
        let previous_us = std::mem::replace(&mut self.previous_us, total_us);
        let added_us =
            (total_us.zip(previous_us)).and_then(|(now, before)| now.checked_sub(before));
        added_us.map(|us| us as f64 * 1e3).ok_or_else(|| {
            Unavailable::without_fix(format!("cannot read the CPU time in {:?}", self.file))
        })
    }
}

fn usage_us(file: &Path) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let usage = text
        .lines()
        .find_map(|line| line.strip_prefix("usage_usec "));
    usage?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    #[test]
    fn each_read_covers_one_interval_or_is_absent() {
        let cgroup = fake_root(&[("cpu.stat", "usage_usec 500\nuser_usec 1\n")]);
        let mut time = CpuTime::open(cgroup.path()).unwrap();
        let mut after = |text| {
            fs::write(cgroup.path().join("cpu.stat"), text).unwrap();
            time.read_ns().ok()
        };
        assert_eq!(after("usage_usec 750\n"), Some(250e3));
        assert_eq!(after("usage_usec 750\n"), Some(0.0));
        assert_eq!(after(""), None);
        assert_eq!(after("usage_usec 900\n"), None);
        assert_eq!(after("usage_usec 901\n"), Some(1e3));
    }

    #[test]
    fn a_version_1_cgroup_has_no_accounts() {
        assert!(CpuTime::open(fake_root(&[("cpu.stat", "nr_periods 0\n")]).path()).is_none());
    }
}
