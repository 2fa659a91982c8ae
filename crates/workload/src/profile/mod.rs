//! Measures the time, counters and bounce traffic of any workload, whole and by phase.

mod backend;
mod command;
mod joins;
mod marks;
mod measure;
mod process;
mod queries;
mod recorder;
pub mod report;
mod result;
mod waits;

use std::process::Command;

use anyhow::{Result, ensure};

pub use self::command::Program;
pub use self::joins::Join;
pub use self::measure::Measure;
pub use self::process::Watched;
pub use self::queries::Queries;
use self::recorder::Recorder;
pub use self::result::{Phase, Run, Span, Stretch, WorkloadProfile};
use super::runner::Interrupt;

pub enum Subject {
    Command(Program),
    Process(Watched),
    Queries(Box<Queries>),
}

pub struct Options {
    pub label: String,
    pub runs: usize,
    pub warm_up_runs: usize,
    /// A shell command that comes before each run, and before each join method.
    pub prepare: Option<String>,
    pub interrupt: Interrupt,
    /// These stand in for what a busy machine keeps the probes from timing now.
    pub stored_overheads: cvmtune_probe::Overheads,
}

/// Stops at the first failure, and keeps the runs before it.
pub fn profile(mut subject: Subject, options: &Options) -> Result<WorkloadProfile> {
    let mut recorder = Recorder::start(options.label.clone(), &options.stored_overheads)?;
    for number in 0..options.warm_up_runs + options.runs {
        match run(&mut subject, &mut recorder, options) {
            Ok(run) => recorder
                .profile
                .runs
                .extend((number >= options.warm_up_runs).then_some(run)),
            Err(error) => {
                recorder.profile.stopped = Some(format!("{error:#}"));
                break;
            }
        }
    }
    Ok(recorder.finish())
}

fn run(subject: &mut Subject, recorder: &mut Recorder, options: &Options) -> Result<Run> {
    let interrupt = &options.interrupt;
    ensure!(!interrupt.has_come(), "interrupted");
    let prepare = || {
        let Some(script) = &options.prepare else {
            return Ok(false);
        };
        let status = Command::new("sh")
            .arg("-c")
            .arg(script)
            .stdout(std::io::stderr())
            .status()?;
        ensure!(status.success(), "--prepare failed ({status})");
        Ok(true)
    };
    match subject {
        Subject::Command(program) => {
            prepare().and_then(|_| command::run(program, recorder, interrupt))
        }
        Subject::Process(watched) => prepare().and_then(|_| watched.run(recorder, interrupt)),
        Subject::Queries(queries) => queries.run(recorder, prepare),
    }
}
