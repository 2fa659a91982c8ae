use std::process::Command;

use crate::is_installed;
use crate::process::output_of;

/// The document that headless Chromium makes of `url`. None once the test is named as skipped.
#[track_caller]
pub fn browse(url: &str) -> Option<String> {
    is_installed("chromium").then_some(())?;
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new("timeout");
    command.args([
        "120",
        "chromium",
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
    ]);
    command.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    command.args([
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]);
    command.arg(format!("--user-data-dir={}", home.path().display()));
    // It does not start as root otherwise.
    command.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    Some(output_of(command.args(["--dump-dom", url])))
}
