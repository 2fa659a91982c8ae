//! Keeps reading one cluster's [`Usage`] across its restarts, at a bounded cost.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::{Family, Postmaster, Reading, Usage, find_postmaster};

/// Reading may take one part in this many of a core, so a server with many connections is read less often.
const CORE_PARTS: u32 = 4000;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Without a pid file, a search reads a file for every process.
const SEARCH_PAUSE: Duration = Duration::from_secs(10);

pub struct ServerUsage {
    pid_file: Reading<Option<PathBuf>>,
    /// The server, with its totals at the last read.
    followed: Reading<(Postmaster, Family, Usage)>,
    next_read: Instant,
}

impl ServerUsage {
    pub fn new(root: &Path, pid_file: Reading<Option<PathBuf>>) -> Self {
        let now = Instant::now();
        Self {
            followed: follow(root, &pid_file, now),
            pid_file,
            next_read: now,
        }
    }

    /// Returns what is new since the last call. It covers no time while a read is not due.
    pub fn read(&mut self, root: &Path, now: Instant) -> Reading<Usage> {
        let mut added = Usage::default();
        if now >= self.next_read {
            let started = thread_cpu_time();
            if let Ok((postmaster, family, before)) = &mut self.followed
                && postmaster.is_running(root)
                && let Ok(total) = family.read(now)
            {
                added = total.since(std::mem::replace(before, total));
                let cost = thread_cpu_time().saturating_sub(started);
                self.next_read = now + cost.saturating_mul(CORE_PARTS).min(LONGEST_PAUSE);
            } else {
                self.followed = follow(root, &self.pid_file, now);
                if self.followed.is_err() && self.pid_file == Ok(None) {
                    self.next_read = now + SEARCH_PAUSE;
                }
            }
        }
        self.followed.as_ref().map(|_| added).map_err(Clone::clone)
    }
}

fn follow(
    root: &Path,
    pid_file: &Reading<Option<PathBuf>>,
    now: Instant,
) -> Reading<(Postmaster, Family, Usage)> {
    let postmaster = find_postmaster(root, pid_file.clone()?.as_deref())?;
    let mut family = Family::of(root, postmaster.pid);
    let total = family.read(now)?;
    Ok((postmaster, family, total))
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
