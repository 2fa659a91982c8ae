//! PostgreSQL's cost units in the daemon.

use std::time::Duration;

use cvmtune_model::{Parameter, Setting, Source};
use cvmtune_testkit::{Cluster, PATIENCE, wait_for};

use crate::harness::{
    Daemon, WHATEVER_THE_PRESSURE, finding, open_to_the_daemon, recorded_profile,
};

const UNITS: &str = include_str!("../fixtures/formats/units-v1.json");

pub fn store_units(daemon: &Daemon) {
    let fresh = UNITS.replace("2026-01-01T00:00:00Z", &jiff::Timestamp::now().to_string());
    cvmtune_files::stored::replace(&daemon.path("state/units.json"), fresh.as_bytes()).unwrap();
}

#[test]
fn stored_units_are_published_within_two_seconds_and_outlast_a_damaged_file() {
    let daemon = Daemon::running("");
    let published = || cvmtune_segment::read(&daemon.segment).unwrap().contents;
    store_units(&daemon);
    wait_for("the units", Duration::from_secs(2), || {
        published().units[Setting::SeqPageCost]
    });
    let contents = published();
    assert_eq!(
        contents.parameters.cost_unit_ns,
        Parameter::new(3200.0, Source::Measured)
    );
    assert!(
        (contents.parameters.eta_rmp.value * 3200.0 - recorded_profile().level.translation_ns)
            .abs()
            < 1e-9
    );
    assert_eq!(
        daemon.metric("cvmtune_recommended_setting{setting=\"random_page_cost\"}"),
        Some(0.26)
    );

    std::fs::write(daemon.path("state/units.json"), "{").unwrap();
    daemon.wait_for_metric("cvmtune_task_up{task=\"units\"}", 0.0);
    assert_eq!(published().units, contents.units);
}

#[test]
fn with_a_connection_it_measures_by_itself_and_changes_no_setting() {
    let cluster = open_to_the_daemon(Cluster::builder().start());
    let daemon = Daemon::running(&format!(
        "[postgres]\ndsn = {:?}\n{WHATEVER_THE_PRESSURE}",
        cluster.dsn()
    ));
    wait_for("a measurement", PATIENCE, || {
        daemon.metric("cvmtune_settings_age_seconds")
    });
    assert_eq!(
        cluster.psql("SELECT count(*) FROM pg_file_settings WHERE sourcefile LIKE '%auto.conf'"),
        "0"
    );
}

#[test]
fn the_feed_waits_for_the_server_and_logs_and_counts_its_changes() {
    let mut cluster = open_to_the_daemon(
        Cluster::builder()
            .setting("cvmtune.mode", "guarded")
            .start(),
    );
    cluster.stop();
    let config = format!(
        "[postgres]\ndsn = {:?}\n[settings]\nfeed = true\n",
        cluster.dsn() + " password=hunter2"
    );
    let mut daemon = Daemon::prepare(&config).with_profile(&recorded_profile());
    store_units(&daemon);
    daemon
        .start()
        .wait_for_metric("cvmtune_task_up{task=\"postgres\"}", 0.0);
    assert_eq!(daemon.metric("cvmtune_cost_unit_seconds"), Some(3.2e-6));

    daemon.wait_for_metric("cvmtune_task_up{task=\"feed\"}", 0.0);

    cluster.resume();
    daemon.reload(&config);
    daemon.wait_for_metric(
        "cvmtune_setting_changes_total{setting=\"random_page_cost\"}",
        1.0,
    );
    assert!(
        daemon
            .log()
            .contains("random_page_cost = '2.67', from 4.00, as the measured value is 0.260"),
        "{}",
        daemon.log()
    );
    assert!(
        ![
            daemon.log(),
            daemon.get("/status.json").1,
            daemon.get("/metrics").1
        ]
        .concat()
        .contains("hunter2")
    );
    daemon.wait_for_metric("cvmtune_task_up{task=\"postgres\"}", 1.0);
    assert_eq!(daemon.metric("cvmtune_task_up{task=\"feed\"}"), Some(1.0));
    assert_eq!(
        finding(&daemon.json("doctor", &[]).1, "feed")["state"],
        "warning"
    );
}
