//! Where the time of a family of processes goes, from procfs. It takes no privilege and no PMU, and
//! adds nothing to the processes' own work.
//!
//! A process that ends hands its CPU time and its faults to its parent, so those two are complete.
//! Its waits are lost if it starts and ends between two reads, so `seen_cpu_seconds` says how much
//! of the work they cover. Linux times waits for storage only under `task_delayacct`, which is off
//! by default, so each look counts the tasks in uninterruptible sleep instead. That state has other
//! causes too, such as `vfork`, so the machine's I/O pressure sets a limit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Add;
use std::path::{Path, PathBuf};
use std::time::Instant;

use procfs::FromRead;
use procfs::process::{Schedstat, Stat};
use serde::{Deserialize, Serialize};

use super::system::{stall, unreadable};
use super::{Reading, Unavailable};

/// Of a larger family, each look takes another sample of this size.
const MOST_LOOKED_AT: usize = 64;

/// Each field is a sum over the same `seconds` of the clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// The part of that which was spent outside the kernel.
    pub user_seconds: f64,
    /// The time for which the tasks existed, added up.
    pub task_seconds: f64,
    pub minor_faults: f64,
    /// The CPU time of the tasks that the next two fields cover.
    pub seen_cpu_seconds: f64,
    pub core_wait_seconds: f64,
    /// How often a task was put on a CPU.
    pub timeslices: f64,
    pub storage_wait_seconds: f64,
    /// What that would be if all of the tasks had waited whenever any task of the machine did.
    pub most_storage_wait_seconds: f64,
    /// The CPU time of all tasks, without that of interrupts.
    pub machine_busy_seconds: f64,
    pub machine_idle_seconds: f64,
    pub machine_steal_seconds: f64,
    pub machine_interrupts: f64,
    /// Hyper-V, for one, never reports any.
    pub is_steal_reported: bool,
}

impl Usage {
    fn zip(self, other: Self, both: fn(f64, f64) -> f64) -> Self {
        let field = |of: fn(&Self) -> f64| both(of(&self), of(&other));
        Self {
            seconds: field(|it| it.seconds),
            cpu_seconds: field(|it| it.cpu_seconds),
            user_seconds: field(|it| it.user_seconds),
            task_seconds: field(|it| it.task_seconds),
            minor_faults: field(|it| it.minor_faults),
            seen_cpu_seconds: field(|it| it.seen_cpu_seconds),
            core_wait_seconds: field(|it| it.core_wait_seconds),
            storage_wait_seconds: field(|it| it.storage_wait_seconds),
            most_storage_wait_seconds: field(|it| it.most_storage_wait_seconds),
            timeslices: field(|it| it.timeslices),
            machine_busy_seconds: field(|it| it.machine_busy_seconds),
            machine_idle_seconds: field(|it| it.machine_idle_seconds),
            machine_steal_seconds: field(|it| it.machine_steal_seconds),
            machine_interrupts: field(|it| it.machine_interrupts),
            is_steal_reported: self.is_steal_reported || other.is_steal_reported,
        }
    }

    /// A process's CPU time and faults, with those of its children that have ended.
    pub(super) fn accounted_to(process: &Stat) -> Self {
        let seconds = |own: u64, children| {
            own.saturating_add_signed(children) as f64 / procfs::ticks_per_second() as f64
        };
        let user_seconds = seconds(process.utime, process.cutime);
        Self {
            cpu_seconds: user_seconds + seconds(process.stime, process.cstime),
            user_seconds,
            minor_faults: process.minflt.saturating_add(process.cminflt) as f64,
            ..Self::default()
        }
    }

    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        self.zip(earlier, |now, then| (now - then).max(0.0))
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, f64::add)
    }
}

/// A process and its descendants.
pub struct Family {
    proc: PathBuf,
    head: u32,
    members: BTreeSet<u32>,
    /// The other processes are remembered, so that each is looked at only once.
    strangers: BTreeSet<u32>,
    tasks: BTreeMap<u32, Schedstat>,
    /// The members that ran before the last read and after the one before.
    active: BTreeSet<u32>,
    looks: usize,
    last_read: Instant,
    last_look: Instant,
    io_stall_seconds: Option<f64>,
    total: Usage,
}

