//! Keeps counters on PostgreSQL's cgroup across its restarts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cgroup::Membership;
use super::counter::EventCounter;
use crate::sample::perf::Scope;
use crate::sample::retry::Retried;
use crate::sample::{Event, Postmaster, Reading, Unavailable, find_postmaster};

const CHECK_PERIOD: Duration = Duration::from_secs(3);
/// A scan reads a file for every process, so it is frequent only while a restart is likely.
const SLOW_SCAN_PERIOD: Duration = Duration::from_secs(30);
const RESTART_WINDOW: Duration = Duration::from_secs(120);

pub struct Follower {
    root: PathBuf,
    pid_file: Option<PathBuf>,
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
    counters: BTreeMap<Event, Retried<EventCounter>>,
}

impl Follower {
    pub fn new(root: &Path, pid_file: Option<PathBuf>, now: Instant) -> Self {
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

    pub fn read(&mut self, event: Event) -> Reading<f64> {
        let cgroup = self.cgroup.get_mut().map_err(Clone::clone)?;
        let counter = cgroup
            .counters
            .get_mut(&event)
            .ok_or_else(not_yet_followed)?;
        counter.read(EventCounter::read).flatten()
    }

    /// Looks for PostgreSQL if that is due, and opens those of `events` that are not open.
    pub fn follow(&mut self, now: Instant, cpus: &[usize], events: &[Event]) {
        if now >= self.next_check {
            if let Err(reason) = self.locate(now) {
                self.lose(reason, now);
            }
            let since_seen = self
                .last_seen
                .map(|seen| now.saturating_duration_since(seen));
            self.next_check = now + wait(self.pid_file.is_some(), since_seen);
        }
        let Ok(cgroup) = self.cgroup.get_mut() else {
            return;
        };
        for &event in events {
            let open = || super::open(&self.root, event, Scope::Cgroup(&cgroup.directory, cpus));
            let counter = cgroup.counters.entry(event);
            counter
                .or_insert_with(|| Retried::new(open(), now))
                .retry(now, open);
        }
    }

    fn locate(&mut self, now: Instant) -> Reading<()> {
        let postmaster = match self.postmaster.filter(|known| known.is_running(&self.root)) {
            Some(known) => known,
            None => find_postmaster(&self.root, self.pid_file.as_deref())?,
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
                "run as the cvmtune service or with sudo",
            )
        })?;
        Ok(Self {
            path,
            directory,
            inode,
            counters: BTreeMap::new(),
        })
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
    use super::*;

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
