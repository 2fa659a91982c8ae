//! Perf counters, for the machine and for PostgreSQL's cgroup.

mod cgroup;
mod counter;
mod encoding;
mod follower;
mod processes;
mod scale;
mod self_test;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use self::counter::EventCounter;
use self::follower::Follower;
pub use self::processes::{Counted, ProcessCounters, Tallies};
use super::perf::Scope;
use super::refusal::Circumstances;
use super::retry::Retried;
use super::{Counts, Event, Reading, Unavailable};

pub struct Counters {
    root: PathBuf,
    cpus: Reading<Vec<usize>>,
    machine: BTreeMap<Event, Retried<EventCounter>>,
    postgres: Follower,
}

impl Counters {
    pub fn open(root: &Path, cpus: Reading<Vec<usize>>, pid_file: Option<PathBuf>) -> Self {
        let now = Instant::now();
        let mut health = None;
        let machine = Event::ALL.map(|event| {
            (
                event,
                Retried::new(open_machine(root, &cpus, event, &mut health), now),
            )
        });
        let mut counters = Self {
            root: root.to_owned(),
            cpus,
            machine: machine.into(),
            postgres: Follower::new(root, pid_file, now),
        };
        counters.maintain(now);
        counters
    }

    /// The machine's counts and PostgreSQL's, since the previous call.
    pub fn read(&mut self, now: Instant) -> (Counts, Counts) {
        let (mut machine, mut postgres) = (Counts::new(), Counts::new());
        self.postgres.check_cgroup(now);
        for (&event, counter) in &mut self.machine {
            // What the machine cannot count a cgroup cannot either, and that is the deeper cause.
            let in_cgroup = match counter.get() {
                Ok(_) => self.postgres.read(event),
                Err(reason) => Err(reason.clone()),
            };
            postgres.insert(event, in_cgroup);
            machine.insert(event, counter.read(EventCounter::read).flatten());
        }
        (machine, postgres)
    }

    /// Tries again what has failed, and follows PostgreSQL.
    pub fn maintain(&mut self, now: Instant) {
        let mut health = None;
        let mut working = Vec::new();
        for (&event, counter) in &mut self.machine {
            counter.retry(now, || {
                open_machine(&self.root, &self.cpus, event, &mut health)
            });
            if counter.get().is_ok() {
                working.push(event);
            }
        }
        if let (Ok(cpus), false) = (&self.cpus, working.is_empty()) {
            self.postgres.follow(now, cpus, &working);
        }
    }

    pub fn lost_a_cpu(&self) -> bool {
        self.machine
            .values()
            .any(|counter| counter.get().is_ok_and(EventCounter::stood_still))
    }
}

pub fn all_unavailable(reason: &Unavailable) -> Counts {
    Event::ALL.map(|event| (event, Err(reason.clone()))).into()
}

/// `health` keeps the self-test's result, so that it runs once for all hardware events.
fn open_machine(
    root: &Path,
    cpus: &Reading<Vec<usize>>,
    event: Event,
    health: &mut Option<Reading<()>>,
) -> Reading<EventCounter> {
    let cpus = cpus.as_ref().map_err(Clone::clone)?;
    if event.is_hardware() {
        health.get_or_insert_with(self_test::run).clone()?;
    }
    open(root, event, Scope::Machine(cpus))
}

fn open(root: &Path, event: Event, scope: Scope) -> Reading<EventCounter> {
    EventCounter::open(event, scope)
        .map_err(|error| Circumstances::read(root).explain(&error, event.is_hardware()))
}
