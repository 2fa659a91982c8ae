//! Starts children that do not outlive the daemon.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::process::Command;

pub fn command(subcommand: &str) -> Command {
    // The program's own path is avoided, because an upgrade replaces that file under the daemon.
    let mut command = program("/proc/self/exe");
    command.arg0("cvmtune").arg(subcommand);
    command
}

pub fn program(path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(path);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        // Ctrl-C and a terminal's hang-up are for the daemon to act on.
        .process_group(0)
        .kill_on_drop(true);
    command
}

/// What a child that does one job passes to [`report`].
pub async fn outcome<T: DeserializeOwned>(
    mut command: Command,
    job: &str,
    timeout: Duration,
) -> Result<T> {
    let output = tokio::time::timeout(timeout, command.stderr(Stdio::piped()).output())
        .await
        .map_err(|_| anyhow!("{job} did not finish in {} s", timeout.as_secs()))?
        .with_context(|| format!("cannot start {job}"))?;
    ensure!(
        output.status.success(),
        "{job} was ended ({})",
        output.status
    );
    serde_json::from_slice::<Result<T, String>>(&output.stdout)
        .with_context(|| format!("the result of {job} is unreadable"))?
        .map_err(anyhow::Error::msg)
}

pub fn report<T: Serialize>(job: impl FnOnce() -> Result<T>) -> Result<()> {
    let outcome = job().map_err(|error| format!("{error:#}"));
    Ok(serde_json::to_writer(std::io::stdout(), &outcome)?)
}
