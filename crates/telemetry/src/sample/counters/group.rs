//! Events that start, stop and are read together on each CPU, so that their ratios are true.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use perf_event::{Builder, Counter, ReadFormat};

use super::burst::extrapolate;
use super::encoding;
use crate::sample::perf::PerfTarget;
use crate::sample::refusal::Circumstances;
use crate::sample::{Counts, Event, Reading, Unavailable};

/// A group that had the PMU for less of its time than this is sharing it with another program.
const LEAST_RUNNING_RATIO: f64 = 0.9;

pub struct Group {
    /// The events that opened, in the order of each CPU's counters.
    events: Vec<Event>,
    /// The events that this PMU does not offer, each with that reason.
    refused: Counts,
    cpus: Vec<CpuGroup>,
    is_cgroup: bool,
}

struct CpuGroup {
    leader: Counter,
    siblings: Vec<Counter>,
    previous: Totals,
    started_at: Option<Instant>,
    /// How long the group has been enabled since the previous read, by our own clock.
    started_for: Duration,
}

#[derive(Clone, Default)]
struct Totals {
    counts: Vec<u64>,
    enabled: Duration,
    running: Duration,
}

impl Group {
    /// Opens the events, stopped. A refusal that has a fix fails the whole group, to be tried again.
    pub fn open(root: &Path, events: &[Event], scope: PerfTarget) -> Reading<Self> {
        let mut group = Self {
            events: Vec::new(),
            refused: Counts::new(),
            cpus: Vec::new(),
            is_cgroup: matches!(scope, PerfTarget::Cgroup(..)),
        };
        let mut first_refusal = None;
        for &event in events {
            match group.add(encoding::builders(event, scope)) {
                Ok(()) => group.events.push(event),
                Err(error) => {
                    let why = Circumstances::read(root).explain(&error, event.is_hardware());
                    if why.fix.is_some() {
                        return Err(why);
                    }
                    first_refusal.get_or_insert_with(|| why.clone());
                    group.refused.insert(event, Err(why));
                }
            }
        }
        match first_refusal {
            Some(why) if group.events.is_empty() => Err(why),
            _ => Ok(group),
        }
    }

    /// Adds one event on every CPU, or on none.
    fn add(&mut self, mut builders: Vec<Builder>) -> io::Result<()> {
        if self.events.is_empty() {
            let format =
                ReadFormat::GROUP | ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
            // A pinned group is never multiplexed: it counts all along, or its read fails.
            let lead = |builder: &mut Builder| {
                let leader = builder.read_format(format).pinned(self.is_cgroup).build()?;
                Ok(CpuGroup {
                    leader,
                    siblings: Vec::new(),
                    previous: Totals::default(),
                    started_at: None,
                    started_for: Duration::ZERO,
                })
            };
            self.cpus = builders.iter_mut().map(lead).collect::<io::Result<_>>()?;
            return Ok(());
        }
        let siblings = (builders.iter_mut().zip(&mut self.cpus))
            .map(|(builder, cpu)| {
                builder
                    .enabled(!self.is_cgroup)
                    .build_with_group(&mut cpu.leader)
            })
            .collect::<io::Result<Vec<_>>>()?;
        for (cpu, sibling) in self.cpus.iter_mut().zip(siblings) {
            cpu.siblings.push(sibling);
        }
        Ok(())
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Starts counting. The leader is enabled last, so that the PMU is programmed only once.
    pub fn start(&mut self) -> Reading<()> {
        for cpu in &mut self.cpus {
            if self.is_cgroup {
                (cpu.siblings.iter_mut().try_for_each(Counter::enable)).map_err(broken)?;
            }
            cpu.leader.enable().map_err(broken)?;
            cpu.started_at = Some(Instant::now());
        }
        Ok(())
    }

    /// The kernel does its work at each context switch while any cgroup event is enabled, even
    /// one whose leader is not. So a cgroup's siblings are disabled too.
    pub fn stop(&mut self) -> Reading<()> {
        for cpu in &mut self.cpus {
            cpu.leader.disable().map_err(broken)?;
            cpu.started_for += cpu
                .started_at
                .take()
                .map_or(Duration::ZERO, |at| at.elapsed());
            if self.is_cgroup {
                (cpu.siblings.iter_mut().try_for_each(Counter::disable)).map_err(broken)?;
            }
        }
        Ok(())
    }

    /// Estimates the counts of the `interval` since the previous read. A cgroup must be stopped.
    pub fn read(&mut self, interval: Duration) -> Reading<Counts> {
        let mut cpus = Vec::with_capacity(self.cpus.len());
        for cpu in &mut self.cpus {
            let added = cpu.read().map_err(broken)?;
            let started_for = std::mem::take(&mut cpu.started_for);
            // The kernel's clocks for a cgroup stop while it sleeps, and can jump when its events
            // are enabled while it runs, so they cannot scale a burst.
            let counted = if self.is_cgroup {
                started_for
            } else {
                added.unshared_time()?
            };
            cpus.push((added.counts, counted));
        }
        let mut counts = self.refused.clone();
        for (at, &event) in self.events.iter().enumerate() {
            let each_cpu =
                (cpus.iter()).filter_map(|(counts, counted)| Some((*counts.get(at)?, *counted)));
            let count = extrapolate(each_cpu, interval).ok_or_else(|| {
                Unavailable::without_fix("the event was not counted on every CPU in this interval")
            });
            counts.insert(event, count);
        }
        Ok(counts)
    }
}

impl CpuGroup {
    /// Returns the increase in the totals since the previous read.
    fn read(&mut self) -> io::Result<Totals> {
        let data = self.leader.read_group()?;
        let counts = (std::iter::once(&self.leader).chain(&self.siblings))
            .map(|counter| data.get(counter).map(|entry| entry.value()))
            .collect::<Option<_>>();
        let totals = Totals {
            counts: counts.ok_or_else(|| io::Error::other("an event has left its group"))?,
            enabled: data.time_enabled().unwrap_or_default(),
            running: data.time_running().unwrap_or_default(),
        };
        let added = totals.since(&self.previous);
        self.previous = totals;
        Ok(added)
    }
}

impl Totals {
    fn since(&self, earlier: &Self) -> Self {
        let before = earlier.counts.iter().chain(std::iter::repeat(&0));
        Self {
            counts: (self.counts.iter().zip(before))
                .map(|(now, before)| now.saturating_sub(*before))
                .collect(),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }

    /// How long the group counted. It fails if the kernel had to rotate it with other events.
    fn unshared_time(&self) -> Reading<Duration> {
        if self.running.as_secs_f64() < LEAST_RUNNING_RATIO * self.enabled.as_secs_f64() {
            return Err(crowded());
        }
        Ok(self.running)
    }
}

fn broken(error: io::Error) -> Unavailable {
    match error.kind() {
        // A pinned group that got no counters reads as end of file.
        io::ErrorKind::UnexpectedEof => crowded(),
        _ => Unavailable::without_fix(format!("cannot use the counters: {error}")),
    }
}

fn crowded() -> Unavailable {
    Unavailable::new(
        "another program is using the hardware counters, and too few are left",
        "stop the other profiler; counting resumes by itself",
    )
}

#[cfg(test)]
mod tests;
