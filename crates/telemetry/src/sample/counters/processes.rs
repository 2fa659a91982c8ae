//! Counters that follow some processes, and all that those start, from CPU to CPU.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use perf_event::Counter;
use perf_event::events::Software;

use super::capacity::{BY_PRIORITY, Capacity};
use super::claim::Claim;
use super::counter::{scaled, tally};
use super::scale::Tally;
use super::{encoding, self_test};
use crate::sample::perf::{self, PerfTarget, Task};
use crate::sample::refusal::Circumstances;
use crate::sample::{Event, Reading, Unavailable};

/// The daemon stands aside at the end of its sampling interval, which is at most 10 s.
const DAEMON_PATIENCE: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counted {
    Event(Event),
    MinorFaults,
    MajorFaults,
}

pub struct ProcessCounters {
    /// Without privilege, Linux counts user code alone.
    pub includes_kernel: bool,
    counters: BTreeMap<Counted, Reading<Vec<Counter>>>,
    _claim: Option<Claim>,
}

/// Every counter at one moment.
#[derive(Clone)]
pub struct Tallies(BTreeMap<Counted, Reading<Vec<Tally>>>);

impl ProcessCounters {
    /// They follow nothing yet.
    pub fn new() -> Self {
        let clock = Counted::Event(Event::CpuClockNs);
        let root = Path::new("/");
        // Where no hardware event opens, each says why for itself when it is followed.
        let opens = |event| Counted::Event(event).open(Task::NextProgram, false).is_ok();
        let claim = BY_PRIORITY.into_iter().any(opens).then(|| {
            let claim = Claim::for_profile(root, DAEMON_PATIENCE)?;
            self_test::run().map(|()| claim)
        });
        let capacity = Capacity::read(root);
        let all = (Event::ALL.map(Counted::Event).into_iter())
            .chain([Counted::MinorFaults, Counted::MajorFaults]);
        let empty = |counted: Counted| match (counted, &claim) {
            (_, Some(Err(why))) if counted.is_hardware() => (counted, Err(why.clone())),
            (Counted::Event(event), Some(Ok(_))) => {
                (counted, capacity.admit(event).map(|()| Vec::new()))
            }
            _ => (counted, Ok(Vec::new())),
        };
        Self {
            includes_kernel: clock.open(Task::NextProgram, true).is_ok(),
            counters: all.map(empty).collect(),
            _claim: claim.and_then(Result::ok),
        }
    }

    /// The programs that the calling thread starts from now on.
    pub fn follow_next_program(&mut self) {
        self.follow(Task::NextProgram);
    }

    pub fn follow_thread(&mut self, thread_id: i32) {
        perf::raise_descriptor_limit();
        self.follow(Task::Running { thread_id });
    }

    fn follow(&mut self, task: Task) {
        for (counted, state) in &mut self.counters {
            let Ok(counters) = state else { continue };
            match counted.open(task, self.includes_kernel) {
                Ok(opened) => counters.extend(opened),
                // It has just ended.
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => *state = Err(counted.explain(&error)),
            }
        }
    }

    pub fn read(&mut self) -> Tallies {
        let read = |state: &mut Reading<Vec<Counter>>| {
            state
                .as_mut()
                .map_err(|why| why.clone())?
                .iter_mut()
                .map(tally)
                .collect()
        };
        Tallies(
            self.counters
                .iter_mut()
                .map(|(&counted, state)| (counted, read(state)))
                .collect(),
        )
    }
}

impl Default for ProcessCounters {
    fn default() -> Self {
        Self::new()
    }
}

impl Tallies {
    /// Scaled for multiplexing. A thread that was not yet followed at `earlier` counts whole.
    pub fn since(&self, earlier: &Self) -> impl Iterator<Item = (Counted, Reading<f64>)> {
        self.0.iter().map(|(&counted, tallies)| {
            let before = |at: usize| earlier.0.get(&counted)?.as_ref().ok()?.get(at).copied();
            let count = tallies.as_ref().map_err(Clone::clone).and_then(|tallies| {
                let since =
                    |(at, tally): (usize, &Tally)| tally.since(before(at).unwrap_or_default());
                scaled(&tallies.iter().enumerate().map(since).collect::<Vec<_>>())
            });
            (counted, count)
        })
    }
}

impl Counted {
    fn is_hardware(self) -> bool {
        matches!(self, Self::Event(event) if event.is_hardware())
    }

    fn open(self, task: Task, includes_kernel: bool) -> io::Result<Vec<Counter>> {
        let scope = PerfTarget::Task {
            task,
            includes_kernel,
        };
        let builders = match self {
            Self::Event(event) => encoding::builders(event, scope),
            Self::MinorFaults => scope.builders(Software::PAGE_FAULTS_MIN),
            Self::MajorFaults => scope.builders(Software::PAGE_FAULTS_MAJ),
        };
        builders.iter().map(|builder| builder.build()).collect()
    }

    fn explain(self, error: &io::Error) -> Unavailable {
        let why = Circumstances::read(Path::new("/")).explain(error, self.is_hardware());
        match (&why.fix, error.kind()) {
            // The usual fix speaks of the service.
            (Some(_), io::ErrorKind::PermissionDenied) => {
                Unavailable::new(why.cause, "use sudo; in Docker, add --cap-add PERFMON")
            }
            _ => why,
        }
    }
}
