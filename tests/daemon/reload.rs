//! The config file, at start and on SIGHUP.

use crate::harness::{Daemon, finding, recorded_profile, refusal};

#[test]
fn a_reload_takes_a_good_config_and_keeps_the_old_one_for_a_bad() {
    let mut daemon = Daemon::running("");
    daemon.reload("[parameters]\r\neta_dm = 1e-4\r\n");
    daemon.wait_for_metric("cvmtune_eta_dm", 1e-4);
    assert_eq!(
        daemon.metric("cvmtune_parameter_info{parameter=\"eta_dm\",source=\"config\"}"),
        Some(1.0)
    );

    daemon.reload("[parameters]\neta_dm = 2e-4\neta = 1\n");
    daemon.wait_for_metric("cvmtune_task_up{task=\"config\"}", 0.0);
    assert_eq!(daemon.metric("cvmtune_eta_dm"), Some(1e-4));
    assert!(
        daemon.log().contains("line 3: unknown field `eta`"),
        "{}",
        daemon.log()
    );

    daemon.reload("");
    daemon.wait_for_metric("cvmtune_eta_dm", recorded_profile().eta_dm);
    assert_eq!(daemon.metric("cvmtune_task_up{task=\"config\"}"), Some(1.0));
}

#[test]
fn a_bad_config_stops_the_start_before_anything_is_made() {
    let daemon = Daemon::prepare("\n[probes]\ninterval = \"soon\"\n");
    let message = refusal(&daemon.command("run").output().unwrap());
    assert!(
        message.contains("config.toml: line 3: interval: write a time"),
        "{message}"
    );
    assert!(!daemon.path("run").exists());
}

#[test]
fn a_source_switched_off_loses_its_series_and_says_why() {
    let mut daemon = Daemon::running("");
    daemon.reload("[sampling]\ncounters = false\n");
    cvmtune_testkit::wait_for(
        "the new helper's readings",
        cvmtune_testkit::PATIENCE,
        || {
            daemon.status()["sources"]["machine_counters"]["cause"]
                .as_str()?
                .contains("off")
                .then_some(())
        },
    );
    assert_eq!(
        daemon.metric("cvmtune_source_up{source=\"machine_counters\"}"),
        Some(0.0)
    );
    let scrape = daemon.get("/metrics").1;
    assert!(
        !scrape.contains("scope=") && scrape.contains("cvmtune_eta_dm "),
        "{scrape}"
    );
}

#[test]
fn a_baseline_adds_the_excess_and_a_bad_one_costs_only_that() {
    let mut daemon = Daemon::running("");
    let mut baseline = recorded_profile();
    baseline.level.dram_latency_ns -= 16.0;
    let path = daemon.path("plain.json");
    let config = format!("[probes]\nbaseline = {path:?}\n");
    daemon.reload(&config);
    daemon.wait_for_metric("cvmtune_task_up{task=\"baseline\"}", 0.0);
    assert_eq!(
        finding(&daemon.json("doctor", &[]).1, "daemon_baseline")["state"],
        "warning"
    );

    std::fs::write(&path, serde_json::to_string(&baseline).unwrap()).unwrap();
    daemon.reload(&config);
    daemon.wait_for_metric("cvmtune_task_up{task=\"baseline\"}", 1.0);
    assert!(
        (daemon
            .metric("cvmtune_excess_dram_latency_seconds")
            .unwrap()
            - 16e-9)
            .abs()
            < 1e-15
    );
}
