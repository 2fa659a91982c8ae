use std::fs;
use std::path::Path;

use cvmtune_telemetry::sample::find_postmaster;
use tempfile::TempDir;

const SERVER: &str = "/usr/bin/postgres\0-D\0/data\0";

/// A synthetic entry of `/proc`.
fn process(root: &Path, pid: u32, parent: u32, name: &str, state: char, command: &str) {
    let directory = root.join(format!("proc/{pid}"));
    fs::create_dir_all(&directory).unwrap();
    for (file, text) in [
        ("comm", format!("{name}\n")),
        ("cmdline", command.to_owned()),
        (
            "stat",
            format!("{pid} ({name}) {state} {parent}{}\n", " 0".repeat(48)),
        ),
        ("status", format!("Name:\t{name}\nUid:\t0\t105\t105\t105\n")),
    ] {
        fs::write(directory.join(file), text).unwrap();
    }
}

/// One server, pid 100, among processes that look like one.
fn machine() -> TempDir {
    let root = TempDir::new().unwrap();
    process(root.path(), 1, 0, "systemd", 'S', "init\0");
    process(root.path(), 100, 1, "postgres", 'S', SERVER);
    process(root.path(), 101, 100, "postgres", 'R', SERVER);
    process(
        root.path(),
        102,
        1,
        "postgres",
        'S',
        "postgres: app db [local] idle\0",
    );
    process(root.path(), 103, 1, "postgres", 'Z', "");
    process(root.path(), 104, 1, "postgres", 'R', "postgres\0--single\0");
    root
}

#[test]
fn a_scan_finds_the_only_server() {
    let root = machine();
    let found = find_postmaster(root.path(), None).unwrap();
    assert_eq!((found.pid, found.uid), (100, 105));

    process(root.path(), 200, 1, "postmaster", 'S', SERVER);
    let several = find_postmaster(root.path(), None).unwrap_err();
    assert!(several.cause.contains("100 and 200"), "{several:?}");
    assert!(several.fix.unwrap().contains("postgres.pid_file"));
}

#[test]
fn a_pid_file_picks_one_or_says_what_is_wrong_with_it() {
    let root = machine();
    process(root.path(), 200, 1, "postgres", 'S', SERVER);
    let file = root.path().join("postmaster.pid");
    let find = || find_postmaster(root.path(), Some(&file));
    assert!(find().unwrap_err().cause.contains("not running"));
    fs::write(&file, "200\r\n/data\r\n").unwrap();
    assert_eq!(find().unwrap().pid, 200);
    for (text, expected) in [
        ("999\n", "stale"),
        ("1\n", "stale"),
        ("101\n", "stale"),
        ("", "does not start with"),
        ("-104\n", "does not start with"),
        ("secret\n", "does not start with"),
    ] {
        fs::write(&file, text).unwrap();
        let cause = find().unwrap_err().cause;
        assert!(
            cause.contains(expected) && !cause.contains("secret"),
            "{cause}"
        );
    }
}