impl Family {
    /// `root` is `/` outside tests.
    pub fn of(root: &Path, head: u32) -> Self {
        Self {
            proc: root.join("proc"),
            head,
            members: BTreeSet::new(),
            strangers: [std::process::id()].into(),
            tasks: BTreeMap::new(),
            active: BTreeSet::new(),
            looks: 0,
            last_read: Instant::now(),
            last_look: Instant::now(),
            io_stall_seconds: None,
            total: Usage::default(),
        }
    }

    /// For a process that is about to start, and is then named with [`Self::headed_by`]. It also
    /// returns the totals to count from, so that no read falls into the process's first moments.
    pub fn unborn(root: &Path) -> (Self, Reading<Usage>) {
        let mut family = Self::of(root, 0);
        family
            .strangers
            .extend(ids_in(&family.proc).unwrap_or_default());
        let first = machine_totals(&family.proc.join("stat")).map(|(machine, _)| {
            family.total = machine;
            family.note_blocked(Instant::now(), 0.0)
        });
        (family, first)
    }

    #[must_use]
    pub fn headed_by(self, head: u32) -> Self {
        Self { head, ..self }
    }

    /// Returns totals that never fall. Only the difference between two of them means anything.
    pub fn read(&mut self, now: Instant) -> Reading<Usage> {
        let (machine, _) = machine_totals(&self.proc.join("stat"))?;
        let processes = self.find_members()?;
        let mut blocked = 0.0;
        let seconds = (now.saturating_duration_since(self.last_read)).as_secs_f64();
        let mut added = Usage {
            seconds,
            ..Usage::default()
        };
        let (mut accounted, mut tasks) = (machine, BTreeMap::new());
        self.active.clear();
        for process in &processes {
            accounted = accounted + Usage::accounted_to(process);
            for (id, state, times) in self.tasks_of(process) {
                let before = self.tasks.get(&id);
                let growth = |of: fn(&Schedstat) -> u64| {
                    of(&times).saturating_sub(before.map_or(0, of)) as f64
                };
                added.seen_cpu_seconds += growth(|it| it.sum_exec_runtime) / 1e9;
                added.core_wait_seconds += growth(|it| it.run_delay) / 1e9;
                added.timeslices += growth(|it| it.pcount);
                blocked += f64::from(state == 'D');
                if state == 'D' || growth(|it| it.pcount) > 0.0 {
                    self.active.insert(process.pid as u32);
                }
                tasks.insert(id, times);
            }
        }
        added.task_seconds = seconds * tasks.len().max(processes.len()) as f64;
        (self.tasks, self.last_read) = (tasks, now);
        // A child that ends during a read is missing from it, and is in its parent's totals next time.
        self.total = (self.total + added).zip(accounted, f64::max);
        Ok(self.note_blocked(now, blocked))
    }

    /// Adds only to the wait for storage, which needs many looks, at a cost that does not grow with the family.
    pub fn look(&mut self, now: Instant) -> Reading<Usage> {
        self.looks = self.looks.wrapping_add(1);
        let blocked = if self.members.len() <= MOST_LOOKED_AT {
            let members = self.find_members()?;
            members.iter().filter(|it| it.state == 'D').count() as f64
        } else if machine_totals(&self.proc.join("stat"))?.1 == 0.0 {
            0.0
        } else {
            // A pool's idle connections must not crowd the working ones out of the sample.
            self.blocked_among(&self.active) + self.blocked_among(&(&self.members - &self.active))
        };
        Ok(self.note_blocked(now, blocked))
    }

    fn blocked_among(&self, pids: &BTreeSet<u32>) -> f64 {
        let step = pids.len().div_ceil(MOST_LOOKED_AT / 2).max(1);
        let sample = pids.iter().skip(self.looks % step).step_by(step);
        let blocked = sample.filter(|&&pid| self.stat(pid).is_some_and(|it| it.state == 'D'));
        (blocked.count() * step) as f64
    }

    fn stat(&self, pid: u32) -> Option<Stat> {
        Stat::from_file(self.proc.join(format!("{pid}/stat"))).ok()
    }

