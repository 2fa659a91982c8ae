//! Fitting the operators' prices. How well they predict is for `make bench`.

use std::fs;
use std::time::{Duration, Instant};

use cvmtune_client::connection::connect_alone;
use cvmtune_client::units::{Buffers, Measurement, fit_prices};
use cvmtune_model::Setting;
use cvmtune_model::Units;
use cvmtune_model::cost::Access;
use cvmtune_testkit::{Cluster, skip_even_in_ci};

use crate::tool::{Tool, outcome};

const FITTED: &str = include_str!("../fixtures/formats/units-v1-prices.json");

/// With no deadline to speak of, and one round, so that a busy machine cannot fail the test.
fn fits_in(expected: Buffers, role: &str) {
    let cluster = Cluster::builder().setting("shared_buffers", "1GB").start();
    cluster.psql("CREATE ROLE plain LOGIN");
    let objects = "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_namespace WHERE nspname !~ 'temp')";
    let data_files = || {
        let files = fs::read_dir(cluster.data_dir().join("base/5")).unwrap();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        // The catalogs' files have numbers below 16,384.
        let number = |name: &str| name.split('_').next().unwrap().parse::<u32>().ok();
        let is_scratch = |name: &String| name.starts_with('t') || number(name) >= Some(16_384);
        let has_data = |name: &String| {
            fs::metadata(cluster.data_dir().join("base/5").join(name))
                .is_ok_and(|file| file.len() > 0)
        };
        names.filter(is_scratch).filter(has_data).count()
    };
    let before = cluster.psql(objects);
    let dsn = cluster
        .dsn()
        .replace("user=postgres", &format!("user={role}"));
    let mut server = connect_alone(&dsn.into()).unwrap();
    let pid: i32 = (server.client.query_one("SELECT pg_backend_pid()", &[]))
        .unwrap()
        .try_get(0)
        .unwrap();
    let units = Setting::ALL
        .into_iter()
        .zip([20.0, 20.0, 1.0, 0.1])
        .collect();
    let deadline = Instant::now() + Duration::from_secs(3600);
    let fitted = fit_prices(&mut server, units, 1..=1, deadline).unwrap();

    assert_eq!(fitted.buffers, expected);
    assert_eq!(fitted.fit.checks.len(), 18);
    assert_eq!(fitted.fit.access_ns.len(), Access::ALL.len());
    assert!(fitted.fit.access_ns.values().all(|ns| ns.0.is_sorted()));
    assert_eq!((cluster.psql(objects), data_files()), (before, 0));
    assert_eq!(
        cluster.psql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"),
        "0"
    );
    let peak_kib = procfs::process::Process::new(pid)
        .unwrap()
        .status()
        .unwrap()
        .vmhwm;
    assert!(peak_kib.unwrap() < 512 << 10, "{peak_kib:?}");
}

#[test]
fn a_fit_in_shared_buffers_leaves_nothing_and_keeps_to_its_memory() {
    fits_in(Buffers::Shared, "postgres");
}

#[test]
fn a_role_that_may_create_no_schema_fits_in_temporary_buffers() {
    fits_in(Buffers::Temporary, "plain");
}

#[test]
fn a_second_fit_in_one_database_is_refused_before_it_writes() {
    let cluster = Cluster::builder().start();
    let mut first = cluster.connect();
    (first.batch_execute("SELECT pg_advisory_lock(1668705652, 1)")).unwrap();
    let mut server = connect_alone(&cluster.dsn().into()).unwrap();
    let deadline = Instant::now() + Duration::from_secs(3600);
    let refusal = fit_prices(&mut server, Units::default(), 1..=1, deadline).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "another fit is running in this database"
    );
}

/// Measures on a server that refuses the fit's tables, with the synthetic fit stored as if it were
/// of this `server_version`. Returns what was printed and stored, unless the units were too noisy
/// for the fit to begin.
fn after_a_failed_fit(test: &str, server_version: &str) -> Option<(String, Measurement)> {
    let (cluster, tool) = (Cluster::builder().start(), Tool::new());
    let version = cluster.psql(&format!("SELECT {server_version}"));
    let stored = FITTED.replacen("synthetic", &version, 1);
    fs::write(tool.path("config.toml"), "").unwrap();
    fs::write(tool.path("units.json"), stored).unwrap();
    cluster.psql(
        "CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             IF current_query() ~ 'plain_' THEN RAISE 'not allowed here'; END IF;
         END $$;
         CREATE EVENT TRIGGER refuse ON ddl_command_start WHEN TAG IN ('CREATE TABLE AS') EXECUTE FUNCTION refuse()",
    );
    let printed = outcome(&mut tool.command("measure", &cluster.dsn())).unwrap();
    let stored = Measurement::read(&tool.path("units.json")).unwrap();
    let earlier: Measurement = serde_json::from_str(FITTED).unwrap();
    if stored.measured_at == earlier.measured_at {
        assert_eq!(stored.prices, earlier.prices);
        skip_even_in_ci(test, "this machine is too busy to measure the cost units");
        return None;
    }
    Some((printed, stored))
}

#[test]
fn a_fit_that_fails_says_why_and_leaves_the_last_good_prices() {
    let version = "current_setting('server_version')";
    let Some((printed, stored)) = after_a_failed_fit("a_fit_that_fails", version) else {
        return;
    };
    let cause = &stored.failed_fit.as_ref().unwrap().cause;
    assert!(printed.contains(cause.lines().next().unwrap()), "{printed}");
    assert!(printed.contains("The earlier prices stay"), "{printed}");
    let earlier: Measurement = serde_json::from_str(FITTED).unwrap();
    assert_eq!(stored.fit(), earlier.fit());
}

#[test]
fn the_prices_of_another_major_version_are_dropped() {
    if let Some((printed, stored)) = after_a_failed_fit("another_major", "'14.9'") {
        assert!(printed.contains("The probes' prices stay"), "{printed}");
        assert_eq!(stored.prices, None);
    }
}

#[test]
fn show_gives_each_check_s_measured_and_predicted_time() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::new());
    fs::write(tool.path("units.json"), FITTED).unwrap();
    let printed = outcome(&mut tool.command("show", &cluster.dsn())).unwrap();
    let stored: Measurement = serde_json::from_str(FITTED).unwrap();
    let checks = &stored.fit().unwrap().checks;
    assert!(!checks.is_empty());
    for check in checks {
        let line = printed.lines().find(|line| line.contains(&check.name));
        let ratio = format!(" ms  {:.2}", check.ratio());
        let words = Vec::from_iter(line.unwrap().split_whitespace()).join("  ");
        assert!(words.contains(&ratio), "{printed}");
    }
}
