//! Each subcommand has a file here, which takes arguments and prints text or JSON.

mod advise;
mod calibrate;
mod cluster;
mod compare;
mod detect;
mod doctor;
mod evaluate;
mod files;
mod manual;
mod output;
mod profile;
mod queries;
mod run;
mod selftest;
mod settings;
mod status;
mod tune;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::daemon::{settings_job, status_poll, sweeper, verdict_copy};
use cvmtune_telemetry::helper;

/// Measures this machine and publishes live cost parameters to PostgreSQL's planner.
#[derive(Parser)]
#[command(name = "cvmtune", version)]
#[command(after_help = "Examples:
  sudo cvmtune doctor                    what is left to do
  cvmtune status                         is it working, where is the overhead, what has it saved
  sudo cvmtune advise --dsn dbname=app   what to change")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Args),
    Doctor(doctor::Args),
    Advise(advise::Args),
    Settings(settings::Args),
    Queries(queries::Args),
    Evaluate(evaluate::Args),
    Tune(tune::Args),
    Profile(profile::Args),
    Compare(compare::Args),
    Run(run::Args),
    Detect(detect::Args),
    Calibrate(calibrate::Args),
    Selftest(selftest::Args),
    // The hidden subcommands serve the daemon and the packages, and may change in any release.
    #[command(hide = true)]
    Helper {
        config: Option<PathBuf>,
    },
    #[command(hide = true)]
    Sweep {
        max_memory_bytes: u64,
    },
    #[command(hide = true)]
    SettingsJob,
    #[command(hide = true)]
    StatusPoll,
    #[command(hide = true)]
    VerdictCopy,
    #[command(hide = true)]
    Manual {
        share_dir: PathBuf,
    },
}

/// Each heading stands before the command that it names, and clap has no headings for subcommands.
const GROUPS: [(&str, &str); 3] = [
    ("status", "On a running server"),
    ("evaluate", "On a workload of your choice"),
    ("run", "On the machine"),
];

fn parse() -> Cli {
    let all = Cli::command();
    let mut listed = String::new();
    for command in all.get_subcommands().filter(|it| !it.is_hide_set()) {
        let (name, about) = (
            command.get_name(),
            command.get_about().cloned().unwrap_or_default(),
        );
        let heading = GROUPS.iter().find(|(first, _)| *first == name);
        listed.extend(heading.map(|(_, heading)| format!("\n{heading}:\n")));
        listed += &format!("  {name:<10} {about}\n");
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{listed}\nOptions:\n{{options}}{{after-help}}"
    );
    Cli::from_arg_matches(&all.help_template(template).get_matches())
        .unwrap_or_else(|error| error.exit())
}

pub fn main() -> ExitCode {
    let outcome = match parse().command {
        Command::Detect(args) => detect::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Advise(args) => advise::run(&args),
        Command::Selftest(args) => selftest::run(&args),
        Command::Settings(args) => settings::run(&args),
        Command::Queries(args) => queries::run(&args),
        Command::Evaluate(args) => evaluate::run(&args),
        Command::Tune(args) => tune::run(&args),
        Command::Profile(args) => profile::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::SettingsJob => settings_job::serve().map(|()| ExitCode::SUCCESS),
        Command::StatusPoll => status_poll::serve().map(|()| ExitCode::SUCCESS),
        Command::VerdictCopy => verdict_copy::serve().map(|()| ExitCode::SUCCESS),
        Command::Helper { config } => helper::serve(config.as_deref()).map(|()| ExitCode::SUCCESS),
        Command::Manual { share_dir } => manual::write(&share_dir).map(|()| ExitCode::SUCCESS),
        Command::Sweep { max_memory_bytes } => {
            sweeper::serve(max_memory_bytes).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| output::fail(&error))
}
