//! Several clusters under one daemon.

use std::fs;
use std::process::{Command, Output};

use cvmtune_testkit::{Cluster, PATIENCE, Signal, wait_for};

use crate::guard::preloaded;
use crate::harness::{BINARY, Daemon, finding, recorded_profile, refusal};

const UNITS: &str = include_str!("../fixtures/formats/units-v1.json");
const FITTED: &str = include_str!("../fixtures/formats/units-v1-prices.json");
const OF_REPORTS: &str = "pg_cluster=\"reports\"";

fn settings(daemon: &Daemon, arguments: &[&str]) -> Output {
    let mut command = Command::new(BINARY);
    command
        .arg("settings")
        .args(arguments)
        .current_dir(daemon.path(""));
    command
        .args(["--config", "config.toml", "--state-dir", "state"])
        .output()
        .unwrap()
}

#[track_caller]
fn succeeds(output: Output) {
    assert!(output.status.success(), "{output:?}");
}

/// An import stands in for a measurement, and is stored in the same way.
fn with_files_to_import(daemon: Daemon) -> Daemon {
    fs::write(daemon.path("first.json"), UNITS).unwrap();
    fs::write(daemon.path("second.json"), FITTED).unwrap();
    daemon
}

#[test]
fn a_second_clusters_units_do_not_replace_the_firsts_unasked() {
    let [first, second] = [(); 2].map(|()| Cluster::builder().start());
    let place = with_files_to_import(Daemon::prepare(""));
    let stored = || fs::read_to_string(place.path("state/units.json")).unwrap();
    let measure = |cluster: &Cluster, more: &[&str]| {
        settings(
            &place,
            &[&["measure", "--dsn", &cluster.dsn()], more].concat(),
        )
    };
    succeeds(measure(&first, &["--import", "first.json"]));
    let firsts = stored();
    for refused in [
        measure(&second, &[]),
        settings(&place, &["apply", "--unproved", "--dsn", &second.dsn()]),
    ] {
        assert!(refusal(&refused).contains("holds the units of another cluster"));
    }
    assert_eq!(
        (stored(), second.psql("SHOW random_page_cost")),
        (firsts.clone(), "4".into())
    );
    succeeds(measure(&first, &["--import", "first.json"]));
    succeeds(measure(&second, &["--import", "second.json", "--replace"]));
    assert_ne!(stored(), firsts);

    // The released file names no cluster.
    fs::write(place.path("state/units.json"), UNITS).unwrap();
    fs::write(
        place.path("config.toml"),
        format!("[postgres]\ndsn = {:?}", first.dsn()),
    )
    .unwrap();
    assert!(refusal(&measure(&second, &[])).contains("[postgres] is another cluster"));
}

