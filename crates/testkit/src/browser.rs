use std::process::Command;

use crate::is_installed;
use crate::process::output_of;

/// Returns the DOM that headless Chromium makes of `url`. Without Chromium it skips the test.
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
    // Chromium does not start as root with its sandbox on.
    command.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    Some(output_of(command.args(["--dump-dom", url])))
}
