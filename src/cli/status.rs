//! Implements `cvmtune status`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use cvmtune_model::{Name, Parameters};
use cvmtune_probe::Uncertainty;
use cvmtune_segment::LIVE_WITHIN;
use jiff::Timestamp;
use serde::Serialize;

use super::cluster::Choice;
use super::output::Output;
use crate::daemon::config::Config;
use crate::daemon::places::{self, Flags};
use crate::doctor;
use cvmtune_advisor::health::Link;
use cvmtune_advisor::overhead::{self, Breakdown};
use cvmtune_advisor::{Status, findings};
use cvmtune_client::extension::Extension;
use cvmtune_client::settings::proved::Applied;
use cvmtune_report::{Block, text};
use cvmtune_telemetry::sample::Unavailable;

/// The segment can be read without the daemon, so `status` does not wait long for one that hangs.
const DAEMON_PATIENCE: Duration = Duration::from_secs(2);
const NO_ANSWER: &str = "the daemon does not answer";

/// Say whether cvmtune is working, where the overhead goes, and what it has saved
///
/// It reads the same shared file as PostgreSQL, and asks the daemon for the rest. It
/// exits with 1 unless the daemon has published in the last 30 s.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune status
  cvmtune status --segment /dev/shm/cvmtune/parameters --json")]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    /// The state is `live` or `stale`.
    state: &'static str,
    segment: String,
    /// Whether the daemon has stopped, which the heartbeat shows only after a while.
    daemon_stopped: bool,
    heartbeat_age_seconds: f64,
    measured_at: Option<Timestamp>,
    measured_age_seconds: Option<u64>,
    parameters: Parameters,
    /// The interval of each parameter, or the reason that it has none.
    intervals: BTreeMap<String, Uncertainty>,
    tuned_at: Option<Timestamp>,
    /// Why the stored tuned parameters are not in use.
    tuned_ignored: Option<String>,
    /// The extension's state and the guard's totals, as the daemon last saw them.
    extension: Option<Extension>,
    extension_unknown: Option<String>,
    overhead: Option<Breakdown>,
    overhead_unknown: Option<String>,
    /// The cost settings that are in force, with what they save.
    settings: Option<Applied>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // A named segment needs no config, and so still answers while the config is broken.
    let config = match args.flags.segment {
        Some(_) => Config::without_a_file(args.choice.cluster.clone()),
        None => args.choice.config(args.flags.config.as_deref())?,
    };
    let segment = args.flags.segment_to_read(&config)?;
    let snapshot = match cvmtune_segment::read(&segment) {
        Err(reason) if args.output.json => {
            let (segment, reason) = (segment.display().to_string(), reason.to_string());
            let report = serde_json::json!({"state": "none", "segment": segment, "reason": reason});
            args.output.print(&report, |_| String::new())?;
            return Ok(ExitCode::FAILURE);
        }
        read => read.with_context(|| {
            format!(
                "nothing is published at {} (`cvmtune doctor` says why)",
                segment.display()
            )
        })?,
    };
    let heartbeat_age = snapshot.heartbeat_age();
    let is_live = heartbeat_age < LIVE_WITHIN;
    let measured_at = snapshot
        .contents
        .measured_at_unix_seconds
        .and_then(|second| Timestamp::from_second(second).ok());
    let daemon = doctor::ask_daemon(&segment, DAEMON_PATIENCE)
        .ok()
        .map(|(_, status)| status);
    let daemon = daemon.as_ref();
    let extension = extension_seen_by(daemon);
    let breakdown = daemon.map_or_else(
        || Err(Unavailable::without_fix(NO_ANSWER)),
        Status::breakdown,
    );
    let report = Report {
        overhead: breakdown.clone().ok(),
        overhead_unknown: breakdown.clone().err().map(|why| why.cause),
        settings: daemon.and_then(|it| it.proved.in_force.clone()),
        extension: extension.ok().cloned(),
        extension_unknown: extension.err().map(Into::into),
        state: if is_live { "live" } else { "stale" },
        segment: segment.display().to_string(),
        daemon_stopped: !places::address_note(&segment).exists(),
        heartbeat_age_seconds: heartbeat_age.as_secs_f64(),
        measured_at,
        measured_age_seconds: measured_at.and_then(|then| {
            Timestamp::now()
                .duration_since(then)
                .as_secs()
                .try_into()
                .ok()
        }),
        parameters: snapshot.contents.parameters,
        intervals: intervals_known_to(daemon),
        tuned_at: daemon.and_then(|daemon| Some(daemon.tuned?.tuned_at)),
        tuned_ignored: daemon.and_then(|daemon| daemon.fault(&Link::TUNED).map(Into::into)),
    };
    args.output.show(&report, |report| {
        let measured = match (report.measured_age_seconds, report.measured_at) {
            (Some(seconds), _) => {
                format!("measured {} ago", text::age(Duration::from_secs(seconds)))
            }
            (None, Some(then)) => format!("measured at {then}, which is ahead of the clock"),
            (None, None) => "not measured yet".into(),
        };
        let Report { state, segment, .. } = report;
        let written = text::age(heartbeat_age);
        let stopped = if report.daemon_stopped {
            "; the daemon has stopped"
        } else {
            ""
        };
        let mut lines = vec![format!(
            "{state}: {segment} was written {written} ago; {measured}{stopped}"
        )];
        lines.extend(match (report.tuned_at, &report.tuned_ignored) {
            (Some(then), _) => Some(format!("tuned: at {then:.0}")),
            (_, cause) => cause
                .as_ref()
                .map(|cause| format!("tuned: ignored: {cause}")),
        });
        lines.extend(
            extension
                .ok()
                .map(|it| format!("extension: {}", it.state.as_str())),
        );
        let unknown = |why| format!("unknown: {why}");
        let guard = extension.map_or_else(unknown, findings::guard::summary);
        let mut saved = daemon.map(Status::saving_of_settings).unwrap_or_default();
        saved.push(format!("guard: {guard}"));
        let mut blocks = vec![Block::List(lines)];
        blocks.extend(overhead::report::document(&breakdown));
        blocks.extend([
            Block::List(saved),
            text::parameters(&report.parameters, &report.intervals),
        ]);
        blocks
    })?;
    Ok(if is_live {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// The segment holds no intervals, so only the daemon can give them.
fn intervals_known_to(daemon: Option<&Status>) -> BTreeMap<String, Uncertainty> {
    let absent = match daemon {
        Some(daemon) if !daemon.intervals.is_empty() => return daemon.intervals.clone(),
        Some(_) => "the daemon gives none",
        None => NO_ANSWER,
    };
    let named = |name: Name| {
        (
            name.as_str().into(),
            Uncertainty::Absent {
                absent: absent.into(),
            },
        )
    };
    Name::ALL.map(named).into()
}

/// Returns what the daemon saw of the extension, or why it saw nothing.
fn extension_seen_by(daemon: Option<&Status>) -> Result<&Extension, &str> {
    let daemon = daemon.ok_or(NO_ANSWER)?;
    daemon.extension.as_ref().ok_or_else(|| {
        (daemon
            .fault(&Link::POSTGRES)
            .or(daemon.fault(&Link::EXTENSION)))
        .unwrap_or("the daemon has not asked PostgreSQL; it needs postgres.dsn")
    })
}
