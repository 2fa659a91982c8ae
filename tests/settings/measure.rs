//! Measuring. How close the figures come is for `make bench`.

use cvmtune_testkit::{ChildGuard, Cluster, PATIENCE, Signal, wait_for};

use crate::tool::{Tool, outcome};

const LEFTOVERS: &str = "SELECT count(*) FROM pg_class WHERE relpersistence = 't'";

#[test]
fn it_measures_stores_and_leaves_nothing_behind() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::new());
    cluster.psql("CREATE ROLE plain LOGIN");
    let dsn = cluster.dsn().replace("user=postgres", "user=plain");
    let printed = outcome(&mut tool.command("measure", &dsn)).unwrap();
    assert!(
        printed.contains("cached-only") && printed.contains("Stored in"),
        "{printed}"
    );
    assert_eq!(cluster.psql(LEFTOVERS), "0");

    let shown = tool.json("show", &cluster, &[]);
    assert_eq!(shown["settings"]["random_page_cost"]["current"], 4.0);
    assert_eq!(
        shown["settings"]["effective_cache_size"]["current"],
        4_294_967_296.0
    );
    assert_eq!(shown["estimates"].as_object().unwrap().len(), 5);
    assert_eq!(
        shown["cost_unit_ns"].as_f64().unwrap(),
        shown["tuple_ns"]["median"].as_f64().unwrap() / 0.01
    );

    cluster.psql("REVOKE TEMPORARY ON DATABASE postgres FROM PUBLIC");
    assert!(
        outcome(&mut tool.command("measure", &dsn))
            .unwrap_err()
            .contains("GRANT TEMPORARY ON DATABASE postgres TO plain;")
    );
}

#[test]
fn the_storage_probe_and_the_share_of_reads_go_into_page_costs() {
    let (cluster, tool) = (
        Cluster::builder().setting("shared_buffers", "2MB").start(),
        Tool::new(),
    );
    cluster.psql("CREATE TABLE t AS SELECT generate_series(1, 500000) i; SELECT count(*) FROM t");
    let measured = outcome(
        tool.command("measure", &cluster.dsn())
            .arg("--json")
            .arg("--scratch-dir")
            .arg(tool.path("")),
    );
    if measured
        .as_ref()
        .is_err_and(|refusal| refusal.contains("it is in memory"))
    {
        return cvmtune_testkit::skip("the_storage_probe", "TMPDIR is not on a disk");
    }
    let measured: serde_json::Value = serde_json::from_str(&measured.unwrap()).unwrap();
    assert!(measured["storage"]["random_ns"]["median"].as_f64().unwrap() > 0.0);
    assert_eq!(
        std::fs::read_dir(tool.path("")).unwrap().count(),
        2,
        "the config and the units"
    );
    assert!(
        measured["cached_only"].is_null()
            && measured["reads"]["past_buffers"].as_f64().unwrap() > 0.0,
        "{measured}"
    );

    let refusal = outcome(
        tool.command("measure", &cluster.dsn())
            .args(["--scratch-dir", "/dev/shm"]),
    )
    .unwrap_err();
    assert!(refusal.contains("it is in memory"), "{refusal}");
}

#[test]
fn a_killed_measurement_leaves_no_data() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::new());
    let mut measuring = ChildGuard::spawn(&mut tool.command("measure", &cluster.dsn()));
    let temporary_files = || {
        let files = std::fs::read_dir(cluster.data_dir().join("base/5"))
            .unwrap()
            .flatten();
        files
            .filter(|file| file.file_name().to_string_lossy().starts_with('t'))
            .count()
    };
    wait_for("the scratch data", PATIENCE, || {
        (temporary_files() > 0).then_some(())
    });
    measuring.signal(Signal::KILL);
    wait_for("the scratch data to go", PATIENCE, || {
        (temporary_files() == 0).then_some(())
    });
    assert!(!tool.path("units.json").exists());
}

#[test]
fn a_standby_imports_the_primarys_units_and_says_so() {
    let (primary, mut standby) = (Cluster::builder().start(), Cluster::builder().start());
    standby.stop();
    std::fs::write(standby.data_dir().join("standby.signal"), "").unwrap();
    standby.resume();
    let measure = |arguments: &[&str]| {
        outcome(
            Tool::new()
                .command("measure", &standby.dsn())
                .args(arguments),
        )
    };
    assert!(measure(&[]).unwrap_err().contains("this is a standby"));
    let file = Tool::with_units();
    for arguments in [
        ["--import", file.path("units.json").to_str().unwrap()],
        ["--primary-dsn", &primary.dsn()],
    ] {
        assert!(
            measure(&arguments)
                .unwrap()
                .contains("Imported from the primary")
        );
    }
}

#[test]
fn a_functions_measured_cost_reorders_a_querys_filters() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::new());
    cluster.psql(
        "CREATE EXTENSION pgcrypto;
         CREATE TABLE cards AS SELECT i, pgp_sym_encrypt(i::text, 'key') secret FROM generate_series(1, 40) i",
    );
    let plan = || {
        cluster.psql("EXPLAIN SELECT * FROM cards WHERE pgp_sym_decrypt(secret, 'key') = '7' AND (i + 1) * 2 - i > 30")
    };
    assert!(plan().contains("Filter: ((pgp_sym_decrypt"), "{}", plan());
    let found = tool.json(
        "function-cost",
        &cluster,
        &[
            "--function",
            "pgp_sym_decrypt(bytea, text)",
            "--samples",
            "SELECT secret, 'key' FROM cards;",
        ],
    );
    let cost = found["cost"]["median"].as_f64().unwrap();
    // On a busy machine the interval can be too wide for advice.
    let statement = format!("ALTER FUNCTION public.pgp_sym_decrypt(bytea, text) COST {cost:.0};");
    assert!(
        found["statement"].is_null() || found["statement"] == statement,
        "{found}"
    );
    cluster.psql(&statement);
    assert!(plan().contains("> 30) AND (pgp_sym_decrypt"), "{}", plan());

    cluster.psql(
        "CREATE FUNCTION writes(int) RETURNS int LANGUAGE sql AS 'DELETE FROM cards RETURNING 1'",
    );
    for (function, samples, cause) in [
        ("writes", "SELECT 1", "read-only"),
        ("writes", "SELECT 1, 2", "has 2 columns"),
        ("writes", "SELECT 1 WHERE false", "no rows"),
        (
            "writes(int); DROP TABLE cards",
            "SELECT 1",
            "cannot find the function",
        ),
    ] {
        let refusal = outcome(tool.command("function-cost", &cluster.dsn()).args([
            "--function",
            function,
            "--samples",
            samples,
        ]))
        .unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(cluster.psql("SELECT count(*) FROM cards"), "40");
}
