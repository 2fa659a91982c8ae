//! Keeps a helper running, and passes its readings on.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, watch};

use super::child;
use cvmtune_telemetry::helper::{RETRY_DELAY, nothing_read};
use cvmtune_telemetry::sample::{Fix, KernelReadings};

const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub enum Launcher {
    /// The helper is a child, with the capabilities that the daemon has at that moment.
    Child { config_file: Option<PathBuf> },
    /// systemd starts a helper for each connection to this socket.
    Socket(PathBuf),
}

pub struct Link {
    output: Box<dyn AsyncRead + Send + Unpin>,
    child: Option<Child>,
}

/// Finds the helper's own program, if it is installed beside this one.
fn program() -> Option<PathBuf> {
    let beside = std::env::current_exe()
        .ok()?
        .with_file_name("cvmtune-helper");
    beside.exists().then_some(beside)
}

/// A `cvmtune` that was copied somewhere alone has the same code under a hidden subcommand.
fn command() -> Command {
    program().map_or_else(|| child::command("helper"), child::program)
}

/// Whether the helper's program has file capabilities, as in the container image.
fn has_file_capabilities() -> bool {
    let size = |path| rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]);
    program().is_some_and(|path| size(path).is_ok())
}

impl Launcher {
    pub async fn launch(&self) -> Result<Link> {
        Ok(match self {
            Self::Child { config_file } => {
                let mut child = command().arg("--").args(config_file).spawn()?;
                Link {
                    output: Box::new(child.stdout.take().context("it has no pipe")?),
                    child: Some(child),
                }
            }
            Self::Socket(path) => Link {
                output: Box::new(
                    (UnixStream::connect(path).await)
                        .with_context(|| format!("cannot connect to {}", path.display()))?,
                ),
                child: None,
            },
        })
    }

    /// Each change of `reloads` makes the helper load the config again.
    pub async fn supervise(
        self,
        mut link: Result<Link>,
        was_privileged: bool,
        readings: mpsc::Sender<KernelReadings>,
        mut reloads: watch::Receiver<()>,
    ) -> Infallible {
        let fix = match self {
            Self::Child { .. } => "wait for the next",
            Self::Socket(_) => "wait for the next; see `journalctl -u 'cvmtune-helper*'`",
        };
        let mut has_lost_capabilities = false;
        loop {
            let ended = async {
                link?
                    .relay(&readings, &mut reloads, has_lost_capabilities)
                    .await
            }
            .await;
            if let Err(error) = ended {
                let cause = format!("the helper process stopped ({error:#})");
                let _ = readings.send(nothing_read(cause, fix)).await;
                tokio::time::sleep(RETRY_DELAY).await;
            }
            has_lost_capabilities =
                matches!(self, Self::Child { .. }) && (was_privileged || has_file_capabilities());
            link = self.launch().await;
        }
    }
}

impl Link {
    /// Returns `Ok` when a reload needs a new helper.
    async fn relay(
        mut self,
        readings: &mpsc::Sender<KernelReadings>,
        reloads: &mut watch::Receiver<()>,
        has_lost_capabilities: bool,
    ) -> Result<()> {
        let mut lines = BufReader::new(self.output).lines();
        loop {
            let line = tokio::time::timeout(SILENCE_LIMIT, lines.next_line())
                .await
                .context("it fell silent")?;
            let Some(line) = line? else {
                match &mut self.child {
                    Some(child) => bail!("{}", child.wait().await?),
                    None => bail!("it hung up"),
                }
            };
            let mut read = serde_json::from_str(&line)?;
            if has_lost_capabilities {
                advise_a_restart(&mut read);
            }
            readings.send(read).await?;
            // A reload follows a reading, so no interval is cut short and a child has its signal handler.
            if reloads.has_changed()? {
                reloads.mark_unchanged();
                let pid = self.child.as_ref().and_then(Child::id);
                match pid.and_then(|pid| Pid::from_raw(pid as i32)) {
                    // The child is signalled and not replaced, as a new one would have no capabilities.
                    Some(pid) => kill_process(pid, Signal::HUP)?,
                    None => return Ok(()),
                }
            }
        }
    }
}

/// Replaces the advice to use sudo, which would mislead someone who already did.
fn advise_a_restart(readings: &mut KernelReadings) {
    let counts = readings
        .machine
        .values_mut()
        .chain(readings.postgres.values_mut());
    let refusals = counts
        .filter_map(|count| count.as_mut().err())
        .chain(readings.bounces.as_mut().err())
        .chain(readings.pool.as_mut().err());
    for fix in refusals.filter_map(|why| why.fix.as_mut()) {
        if matches!(fix, Fix::GainPrivilege(_)) {
            *fix = "restart the daemon: the helper that had its capabilities was ended".into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_advice_to_use_sudo_is_replaced() {
        let advice = |fix: Fix| {
            let mut readings = nothing_read("refused".into(), fix);
            advise_a_restart(&mut readings);
            readings.pool.unwrap_err().fix.unwrap()
        };
        assert!(advice(Fix::gain_privilege("")).starts_with("restart the daemon"));
        assert_eq!(
            advice("mount it with sudo".into()),
            "mount it with sudo".into()
        );
    }
}
