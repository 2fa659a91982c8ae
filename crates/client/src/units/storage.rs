//! Measures what a page costs from the kernel's cache and from the device, where bounce buffers show.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{OFlags, fcntl_setfl, fstatfs};
use serde::{Deserialize, Serialize};

use crate::Interval;
use crate::connection::Server;

const PAGE_BYTES: usize = 8192;
/// The kernel's read-ahead asks a device for this much at once.
const RUN_BYTES: usize = 128 << 10;
const FILE_BYTES: usize = 32 << 20;
const MAX_BYTES_PER_SECOND: f64 = 16.0 * 1024.0 * 1024.0;
const MAX_REQUESTS_PER_SECOND: f64 = 250.0;
const READS: usize = 128;
/// On a slow device, each of the three phases ends after this time.
const PHASE_LIMIT: Duration = Duration::from_millis(2500);

/// The times to read a page, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    pub kernel_cache_ns: f64,
    pub sequential_ns: Interval,
    pub random_ns: Interval,
}

pub fn probe(server: &mut Server, dir: &Path) -> Result<Storage> {
    let mut measure = || {
        ensure!(
            server.is_near,
            "the server is on another machine; run the probe there"
        );
        // The file has no name, so it disappears with this process.
        let file = tempfile::tempfile_in(dir)?;
        ensure!(
            fstatfs(&file)?.f_type != libc::TMPFS_MAGIC,
            "it is in memory, not on the data's device"
        );
        let data_dir = server.client.query_opt(
            "SELECT setting FROM pg_settings WHERE name = 'data_directory'",
            &[],
        )?;
        let data_dir: Option<String> = data_dir.map(|row| row.try_get(0)).transpose()?;
        if let Some((Ok(data), path)) = data_dir.map(|path| (std::fs::metadata(&path), path)) {
            ensure!(
                data.dev() == file.metadata()?.dev(),
                "it is not on the same file system as {path}"
            );
        }
        time_reads(&file)
    };
    measure().with_context(|| format!("cannot probe storage in {}", dir.display()))
}

fn time_reads(file: &File) -> Result<Storage> {
    let mut memory = vec![0; RUN_BYTES + PAGE_BYTES];
    let aligned = memory.as_ptr().align_offset(PAGE_BYTES).min(PAGE_BYTES);
    let run = &mut memory[aligned..][..RUN_BYTES];

    let runs = paced(FILE_BYTES / RUN_BYTES, RUN_BYTES, |at| {
        // The data is random, so that no layer below can compress it.
        fastrand::fill(run);
        file.write_all_at(run, (at * RUN_BYTES) as u64)?;
        // The file is synced as it grows, or the device would get it all in one burst.
        if at % 8 == 7 {
            file.sync_data()
        } else {
            Ok(())
        }
    })?
    .len();
    file.sync_data()?;
    let any_page = || (fastrand::usize(..runs * RUN_BYTES / PAGE_BYTES) * PAGE_BYTES) as u64;
    let median = |ns: Vec<f64>| Interval::of(ns).context("the device is too slow");

    let cached =
        (0..READS * 8).map(|_| timed(|| file.read_exact_at(&mut run[..PAGE_BYTES], any_page())));
    let kernel_cache_ns = median(cached.collect::<Result<_>>()?)?.median;
    fcntl_setfl(file, OFlags::DIRECT).context("its file system has no direct I/O")?;
    let sequential = paced(READS.min(runs), RUN_BYTES, |at| {
        file.read_exact_at(run, (at * RUN_BYTES) as u64)
    })?;
    let random = paced(READS, PAGE_BYTES, |_| {
        file.read_exact_at(&mut run[..PAGE_BYTES], any_page())
    })?;
    Ok(Storage {
        kernel_cache_ns,
        sequential_ns: median(sequential)?.map(|ns| ns * PAGE_BYTES as f64 / RUN_BYTES as f64),
        random_ns: median(random)?,
    })
}

/// Times each request, and pauses between them to keep to both rates.
fn paced(
    count: usize,
    bytes: usize,
    mut request: impl FnMut(usize) -> std::io::Result<()>,
) -> Result<Vec<f64>> {
    let period = Duration::from_secs_f64(
        (bytes as f64 / MAX_BYTES_PER_SECOND).max(1.0 / MAX_REQUESTS_PER_SECOND),
    );
    let started = Instant::now();
    let each = |at| {
        let ns = timed(|| request(at))?;
        std::thread::sleep(period.saturating_sub(Duration::from_nanos(ns as u64)));
        Ok(ns)
    };
    (0..count)
        .take_while(|_| started.elapsed() < PHASE_LIMIT)
        .map(each)
        .collect()
}

fn timed(request: impl FnOnce() -> std::io::Result<()>) -> Result<f64> {
    let started = Instant::now();
    request()?;
    Ok(started.elapsed().as_nanos() as f64)
}
