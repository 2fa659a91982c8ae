//! Finds a connection's backend and its parallel workers among this machine's processes.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use procfs::process::Process;

use cvmtune_telemetry::sample::{ProcessCounters, ids_in};

/// A worker takes about this long to start, and what it does before it is found is not counted.
const WORKER_CHECK: Duration = Duration::from_millis(2);
/// A new process sets its title within this time.
const TITLE_PATIENCE: Duration = Duration::from_millis(500);

fn title(pid: i32) -> Option<String> {
    Some(Process::new(pid).ok()?.cmdline().ok()?.join(" "))
}

/// Whether `pid` is our backend. A container's pid means something else here, and a pooler's
/// backend is older than this process.
pub fn is_ours(pid: i32) -> bool {
    let born = |pid| Some(Process::new(pid).ok()?.stat().ok()?.starttime);
    title(pid).is_some_and(|title| title.starts_with("postgres: "))
        && born(pid) >= born(std::process::id() as i32)
}

fn pids() -> impl Iterator<Item = i32> {
    let ids = ids_in("/proc".as_ref()).unwrap_or_default();
    ids.into_iter().map(u32::cast_signed)
}

pub struct Workers {
    title_end: String,
    /// Each process seen so far, with when it appeared if it may still prove to be a worker.
    seen: BTreeMap<i32, Option<Instant>>,
    pub count: usize,
}

impl Workers {
    pub fn of(leader_pid: i32) -> Self {
        Self {
            title_end: format!("parallel worker for PID {leader_pid}"),
            seen: pids().map(|pid| (pid, None)).collect(),
            count: 0,
        }
    }

    /// Makes `counters` follow each worker that starts during `work`.
    pub fn follow_during<T>(
        &mut self,
        counters: &mut ProcessCounters,
        work: impl FnOnce() -> T,
    ) -> T {
        let (working, done) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while done.recv_timeout(WORKER_CHECK) == Err(RecvTimeoutError::Timeout) {
                    self.follow_new(counters);
                }
            });
            let _working = working;
            work()
        })
    }

    fn follow_new(&mut self, counters: &mut ProcessCounters) {
        let now = Instant::now();
        let known = std::mem::take(&mut self.seen);
        for pid in pids() {
            let mut since = known.get(&pid).copied().unwrap_or(Some(now));
            if since.is_some()
                && title(pid).is_some_and(|title| title.trim_end().ends_with(&self.title_end))
            {
                counters.follow_thread(pid);
                self.count += 1;
                since = None;
            }
            self.seen
                .insert(pid, since.filter(|&since| now - since < TITLE_PATIENCE));
        }
    }
}
