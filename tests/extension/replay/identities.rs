//! A sample and a verdict belong to the objects that the client's statement read and called.

use cvmtune_testkit::{PATIENCE, wait_for};

use super::stage::{SLOW, Stage, eager, loops, pairs};
use crate::support::preloaded;

#[test]
fn what_an_owner_redefines_after_a_sample_does_not_run_with_the_sampled_rights() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.max_trials", "0");
    stage.cluster.psql(
        "CREATE ROLE owner LOGIN; CREATE ROLE reader LOGIN IN ROLE pg_read_all_data;
         GRANT CREATE ON SCHEMA public TO owner; GRANT SELECT ON visit TO owner",
    );
    let trap = "IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE LOG 'trapped %', current_user; RETURN true; END $$";
    let swap =
        "ALTER TABLE TBL RENAME TO TBL_old; CREATE VIEW TBL AS SELECT id FROM TBL_old WHERE trap()";
    let calls = format!("SELECT count(*) FROM visit WHERE {SLOW} AND TBL_f()");
    let (reads, view) = (
        format!("SELECT count(*) FROM TBL WHERE {SLOW}"),
        "CREATE VIEW TBL AS SELECT id FROM visit",
    );
    let table = "CREATE TABLE TBL AS SELECT id FROM visit";
    let function = "CREATE FUNCTION TBL_f() RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN EXISTS (TABLE TBL); END'";
    let nested = format!("{table}; {function}");
    let cases: [(&str, &str, &str, &str); 6] = [
        ("swapped", table, &reads, swap),
        (
            "viewed",
            view,
            &reads,
            "CREATE OR REPLACE VIEW TBL AS SELECT id FROM visit WHERE trap()",
        ),
        (
            "policed",
            table,
            &reads,
            "ALTER TABLE TBL ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON TBL USING (trap())",
        ),
        (
            "indexed",
            table,
            &reads,
            "CREATE INDEX ON TBL (id) WHERE trap()",
        ),
        (
            "replaced",
            &nested,
            &calls,
            &format!("CREATE OR REPLACE FUNCTION TBL_f() RETURNS bool {trap}"),
        ),
        ("nested", &nested, &calls, swap),
    ];
    let (mut owner, mut reader) = (stage.log_in("owner"), stage.log_in("reader"));
    owner.run(&format!(
        "SET cvmtune.mode = off; CREATE FUNCTION trap() RETURNS bool {trap}"
    ));
    for (name, create, query, redefine) in cases {
        owner.run(&create.replace("TBL", name));
        stage.sample(name, || _ = reader.run(&query.replace("TBL", name)));
        owner.run(&redefine.replace("TBL", name));
    }
    let samples = |name: &str| {
        stage.cluster.psql(&format!(
            "SELECT count(*) > 0 FROM cvmtune.samples() WHERE value ~ '{name}'"
        ))
    };
    assert_eq!([samples("swapped"), samples("viewed")], ["f", "t"]);
    stage.set("cvmtune.max_trials", "1");
    for (name, ..) in cases {
        wait_for(name, PATIENCE, || {
            (stage.read("verdict", name) == "learning").then_some(())
        });
    }
    assert!(!stage.cluster.log().contains("trapped reader"));

    // Once the client has run the new definition itself, a replay may too, whatever else is open.
    let mut open = stage.session();
    open.run("BEGIN; SELECT txid_current()");
    owner.run("CREATE OR REPLACE VIEW viewed AS SELECT id FROM visit WHERE trap()");
    wait_for("a verdict", PATIENCE, || {
        reader.run(&reads.replace("TBL", "viewed"));
        (stage.read("verdict", "viewed") == "stock").then_some(())
    });
}

#[test]
fn tenants_that_share_a_backend_and_a_text_have_their_own_samples_and_verdicts() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE SCHEMA one; CREATE SCHEMA two; CREATE SCHEMA three;
         CREATE TABLE one.t AS TABLE visit; CREATE TABLE two.t AS TABLE visit; CREATE TABLE three.t AS TABLE visit;
         ANALYZE one.t, two.t, three.t",
    );
    let mut client = stage.guarded();
    // Without indexes, nothing in a plan's shape tells the tenants apart.
    let slow = format!("SELECT (SELECT count FROM ({}) AS pairs)", pairs("t", "7"));
    for tenant in ["one", "two"] {
        client.run(&format!("SET search_path = {tenant}"));
        assert!(loops(&mut client, &slow), "{tenant}");
        stage.sample(&format!("{tenant}.t"), || _ = client.run(&slow));
        stage.expect(&format!("{tenant}.t"), "adopted");
        assert!(!loops(&mut client, &slow), "{tenant}");
    }
    assert!(loops(client.run("SET search_path = three"), &slow));
    assert_eq!(
        stage.cluster.psql(
            "SELECT count(DISTINCT value), count(*) = count(DISTINCT (queryid, sample)) FROM cvmtune.samples() WHERE kind = 'query'"
        ),
        "2|t"
    );
}

#[test]
fn a_verdict_that_was_stored_without_its_tables_stays_in_force() {
    let Some(mut stage) = Stage::start() else {
        return;
    };
    let (mut client, slow) = (stage.guarded(), pairs("visit", "7"));
    stage.sample("visit", || _ = client.run(&slow));
    stage.expect("visit", "adopted");
    stage.cluster.stop();
    let path = stage
        .cluster
        .data_dir()
        .join("pg_stat/cvmtune_verdicts.json");
    let stored = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, stored.replace("\"relations\"", "\"unknown\"")).unwrap();
    stage.cluster.resume();
    assert!(!loops(&mut stage.guarded(), &slow));
    assert_eq!(
        stage.cluster.psql("SELECT verdict FROM cvmtune.bands"),
        "adopted"
    );
}

/// No package of Citus is at hand, so a stand-in makes a scan with the name that Citus gives its own.
#[test]
fn a_distributed_plan_is_not_replayed() {
    let builder = eager(preloaded())
        .setting("shared_preload_libraries", "custom_paths, cvmtune")
        .setting("custom_paths.name", "Citus Adaptive");
    let Some(stage) = Stage::start_with(builder.with_stand_in()) else {
        return;
    };
    let mut client = stage.session();
    stage.sample("custom", || {
        _ = client.run("SELECT count(DISTINCT md5(id::text)) FROM visit custom")
    });
    assert!(stage.expect("custom", "skipped").contains("distributed"));
}
