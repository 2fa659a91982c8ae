//! `kill -9` at an exact moment, by strace.

use std::process::Command;

/// The system calls by which a file is replaced. strace matches a name after `/` as a pattern.
pub const STEPS_OF_A_WRITE: [&str; 5] = ["/^unlink", "write", "fchmod", "fsync", "/^rename"];

/// Kills the program or the `--attach` that follows, as it enters that call for the `nth` time.
pub fn kill_at(call: &str, nth: usize) -> Command {
    let mut strace = Command::new("strace");
    strace.args([
        "--follow-forks",
        "--output=/dev/null",
        "-e",
        &format!("trace={call}"),
    ]);
    strace.args(["-e", &format!("inject={call}:signal=KILL:when={nth}")]);
    strace
}

/// Runs `command` under [`kill_at`]. Returns false if it succeeded with fewer such calls.
#[track_caller]
pub fn killed_at(call: &str, nth: usize, command: &Command) -> bool {
    use std::os::unix::process::ExitStatusExt;
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    let mut traced = kill_at(call, nth);
    traced.arg(command.get_program()).args(command.get_args());
    traced
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .envs(variables);
    let output = traced.output().unwrap();
    let was_killed = output.status.signal() == Some(9);
    assert!(was_killed || output.status.success(), "{output:?}");
    was_killed
}