#[test]
fn each_has_its_own_units_fit_backup_and_series() {
    let Some((main, reports)) = preloaded().zip(preloaded()) else {
        return;
    };
    // The window keeps the daemon from measuring.
    let hour = (jiff::ZonedDateTime::now().hour() + 12) % 24;
    let released = format!(
        "[probes]\nwindow = \"{hour:02}:00-{hour:02}:01\"\n[postgres]\ndsn = {:?}\n",
        main.dsn()
    );
    let config = format!("{released}[clusters.reports]\ndsn = {:?}\n", reports.dsn());
    let mut daemon =
        with_files_to_import(Daemon::prepare(&released).with_profile(&recorded_profile()));
    daemon.segment = main.segment();
    fs::write(daemon.path("state/units.json"), UNITS).unwrap();
    daemon.start().wait_until_healthy();
    assert!(!daemon.get("/metrics").1.contains("pg_cluster"));

    // At first it reads the default cluster's segment, as it would with the default setting.
    reports.set("cvmtune.segment", main.segment().to_str().unwrap());
    reports.reload();
    daemon.reload(&config);
    daemon.wait_for_metric(
        &format!("cvmtune_task_up{{task=\"segment_path\",{OF_REPORTS}}}"),
        0.0,
    );
    let summary = finding(&daemon.json("doctor", &[]).1, "cluster_reports").clone();
    assert!(
        summary["detail"].to_string().contains("segment_path") || summary["state"] == "failed",
        "{summary}"
    );
    let segment = format!("{}-reports", main.segment().display());
    let report = daemon
        .json("doctor", &["--cluster", "reports", "--dsn", &reports.dsn()])
        .1;
    assert!(
        finding(&report, "segment_path")["fix"]
            .to_string()
            .contains(&segment)
    );
    reports.set("cvmtune.segment", &segment);
    reports.reload();

    let unclear = settings(&daemon, &["measure", "--dsn", &reports.dsn()]);
    assert!(refusal(&unclear).contains("--cluster default or --cluster reports"));
    let lacks_units =
        "SELECT NOT EXISTS (SELECT FROM cvmtune.cost_units) AND state = 'live' FROM cvmtune.status";
    wait_for("its own segment", PATIENCE, || {
        (reports.psql(lacks_units) == "t").then_some(())
    });
    succeeds(settings(
        &daemon,
        &["measure", "--cluster", "reports", "--import", "second.json"],
    ));
    wait_for("its own units", PATIENCE, || {
        (reports.psql(lacks_units) == "f").then_some(())
    });
    let units = "SELECT * FROM cvmtune.cost_units";
    assert_ne!(reports.psql(units), main.psql(units));
    assert_eq!(
        fs::read_to_string(daemon.path("state/units.json")).unwrap(),
        UNITS
    );
    let scrape = daemon.get("/metrics").1;
    let mut fits = scrape
        .lines()
        .filter(|line| line.starts_with("cvmtune_fit_check_ratio"))
        .peekable();
    assert!(
        fits.peek().is_some() && fits.all(|line| line.contains(OF_REPORTS)),
        "{scrape}"
    );
    assert_eq!(scrape.matches("\ncvmtune_dram_latency_seconds").count(), 1);

    for cluster in ["default", "reports"] {
        succeeds(settings(
            &daemon,
            &["apply", "--unproved", "--cluster", cluster],
        ));
    }
    succeeds(settings(&daemon, &["revert", "--cluster", "default"]));
    assert!(
        daemon
            .path("state/cluster-reports/settings-backup.json")
            .exists()
    );
    wait_for("the revert", PATIENCE, || {
        (main.psql("SHOW random_page_cost") == "4").then_some(())
    });
    assert_ne!(reports.psql("SHOW random_page_cost"), "4");

    // A restart keeps what each cluster's prices are relative to.
    let table = || {
        cvmtune_segment::read(segment.as_ref())
            .unwrap()
            .contents
            .table
    };
    wait_for("the references", PATIENCE, || {
        let profile = fs::read_to_string(daemon.path("state/profile.json")).unwrap();
        profile.contains("fitted_at").then_some(())
    });
    let before = table();
    assert!(daemon.stop(Signal::TERM).success());
    daemon.start().wait_until_healthy();
    assert_eq!(table(), before);
    daemon.wait_for_metric(
        &format!("cvmtune_extension_state{{state=\"live\",{OF_REPORTS}}}"),
        1.0,
    );
    let (is_live, status) = daemon.json("status", &["--cluster", "reports"]);
    assert!(
        is_live && status["segment"] == *segment && status["daemon_stopped"] == false,
        "{status}"
    );
    assert_eq!(
        finding(&daemon.json("doctor", &[]).1, "cluster_reports")["state"],
        "ok"
    );
    assert!(daemon.get("/").1.contains("href=\"?cluster=reports\""));
    assert!(
        daemon
            .get("/?cluster=reports")
            .1
            .contains("cvmtune: reports")
    );
    assert_eq!(daemon.get("/?cluster=other").0, 404);

    daemon.reload(&released);
    wait_for("its series to go", PATIENCE, || {
        (!daemon.get("/metrics").1.contains("pg_cluster")).then_some(())
    });
}
