//! Keeps reading one cluster's [`Usage`] across its restarts, at a bounded cost.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::{Family, Postmaster, Reading, Usage, find_postmaster};

/// Reading may take one part in this many of a core, so a server with many connections is read less often.
const CORE_PARTS: u32 = 1000;
const LEAST_PAUSE: Duration = Duration::from_millis(1500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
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

    /// Returns what is new since the last call. While no read is due, that is only the wait for storage.
    pub fn read(&mut self, root: &Path, now: Instant) -> Reading<Usage> {
        let (is_due, started) = (now >= self.next_read, thread_cpu_time());
        let is_followed = self.followed.is_ok();
        if let Ok((postmaster, family, before)) = &mut self.followed
            && postmaster.is_running(root)
            && let Ok(total) = if is_due {
                family.read(now)
            } else {
                family.look(now)
            }
        {
            if is_due {
                let cost = thread_cpu_time().saturating_sub(started);
                self.next_read = now
                    + cost
                        .saturating_mul(CORE_PARTS)
                        .clamp(LEAST_PAUSE, LONGEST_PAUSE);
            }
            return Ok(total.since(std::mem::replace(before, total)));
        }
        if is_due || is_followed {
            self.followed = follow(root, &self.pid_file, now);
            let must_search = self.followed.is_err() && self.pid_file == Ok(None);
            self.next_read = if must_search { now + SEARCH_PAUSE } else { now };
        }
        self.followed
            .as_ref()
            .map(|_| Usage::default())
            .map_err(Clone::clone)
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
