//! The command, with a state directory and a home of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use cvmtune_client::connection::connect;
use cvmtune_client::settings::feed::{Fed, Feed};
use cvmtune_client::units::Measurement;
use cvmtune_testkit::Cluster;
use serde_json::Value;
use tempfile::TempDir;

pub const UNITS: &str = include_str!("../fixtures/formats/units-v1.json");

pub const APPLY: &str = "apply --unproved";

pub struct Tool(TempDir);

impl Tool {
    pub fn new() -> Self {
        // On the clusters' own file system, so that it can be the scratch directory too.
        let tool = Self(tempfile::tempdir().unwrap());
        fs::write(tool.path("config.toml"), "[settings]\nfit_prices = false").unwrap();
        tool
    }

    pub fn with_units() -> Self {
        let tool = Self::new();
        fs::write(tool.path("units.json"), UNITS).unwrap();
        tool
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, subcommand: &str, dsn: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cvmtune"));
        command
            .env_clear()
            .env("HOME", self.0.path())
            .arg("settings")
            .args(subcommand.split(' '))
            .args(["--dsn", dsn]);
        command
            .arg("--state-dir")
            .arg(self.0.path())
            .arg("--config")
            .arg(self.path("config.toml"));
        command
    }

    /// One step of the daemon's feed.
    pub fn feed(&self, cluster: &Cluster) -> anyhow::Result<Fed> {
        let feed = Feed {
            measured: Measurement::read(&self.path("units.json"))?.units(),
            state_dir: self.0.path(),
            patroni: None,
            memory_bytes: None,
            count_seconds: 1,
        };
        feed.step(&mut connect(&cluster.dsn().into())?)
    }

    #[track_caller]
    pub fn json(&self, subcommand: &str, cluster: &Cluster, arguments: &[&str]) -> Value {
        serde_json::from_str(
            &outcome(
                self.command(subcommand, &cluster.dsn())
                    .arg("--json")
                    .args(arguments),
            )
            .unwrap(),
        )
        .unwrap()
    }
}

/// What it printed, or its complaint.
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}
