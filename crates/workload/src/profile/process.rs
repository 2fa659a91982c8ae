//! Measures a running process and its descendants for a while.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procfs::process::{Process, all_processes};

use super::Run;
use super::recorder::Recorder;
use crate::runner::Interrupt;
use cvmtune_telemetry::sample::ProcessCounters;

const EXIT_CHECK: Duration = Duration::from_millis(10);

pub struct Watched {
    /// The process is held by its open folder in /proc, which a reused pid cannot take over.
    process: Process,
    pub name: String,
    duration: Duration,
}

impl Watched {
    /// Without `duration`, a run lasts until the process ends, or Ctrl-C.
    pub fn find(pid: i32, duration: Option<Duration>) -> Result<Self> {
        let process = Process::new(pid)
            .ok()
            .with_context(|| format!("there is no process {pid}"))?;
        Ok(Self {
            name: process.stat()?.comm,
            process,
            duration: duration.unwrap_or(Duration::MAX),
        })
    }

    fn is_running(&self) -> bool {
        // A leader that has ended before its threads is a zombie too.
        self.process
            .stat()
            .is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
    }

    pub(super) fn run(&self, recorder: &mut Recorder, interrupt: &Interrupt) -> Result<Run> {
        ensure!(self.is_running(), "process {} has ended", self.process.pid);
        let mut counters = ProcessCounters::new();
        // Threads are listed first, so that one that inherits counters gets no second set.
        for thread_id in threads_under(self.process.pid)? {
            counters.follow_thread(thread_id);
        }
        recorder.follow(self.process.pid as u32);
        let (start, begun) = (recorder.moment(Some(&mut counters)), Instant::now());
        while let Some(left) = self.duration.checked_sub(begun.elapsed())
            && self.is_running()
            && !interrupt.has_come()
        {
            std::thread::sleep(left.min(EXIT_CHECK));
        }
        let end = recorder.moment(Some(&mut counters));
        if self.duration != Duration::MAX && begun.elapsed() < self.duration {
            // A run that was cut short would pass for a fast one beside whole runs.
            ensure!(
                recorder.profile.runs.is_empty(),
                "a run ended before its --duration, and is left out"
            );
            recorder.note("The run is shorter than --duration.".into());
        }
        Ok(Run {
            total: recorder.span(&start, &end),
            ..Run::default()
        })
    }
}

/// Lists a process and then its descendants, leaving out cvmtune itself.
pub(super) fn family_of(pid: i32) -> Result<Vec<i32>> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for stat in all_processes()?
        .flatten()
        .flat_map(|process| process.stat())
    {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let (mut pending, mut family) = (vec![pid], Vec::new());
    while let Some(pid) = pending.pop() {
        if pid as u32 != std::process::id() {
            pending.extend(children.remove(&pid).unwrap_or_default());
            family.push(pid);
        }
    }
    Ok(family)
}

fn threads_under(pid: i32) -> Result<Vec<i32>> {
    let tasks = family_of(pid)?
        .into_iter()
        .flat_map(|pid| Process::new(pid)?.tasks());
    Ok(tasks.flatten().flatten().map(|task| task.tid).collect())
}
