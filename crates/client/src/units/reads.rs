//! Finds where the pages that PostgreSQL asks for really come from.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use crate::connection::Server;
use crate::timing::postgres_parent;

/// Fewer page accesses than this say nothing of a workload.
const MIN_ACCESSES: f64 = 1000.0;

/// The running totals of accesses, in pages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    hits: f64,
    misses: f64,
    /// The pages read from the scratch directory's device since the boot that `boot_id` names.
    device_reads: Option<f64>,
    boot_id: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Shares {
    /// The share of all page accesses that PostgreSQL's own buffers miss.
    pub past_buffers: f64,
    /// The share of all page accesses that the kernel's cache misses too.
    pub from_storage: f64,
}

impl Totals {
    /// Reads the totals of this database's own tables, which leaves out the calibration's.
    pub fn read(server: &mut Server, scratch_dir: Option<&Path>) -> Result<Self> {
        let row = server.client.query_one(
            "SELECT coalesce(sum(heap_blks_hit + coalesce(idx_blks_hit, 0)), 0)::float8,
                    coalesce(sum(heap_blks_read + coalesce(idx_blks_read, 0)), 0)::float8,
                    current_setting('block_size')::float8
             FROM pg_statio_user_tables",
            &[],
        )?;
        let page_bytes: f64 = row.try_get(2)?;
        Ok(Self {
            hits: row.try_get(0)?,
            misses: row.try_get(1)?,
            device_reads: scratch_dir
                .and_then(device_read_bytes)
                .map(|bytes| bytes / page_bytes),
            boot_id: procfs::sys::kernel::random::boot_id().ok(),
        })
    }
}

/// Returns the shares, or the reason that they cannot be known.
pub fn shares(
    now: &Totals,
    previous: Option<&Totals>,
    backend_pid: Option<i32>,
) -> Result<Shares, &'static str> {
    if let Some(shares) = previous.and_then(|previous| since(now, previous)) {
        return Ok(shares);
    }
    let accesses = now.hits + now.misses;
    if accesses < MIN_ACCESSES {
        return Err("this database has read too little to tell what reaches storage");
    }
    let reaching = backend_pid.and_then(share_of_reads_reaching_storage).ok_or(
        "what reaches storage is not known yet; measure again later, or as root or PostgreSQL's user",
    )?;
    let past_buffers = now.misses / accesses;
    Ok(Shares {
        past_buffers,
        from_storage: past_buffers * reaching,
    })
}

/// Other programs' reads of the device count too, up to what PostgreSQL missed.
fn since(now: &Totals, previous: &Totals) -> Option<Shares> {
    let (hits, misses) = (now.hits - previous.hits, now.misses - previous.misses);
    let device_reads = now.device_reads? - previous.device_reads?;
    let is_one_run = now.boot_id == previous.boot_id && hits.min(misses).min(device_reads) >= 0.0;
    (is_one_run && hits + misses >= MIN_ACCESSES).then(|| Shares {
        past_buffers: misses / (hits + misses),
        from_storage: device_reads.min(misses) / (hits + misses),
    })
}

/// Returns the share since the server started. The postmaster's totals include each ended child.
fn share_of_reads_reaching_storage(backend_pid: i32) -> Option<f64> {
    let postmaster_pid = postgres_parent(backend_pid)?;
    let postmaster = Process::new(postmaster_pid).ok()?.io().ok()?;
    let children = procfs::process::all_processes()
        .ok()?
        .flatten()
        .filter(|process| process.stat().is_ok_and(|stat| stat.ppid == postmaster_pid));
    let all = children
        .filter_map(|child| child.io().ok())
        .chain([postmaster]);
    let (from_storage, asked) = all.fold((0.0, 0.0), |(stored, asked), io| {
        (stored + io.read_bytes as f64, asked + io.rchar as f64)
    });
    (asked > 0.0).then(|| (from_storage / asked).min(1.0))
}

fn device_read_bytes(dir: &Path) -> Option<f64> {
    const SECTOR_BYTES: f64 = 512.0;
    let device = dir.metadata().ok()?.dev();
    let number = (
        rustix::fs::major(device) as i32,
        rustix::fs::minor(device) as i32,
    );
    let disk = procfs::diskstats()
        .ok()?
        .into_iter()
        .find(|disk| (disk.major, disk.minor) == number)?;
    Some(disk.sectors_read as f64 * SECTOR_BYTES)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn totals(hits: f64, misses: f64, device_reads: f64) -> Totals {
        Totals {
            hits,
            misses,
            device_reads: Some(device_reads),
            boot_id: None,
        }
    }

    #[test]
    fn the_share_is_of_the_time_since_the_last_measurement() {
        let earlier = totals(1e6, 1e6, 1e9);
        let from_storage =
            |now| shares(&now, Some(&earlier), None).map(|shares| shares.from_storage);
        assert_eq!(
            from_storage(totals(1e6 + 6e3, 1e6 + 4e3, 1e9 + 1e3)),
            Ok(0.1)
        );
        // A backup's reads are not PostgreSQL's misses.
        assert_eq!(from_storage(totals(1e6 + 6e3, 1e6 + 4e3, 2e9)), Ok(0.4));
        assert!(
            from_storage(totals(5e3, 5e3, 2e9)).is_err(),
            "the statistics were reset"
        );
    }
}
