//! `cvmtune doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::output::Output;
use crate::daemon::places::Flags;
use crate::doctor;
use cvmtune_advisor::findings::{self, Finding, State};
use cvmtune_client::connection::Dsn;
use cvmtune_telemetry::platform;

/// Check every source and every link to PostgreSQL, with the cause and the fix of each fault
///
/// Changes nothing. Exits with 1 when a link has failed, unless --save is given.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo cvmtune doctor
  cvmtune doctor --dsn 'host=/var/run/postgresql user=postgres dbname=app'
  sudo cvmtune doctor --save capture && cvmtune detect --capture capture")]
pub struct Args {
    /// Also save this machine as a capture that `cvmtune detect --capture` reads
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Ask this PostgreSQL about the extension: a URL, or key=value pairs
    #[arg(long)]
    dsn: Option<Dsn>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    findings: Vec<Finding>,
    saved: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if let Some(dir) = &args.save {
        platform::save_capture(dir)?;
    }
    let findings = doctor::examine(&args.flags, args.dsn.as_ref())?;
    let report = Report {
        ok: findings
            .iter()
            .all(|finding| finding.state != State::Failed),
        findings,
        saved: args.save.as_ref().map(|dir| dir.display().to_string()),
    };
    args.output.print(&report, describe)?;
    // The job of --save is the capture, which is most wanted where something has failed.
    Ok(if report.ok || args.save.is_some() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn describe(report: &Report) -> String {
    let mut lines = Vec::new();
    for Finding {
        name,
        state,
        detail,
        fix,
    } in &report.findings
    {
        lines.push(format!("{:<8} {name:<18} {detail}", state.as_str()));
        lines.extend(fix.iter().map(|fix| format!("{:>27} {fix}", "fix:")));
    }
    let names_in = |state| findings::names_in(&report.findings, state);
    lines.push(match (names_in(State::Failed), names_in(State::Warning)) {
        (Some(failed), _) => format!("\nFailed: {failed}. Start with the first."),
        (None, Some(warned)) => format!("\nWorth a look: {warned}."),
        (None, None) => "\nEvery link works.".into(),
    });
    lines.extend(
        report
            .saved
            .iter()
            .map(|dir| format!("Saved this machine in {dir}.")),
    );
    lines.join("\n")
}
