//! Implements `cvmtune doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::cluster::Choice;
use super::output::Output;
use crate::daemon::places::Flags;
use crate::doctor;
use cvmtune_advisor::findings::{self, Finding, Severity};
use cvmtune_client::connection::Dsn;
use cvmtune_report::Block;
use cvmtune_telemetry::platform;

/// Check the installation, from the machine to PostgreSQL, and say how to fix each problem
///
/// It changes nothing. It exits with 1 if a check fails, unless --save is given.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo cvmtune doctor
  cvmtune doctor --dsn 'host=/var/run/postgresql user=postgres dbname=app'
  sudo cvmtune doctor --save capture && cvmtune detect --capture capture")]
pub struct Args {
    /// Also save this machine's CPU and kernel facts in a folder, for `cvmtune detect --capture`
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Also check the extension in this server. Give a connection string, as psql takes it
    #[arg(long)]
    dsn: Option<Dsn>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    choice: Choice,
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
    let findings = doctor::examine(&args.flags, args.choice.cluster.clone(), args.dsn.as_ref())?;
    let report = Report {
        ok: findings
            .iter()
            .all(|finding| finding.state != Severity::Failed),
        findings,
        saved: args.save.as_ref().map(|dir| dir.display().to_string()),
    };
    args.output.show(&report, document)?;
    // The job of --save is the capture, which is most wanted where something has failed.
    Ok(if report.ok || args.save.is_some() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn document(report: &Report) -> Vec<Block> {
    let verdict = match findings::worst(&report.findings) {
        Some((Severity::Failed, sentence)) => format!("{sentence} Start with the first."),
        Some((_, sentence)) => sentence,
        None => "Every link works.".into(),
    };
    let saved = |dir| Block::Note(format!("Saved this machine in {dir}."));
    let mut blocks = vec![findings::table(&report.findings), Block::Paragraph(verdict)];
    blocks.extend(report.saved.as_ref().map(saved));
    blocks
}
