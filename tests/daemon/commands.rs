//! `status` and `doctor`.

use std::process::Command;

use cvmtune_testkit::{PATIENCE, Signal, wait_for};

use crate::harness::{BINARY, Daemon, finding, refusal};

#[test]
fn status_shows_what_is_published() {
    let daemon = Daemon::running("[parameters]\nalpha_rmp = 3\n");
    let (is_live, status) = daemon.json("status", &[]);
    assert!(is_live && status["state"] == "live", "{status}");
    assert_eq!(status["parameters"], daemon.status()["parameters"]);
    assert_eq!(
        status["parameters"]["alpha_rmp"],
        serde_json::json!({"value": 3.0, "source": "config"})
    );
    let intervals = &status["intervals"];
    assert_eq!(intervals["alpha_rmp"]["absent"], "it is set");
    assert_eq!(
        intervals["eta_dm"]["absent"],
        cvmtune_calibrate::OLD_PROFILE
    );
    let metrics = daemon.get("/metrics").1;
    assert!(metrics.contains("cvmtune_eta_dm ") && !metrics.contains("_interval{"));
}

#[test]
fn status_without_a_daemon_names_the_path() {
    let daemon = Daemon::prepare("");
    let message = refusal(&daemon.command("status").output().unwrap());
    assert!(
        message.contains(&format!(
            "nothing is published at {}",
            daemon.segment.display()
        )),
        "{message}"
    );
    let (is_live, status) = daemon.json("status", &[]);
    assert!(!is_live && status["state"] == "none", "{status}");
}

#[test]
fn doctor_does_not_take_another_daemon_for_a_dead_one() {
    let (other, mut dead) = (Daemon::running(""), Daemon::running(""));
    dead.stop(Signal::KILL);
    let note = cvmtune::daemon::places::address_note(&dead.segment);
    std::fs::write(note, other.address().to_string()).unwrap();
    let (_, report) = dead.json("doctor", &[]);
    assert_eq!(finding(&report, "daemon")["state"], "failed");
}

#[test]
fn doctor_gives_up_on_a_server_that_never_answers() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let dsn = format!(
        "host=127.0.0.1 user=a port={}",
        silent.local_addr().unwrap().port()
    );
    let (is_ok, report) = Daemon::prepare("").json("doctor", &["--dsn", &dsn]);
    assert!(!is_ok && finding(&report, "postgres")["state"] == "failed");
}

#[test]
fn doctor_agrees_with_the_metrics_on_every_source_and_sees_the_daemon_die() {
    let mut daemon = Daemon::running("[postgres]\npid_file = \"/no/such/postmaster.pid\"\n");
    wait_for("the first readings", PATIENCE, || {
        daemon.metric("cvmtune_source_up{source=\"swiotlb_pool\"}")
    });
    let (is_ok, report) = daemon.json("doctor", &[]);
    assert!(!is_ok && finding(&report, "postgres")["state"] == "failed");
    assert_eq!(finding(&report, "daemon")["state"], "ok");
    for source in daemon.status()["sources"].as_object().unwrap().keys() {
        let is_up =
            daemon.metric(&format!("cvmtune_source_up{{source=\"{source}\"}}")) == Some(1.0);
        assert_eq!(finding(&report, source)["state"] == "ok", is_up, "{source}");
    }

    daemon.stop(Signal::KILL);
    let (is_ok, report) = daemon.json("doctor", &[]);
    assert!(
        !is_ok && finding(&report, "daemon")["state"] == "failed",
        "{report:#}"
    );
    assert!(
        finding(&report, "daemon")["fix"]
            .as_str()
            .unwrap()
            .contains("cvmtune run")
    );
    assert_eq!(finding(&report, "memory")["state"], "ok");
}

#[test]
fn doctor_saves_a_capture_that_detect_reads() {
    let daemon = Daemon::prepare("");
    let capture = daemon.path("capture");
    assert!(
        daemon
            .json("doctor", &["--save", capture.to_str().unwrap()])
            .0
    );
    assert_eq!(
        cvmtune_telemetry::platform::detect_capture(&capture)
            .unwrap()
            .l3_reported_bytes,
        cvmtune_telemetry::platform::detect_here().l3_reported_bytes
    );
}

#[test]
fn doctor_never_prints_a_password() {
    let daemon = Daemon::prepare("");
    let socket_dir = daemon.path("no-server");
    for dsn in [
        format!("host={} user=a password=hunter2", socket_dir.display()),
        "password=a hunter2=".into(),
    ] {
        let (_, report) = daemon.json("doctor", &["--dsn", &dsn]);
        assert_eq!(finding(&report, "postgres")["state"], "failed");
        assert!(!report.to_string().contains("hunter2"), "{report}");
    }
}

#[test]
fn the_help_begins_with_the_five_commands_for_a_running_server() {
    let help =
        String::from_utf8(Command::new(BINARY).arg("--help").output().unwrap().stdout).unwrap();
    let group = help.split("\n\n").nth(2).unwrap().lines().skip(1);
    let names = Vec::from_iter(group.filter_map(|line| line.split_whitespace().next()));
    assert_eq!(
        names,
        ["status", "doctor", "advise", "settings", "queries"],
        "{help}"
    );
}

#[test]
fn every_command_has_json_and_examples() {
    for subcommand in [
        "detect",
        "calibrate",
        "run",
        "status",
        "doctor",
        "settings",
        "advise",
        "selftest",
    ] {
        let help = Command::new(BINARY)
            .args([subcommand, "--help"])
            .output()
            .unwrap()
            .stdout;
        let help = String::from_utf8(help).unwrap();
        assert!(
            help.contains("--json") && help.contains("Examples:"),
            "{help}"
        );
    }
}
