//! Implements `cvmtune compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::files;
use super::output::Output;
use cvmtune_workload::compare;

/// Set two results of profile, calibrate or evaluate side by side, with ratios
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune compare plain.json confidential.json
  cvmtune compare plain.json confidential.json --html comparison.html")]
pub struct Args {
    /// The result from a plain VM
    #[arg(value_name = "PLAIN.json")]
    plain: PathBuf,
    /// The same from a confidential VM
    #[arg(value_name = "CONFIDENTIAL.json")]
    confidential: PathBuf,
    /// Also write the HTML report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    files::check_outputs(&args.html, [&args.plain, &args.confidential])?;
    let comparison = compare::compare(&args.plain, &args.confidential)?;
    args.output.show(&comparison, compare::report::document)?;
    files::write_page(args.html.as_deref(), "cvmtune comparison", || {
        compare::report::document(&comparison)
    })?;
    Ok(ExitCode::SUCCESS)
}
