//! This program again, as a child that does not outlive the daemon.

use std::process::Stdio;

use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::process::Command;

pub fn command(subcommand: &str) -> Command {
    // Not the file's path: an upgrade replaces that file under a running daemon.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("cvmtune")
        .arg(subcommand)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        // Ctrl-C and a terminal's hang-up are for the daemon to act on.
        .process_group(0)
        .kill_on_drop(true);
    command
}

/// The child's first step. Should the daemon die before it, the child ends at its first write.
pub fn adopt(name: &std::ffi::CStr) {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let _ = rustix::thread::set_name(name);
}
