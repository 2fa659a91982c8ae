//! PostgreSQL's cost units in the daemon.

use cvmtune_calibrate::Profile;
use cvmtune_client::connection::connect;
use cvmtune_client::settings::feed::Feed;
use cvmtune_client::units::Measurement;
use cvmtune_model::cost::Access;
use cvmtune_model::{Parameter, Setting, Source};
use cvmtune_testkit::costly_pages::{DATA, SETTINGS, run_gainers};
use cvmtune_testkit::{Cluster, PATIENCE, wait_for};
use serde_json::{Value, json};

use crate::harness::{
    Daemon, WHATEVER_THE_PRESSURE, finding, open_to_the_daemon, recorded_profile,
};

const UNITS: &str = include_str!("../fixtures/formats/units-v1.json");
const FITTED: &str = include_str!("../fixtures/formats/units-v1-prices.json");

pub fn store_units(daemon: &Daemon) {
    let fresh = UNITS.replace("2026-01-01T00:00:00Z", &jiff::Timestamp::now().to_string());
    cvmtune_files::stored::replace(&daemon.path("state/units.json"), fresh.as_bytes()).unwrap();
}

/// Takes the first step of the daemon's feed, with a short count, and waits for the proof.
pub fn prove_for(daemon: &Daemon, dsn: &str, patroni: Option<&std::path::Path>) {
    let mut client = postgres::Client::connect(dsn, postgres::NoTls).unwrap();
    client.batch_execute(DATA).unwrap();
    (0..10).for_each(|_| run_gainers(&mut client));
    let state_dir = &daemon.path("state");
    let measured = Measurement::load(state_dir).unwrap().unwrap().units();
    let feed = Feed {
        measured,
        state_dir,
        patroni,
        memory_bytes: None,
        count_seconds: 2,
    };
    assert!(
        feed.step(&mut connect(&dsn.to_owned().into()).unwrap())
            .unwrap()
            .is_waiting
    );
    wait_for("the proof", 3 * PATIENCE, || {
        let row = client
            .query_one(
                "SELECT it ->> 'stage', it::text FROM cvmtune._proof() it",
                &[],
            )
            .unwrap();
        match row.get(0) {
            "requested" | "counting" => run_gainers(&mut client),
            stage => assert_ne!(stage, "refused", "{}", row.get::<_, &str>(1)),
        }
        (row.get::<_, &str>(0) == "proved").then_some(())
    });
}

#[test]
fn stored_units_are_published_within_two_heartbeats_and_outlast_a_damaged_file() {
    let daemon = Daemon::running("");
    let published = || cvmtune_segment::read(&daemon.segment).unwrap().contents;
    store_units(&daemon);
    daemon.published_soon("the units", |it| it.units[Setting::SeqPageCost]);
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
        "[postgres]\ndsn = {:?}\n[settings]\nfit_prices = false\n{WHATEVER_THE_PRESSURE}",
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
    let Some(cluster) = crate::guard::preloaded() else {
        return;
    };
    SETTINGS
        .iter()
        .for_each(|(name, value)| cluster.set(name, value));
    cluster.set("cvmtune.replay_cpu_share", "1");
    cluster.set("cvmtune.replay_nice", "0");
    cluster.reload();
    let config = format!(
        "[postgres]\ndsn = {:?}\n[settings]\nfeed = true\n",
        cluster.dsn() + " password=hunter2"
    );
    let mut daemon = Daemon::prepare(&config).with_profile(&recorded_profile());
    store_units(&daemon);
    prove_for(&daemon, &cluster.dsn(), None);
    // The daemon first finds no server, and later the proof that it seems to have asked for.
    let away = config.replace("password=", "dbname=absent password=");
    std::fs::write(daemon.path("config.toml"), away).unwrap();
    daemon
        .start()
        .wait_for_metric("cvmtune_task_up{task=\"postgres\"}", 0.0);
    assert_eq!(daemon.metric("cvmtune_cost_unit_seconds"), Some(3.2e-6));

    daemon.wait_for_metric("cvmtune_task_up{task=\"feed\"}", 0.0);

    daemon.reload(&config);
    daemon.wait_for_metric(
        "cvmtune_setting_changes_total{setting=\"random_page_cost\"}",
        1.0,
    );
    assert!(
        daemon.log().contains(", from 40.0, as the "),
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
    let saving = wait_for("the proved gain", PATIENCE, || {
        daemon.metric("cvmtune_settings_saving_ratio{figure=\"proved\"}")
    });
    assert!(
        saving > 0.3 && daemon.metric("cvmtune_settings_coverage_ratio") > Some(0.5),
        "{saving}"
    );
    assert!(daemon.get("/").1.contains("Their proved gain is"));
}

#[test]
fn fitted_prices_are_published_and_shown_and_a_failed_fit_is_a_warning() {
    let daemon = Daemon::running("");
    let mut units: Value = serde_json::from_str(FITTED).unwrap();
    let store = |units: &Value| {
        let path = daemon.path("state/units.json");
        cvmtune_files::stored::replace(&path, units.to_string().as_bytes()).unwrap();
    };
    let probe_base = || {
        let table = cvmtune_segment::read(&daemon.segment)
            .unwrap()
            .contents
            .table;
        table.unwrap().prices[Access::HashProbe].base
    };
    let state_of = |name| finding(&daemon.json("doctor", &[]).1, name)["state"].clone();
    assert_eq!(probe_base(), 0.0);

    store(&units);
    daemon.wait_for_metric("cvmtune_fit_check_ratio{check=\"hash_text\"}", 0.9);
    assert_eq!(probe_base(), 0.005);
    assert!(daemon.get("/").1.contains("index_bigint"));
    // An earlier release has fitted these.
    assert_eq!(["cost_units", "prices"].map(state_of), ["ok", "warning"]);
    wait_for("the level at the fit", PATIENCE, || {
        let stored = std::fs::read_to_string(daemon.path("state/profile.json")).unwrap();
        Profile::parse(&stored).unwrap().fit_level
    });

    units["failed_fit"] = json!({"cause": "they failed their check", "checks": []});
    store(&units);
    daemon.wait_for_metric("cvmtune_fit_failed", 1.0);
    assert_eq!(probe_base(), 0.005);
    let prices = finding(&daemon.json("doctor", &[]).1, "prices").to_string();
    assert!(
        prices.contains("warning") && prices.contains("fitted none"),
        "{prices}"
    );

    units["estimates"]["cpu_operator_cost"]["is_recommended"] = false.into();
    store(&units);
    wait_for("the probes' prices", PATIENCE, || {
        (probe_base() == 0.0).then_some(())
    });
    assert_eq!(state_of("cost_units"), "warning");
    let failure = "No prices were fitted, as they failed their check.";
    wait_for("the page's reason", PATIENCE, || {
        daemon.get("/").1.contains(failure).then_some(())
    });
}
