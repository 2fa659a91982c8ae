//! Measures one run of a command, with every process that it starts.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use command_fds::{CommandFdExt, FdMapping};
use procfs::process::Process;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::marks::{Mark, Marks};
use super::measure::{Measure, Measures};
use super::process::family_of;
use super::recorder::{Moment, Recorder};
use super::{Phase, Run};
use crate::runner::Interrupt;
use cvmtune_telemetry::sample::{Family, ProcessCounters, Unavailable};

/// The descriptor for marks has one digit, because shells redirect to no others.
const DESCRIPTOR: i32 = 3;
const MOST_MARKS: usize = 1000;
/// One read takes as much as a pipe holds.
const READ_BYTES: usize = 64 << 10;
const INTERRUPT_CHECK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

pub struct Program {
    pub name: OsString,
    pub arguments: Vec<OsString>,
    /// Whether the command's output goes to stderr, so that stdout holds only the JSON.
    pub prints_to_stderr: bool,
}

struct Marking<'a> {
    recorder: &'a mut Recorder,
    counters: ProcessCounters,
    marks: Marks,
    starts: Vec<(String, Moment)>,
    run: Run,
}

pub fn run(program: &Program, recorder: &mut Recorder, interrupt: &Interrupt) -> Result<Run> {
    let name = program.name.display();
    let (marks, their_end) = io::pipe()?;
    let mut command = Command::new(&program.name);
    command
        .args(&program.arguments)
        .env("CVMTUNE_PROFILE_FD", DESCRIPTOR.to_string());
    command.fd_mappings(vec![FdMapping {
        parent_fd: their_end.into(),
        child_fd: DESCRIPTOR,
    }])?;
    if program.prints_to_stderr {
        command.stdout(io::stderr());
    }
    let mut marking = Marking {
        recorder,
        counters: ProcessCounters::new(),
        marks: Marks::default(),
        starts: Vec::new(),
        run: Run::default(),
    };
    let usage_before = usage_of_children();
    let (family, first) = Family::unborn(Path::new("/"));
    marking.counters.follow_next_program();
    let start = marking.recorder.moment(Some(&mut marking.counters));
    marking
        .starts
        .push(("(start)".into(), start.moved_to_now(first.clone())));
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {name}"))?;
    (marking.recorder).follow_new(family.headed_by(child.id()), first);
    // `command` keeps the pipe's other end open, so that ours never reads as closed.
    let followed = marking.follow(&child, marks, interrupt);
    let mut run = marking.end();
    let status = child.wait()?;
    followed?;
    ensure!(!interrupt.has_come(), "interrupted");
    ensure!(status.success(), "{name} failed ({status})");
    let since = |(measure, after)| Some((measure, after - usage_before.get(&measure)?));
    let usage: Measures = usage_of_children().into_iter().filter_map(since).collect();
    if has_escaped(&run.total.measures, &usage) {
        recorder.discard_counts(
            &mut run,
            Unavailable {
                cause: "Linux stops counting a program that changes its user, as a setuid one does"
                    .into(),
                fix: Some("run cvmtune itself under sudo".into()),
            },
        );
    }
    // Where perf events fail, the kernel's own accounts still cover a whole run.
    for (measure, value) in usage {
        run.total.measures.entry(measure).or_insert(value);
    }
    Ok(run)
}

/// Whether most of the work went uncounted. The kernel's accounts move in ticks of 10 ms.
fn has_escaped(counted: &Measures, usage: &Measures) -> bool {
    let [counted, used] = [counted, usage].map(|measures| measures.get(&Measure::CpuSeconds));
    counted
        .zip(used)
        .is_some_and(|(counted, used)| *used > 2.0 * counted + 0.05)
}

impl Marking<'_> {
    fn begin(&mut self, phase: String) {
        self.starts
            .push((phase, self.recorder.moment(Some(&mut self.counters))));
    }

    /// Reads marks until the child exits, even if another process still holds the descriptor.
    fn follow(&mut self, child: &Child, mut pipe: PipeReader, interrupt: &Interrupt) -> Result<()> {
        let pid = Pid::from_child(child);
        let (exit, alive) = io::pipe()?;
        std::thread::Builder::new().spawn(move || {
            // The child is not reaped, so that its pid cannot be reused.
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            while matches!(waitid(WaitId::Pid(pid), options), Err(Errno::INTR)) {}
            drop(alive);
        })?;
        let (mut bytes, mut is_told) = (vec![0; READ_BYTES], false);
        loop {
            // The exit is looked at first, so that no mark from before it is missed.
            let mut waits = [
                PollFd::new(&exit, PollFlags::IN),
                PollFd::new(&pipe, PollFlags::IN),
            ];
            match poll(&mut waits, Some(&INTERRUPT_CHECK)) {
                Err(Errno::INTR) => continue,
                polled => polled?,
            };
            let [has_exited, has_marks] = waits.map(|wait| !wait.revents().is_empty());
            if has_marks {
                let count = pipe.read(&mut bytes)?;
                self.take(&bytes[..count]);
            }
            if has_exited {
                self.take(b"\n");
                return Ok(());
            }
            if interrupt.has_come() && !std::mem::replace(&mut is_told, true) {
                // A signal may have reached this process alone.
                for member in family_of(pid.as_raw_pid())?
                    .into_iter()
                    .filter_map(Pid::from_raw)
                {
                    let _ = kill_process(member, Signal::TERM);
                }
            }
        }
    }

    fn take(&mut self, bytes: &[u8]) {
        for mark in self.marks.take(bytes) {
            match mark {
                _ if self.starts.len() + self.run.values.len() > MOST_MARKS => {
                    self.recorder.note(format!(
                        "Marks after the first {MOST_MARKS} of a run were ignored."
                    ));
                }
                Ok(Mark::Phase(name)) => self.begin(name),
                Ok(Mark::Value(name, value)) => drop(self.run.values.insert(name, value)),
                Err(note) => self.recorder.note(note),
            }
        }
    }

    fn end(mut self) -> Run {
        self.begin(String::new());
        if let [(_, start), .., (_, end)] = &self.starts[..] {
            self.run.total = self.recorder.span(start, end);
        }
        if self.starts.len() > 2 {
            for [(name, start), (_, end)] in self.starts.array_windows() {
                self.run.phases.push(Phase {
                    name: name.clone(),
                    span: self.recorder.span(start, end),
                });
            }
        }
        self.run
    }
}

fn usage_of_children() -> Measures {
    let Ok(stat) = Process::myself().and_then(|process| process.stat()) else {
        return Measures::new();
    };
    let ticks = stat.cutime.saturating_add(stat.cstime);
    Measures::from([
        (
            Measure::CpuSeconds,
            ticks as f64 / procfs::ticks_per_second() as f64,
        ),
        (Measure::MinorFaults, stat.cminflt as f64),
        (Measure::MajorFaults, stat.cmajflt as f64),
    ])
}