    fn note_blocked(&mut self, now: Instant, blocked: f64) -> Usage {
        let seconds = now.saturating_duration_since(self.last_look).as_secs_f64();
        let total = stall(&self.proc.join("pressure/io"))
            .ok()
            .map(|it| it.total_seconds);
        let stalled = (total.zip(self.io_stall_seconds)).map_or(seconds, |(now, then)| now - then);
        (self.last_look, self.io_stall_seconds) = (now, total);
        // The pressure is a mean over the CPUs, so even a lone task can wait a few times as long.
        self.total.most_storage_wait_seconds += stalled * self.tasks.len().max(4) as f64;
        self.total.storage_wait_seconds += blocked * seconds;
        self.total
    }

    /// Reads the head first, so that a child that ends meanwhile is not counted twice.
    fn find_members(&mut self) -> Reading<Vec<Stat>> {
        let head = (self.stat(self.head))
            .ok_or_else(|| Unavailable::without_fix(format!("process {} has ended", self.head)))?;
        let running = ids_in(&self.proc).map_err(|error| unreadable(&self.proc, error))?;
        self.strangers.retain(|pid| running.contains(pid));
        self.members.retain(|pid| running.contains(pid));
        self.members.insert(self.head);
        let mut found = vec![head];
        for pid in running {
            let is_wanted = pid != self.head && !self.strangers.contains(&pid);
            let Some(process) = is_wanted.then(|| self.stat(pid)).flatten() else {
                continue;
            };
            if self.members.contains(&pid) || self.members.contains(&(process.ppid as u32)) {
                self.members.insert(pid);
                found.push(process);
            } else {
                self.strangers.insert(pid);
            }
        }
        Ok(found)
    }

    fn tasks_of(&self, process: &Stat) -> Vec<(u32, char, Schedstat)> {
        let folder = self.proc.join(process.pid.to_string());
        let times = |folder: &Path| Schedstat::from_file(folder.join("schedstat")).ok();
        if process.num_threads <= 1 {
            return Vec::from_iter(
                times(&folder).map(|it| (process.pid as u32, process.state, it)),
            );
        }
        let task = |id: u32| {
            let folder = folder.join(format!("task/{id}"));
            let state = Stat::from_file(folder.join("stat")).ok()?.state;
            Some((id, state, times(&folder)?))
        };
        let ids = ids_in(&folder.join("task")).unwrap_or_default();
        ids.into_iter().filter_map(task).collect()
    }
}

/// Lists the processes in `/proc`, or the threads in a process's `task`.
pub fn ids_in(folder: &Path) -> std::io::Result<BTreeSet<u32>> {
    let id = |entry: std::io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    Ok(fs::read_dir(folder)?.filter_map(id).collect())
}

/// Also returns how many tasks wait for I/O now. The procfs crate leaves the interrupts out.
fn machine_totals(path: &Path) -> Reading<(Usage, f64)> {
    let text = fs::read_to_string(path).map_err(|error| unreadable(path, error))?;
    let numbers = |name: &str, count| -> Option<Vec<f64>> {
        let line = text.lines().find_map(|line| line.strip_prefix(name))?;
        let words = line.split_whitespace().take(count);
        words
            .map(|it| Some(it.parse::<u64>().ok()? as f64))
            .collect()
    };
    let [cpu, interrupts, blocked] = [("cpu ", 8), ("intr ", 1), ("procs_blocked ", 1)]
        .map(|(name, count)| numbers(name, count));
    let (
        Some(&[user, nice, system, idle, iowait, _, _, steal]),
        Some(&[interrupts]),
        Some(&[blocked]),
    ) = (cpu.as_deref(), interrupts.as_deref(), blocked.as_deref())
    else {
        return Err(unreadable(path, "it lacks a line that Linux has"));
    };
    let tick = 1.0 / procfs::ticks_per_second() as f64;
    let totals = Usage {
        machine_busy_seconds: (user + nice + system) * tick,
        machine_idle_seconds: (idle + iowait) * tick,
        machine_steal_seconds: steal * tick,
        machine_interrupts: interrupts,
        is_steal_reported: steal > 0.0,
        ..Usage::default()
    };
    Ok((totals, blocked))
}
