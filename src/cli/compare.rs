//! Implements `cvmtune compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::files;
use super::output::Output;
use cvmtune_workload::compare;

/// Say how much slower one machine is than another, why, and what to do about it
///
/// Give it two JSON files that the same command wrote: profile, calibrate or evaluate.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune compare plain.json confidential.json
  cvmtune compare plain.json confidential.json --html comparison.html")]
pub struct Args {
    /// The baseline's result, usually from a plain VM
    #[arg(value_name = "PLAIN.json")]
    plain: PathBuf,
    /// The result to compare with it, usually from a confidential VM
    #[arg(value_name = "CONFIDENTIAL.json")]
    confidential: PathBuf,
    /// Also print every phase or query, and every run that was unusually slow
    #[arg(long)]
    details: bool,
    /// Also write the HTML report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    files::check_outputs(&args.html, [&args.plain, &args.confidential])?;
    let comparison = compare::compare(&args.plain, &args.confidential)?;
    let document = if args.details {
        compare::report::document
    } else {
        compare::report::summary
    };
    args.output.show(&comparison, document)?;
    files::write_page(args.html.as_deref(), "cvmtune comparison", || {
        compare::report::document(&comparison)
    })?;
    Ok(ExitCode::SUCCESS)
}
