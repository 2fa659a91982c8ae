//! The command, in a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use cvmtune_workload::profile::{Measure, Span, WorkloadProfile};
use tempfile::TempDir;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `words` is split at spaces, and `more` is not.
    pub fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cvmtune"));
        command
            .current_dir(&self.0)
            .args(words.split(' '))
            .args(more);
        command
    }

    /// What it printed, or its complaint.
    pub fn run(&self, words: &str, more: &[&str]) -> Result<String, String> {
        let output = self.command(words, more).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    }

    #[track_caller]
    pub fn profile(&self, words: &str, more: &[&str]) -> WorkloadProfile {
        serde_json::from_str(&self.run(&format!("profile --json {words}"), more).unwrap()).unwrap()
    }

    pub fn saved(&self, name: &str) -> WorkloadProfile {
        serde_json::from_str(&self.read(name)).unwrap()
    }
}

pub fn phase_names(profile: &WorkloadProfile) -> Vec<&str> {
    profile.runs[0]
        .phases
        .iter()
        .map(|phase| phase.name.as_str())
        .collect()
}

/// None, with the test named as skipped, where perf events are denied.
pub fn counted(profile: &WorkloadProfile, span: &Span, measure: Measure) -> Option<f64> {
    if let Some(why) = profile.unavailable.get(&measure) {
        cvmtune_testkit::skip(std::thread::current().name().unwrap(), &why.cause);
        return None;
    }
    Some(span.measures[&measure])
}
