//! One file a subcommand: arguments in, text or JSON out.

mod calibrate;
mod detect;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Measures this machine and publishes live cost parameters to PostgreSQL's planner.
#[derive(Parser)]
#[command(name = "cvmtune", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Detect(detect::Args),
    Calibrate(calibrate::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Detect(args) => detect::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
    };
    outcome.unwrap_or_else(|error| output::fail(&error))
}
