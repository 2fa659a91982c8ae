//! Checks each link from the hardware to the planner, and gives each fault's cause and fix.

mod access;
mod daemon;
mod postmaster;
mod server;
mod sources;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

pub use daemon::ask as ask_daemon;

use crate::daemon::config::Config;
use crate::daemon::places::Flags;
use cvmtune_advisor::findings::sources::{explain_no_bounces, of_daemon};
use cvmtune_advisor::findings::{Finding, guard, machine, of_named_clusters, prices};
use cvmtune_client::connection::Dsn;
use cvmtune_client::units::Measurement;
use cvmtune_files::config::ClusterName;
use cvmtune_telemetry::platform;

/// Asks PostgreSQL if there is a `dsn`, and otherwise inspects its process.
pub fn examine(
    flags: &Flags,
    choice: Option<ClusterName>,
    dsn: Option<&Dsn>,
) -> Result<Vec<Finding>> {
    let (config, config_finding) = match Config::load(flags.config.as_deref()) {
        Ok(config) => (config.choose(choice)?, Finding::ok("config", "valid")),
        Err(error) => (
            Config::without_a_file(choice),
            Finding::failed(
                "config",
                format!("{error:#}"),
                "fix the file; the daemon does not start with it",
            ),
        ),
    };
    let segment = flags.segment_to_read(&config)?;
    let status = daemon::ask(&segment, Duration::from_secs(5));
    let running = status.as_ref().ok().map(|(_, status)| status);

    let detection = running.map_or_else(platform::detect_here, |status| status.platform.clone());
    let mut findings = vec![
        machine::of_platform(&detection),
        config_finding,
        daemon::of_process(&status),
    ];
    findings.extend(running.map_or_else(|| sources::try_here(&config), of_daemon));
    explain_no_bounces(&mut findings, platform::is_bouncing(detection.technology));
    findings.extend(running.and_then(|status| {
        machine::of_profile(
            status,
            config.probes.longest_period(),
            jiff::Timestamp::now(),
        )
    }));
    findings.extend(running.into_iter().flat_map(machine::of_calibration));
    if running.is_none() {
        let stored = flags
            .state_dir_of_settings(&config)
            .and_then(|dir| Measurement::load(&dir));
        findings.extend(stored.iter().flatten().flat_map(prices::of_measurement));
    }
    findings.push(daemon::of_segment(&segment));
    // The daemon may have been started with another config file.
    findings.extend(match dsn {
        Some(dsn) => server::examine(dsn, &segment),
        None => postmaster::examine(&config, &segment),
    });
    if dsn.is_none()
        && let Some(extension) = running.and_then(|status| status.extension.as_ref())
    {
        findings.extend(guard::examine(extension));
    }
    findings.extend(running.into_iter().flat_map(of_named_clusters));
    Ok(findings)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
    a == b || identity(a).is_some_and(|a| Some(a) == identity(b))
}
