//! Slow plans are found, and change only when the DBA says so.

use cvmtune_testkit::{Cluster, PATIENCE, wait_for};
use serde_json::json;

use super::stage::{Stage, eager, loops, pairs};
use crate::planner::session::Session;
use crate::support::{preloaded, publish};

pub const ENTRIES: &str = "
    CREATE TABLE entry AS SELECT g AS id, g / 50 AS batch FROM generate_series(1, 150000) g;
    CREATE INDEX ON entry (id); CREATE INDEX ON entry (batch); ANALYZE entry";
/// Stock walks the index on `id`, and expects to meet a late batch early.
const FIRST_LATE_ENTRY: &str = "SELECT id FROM entry WHERE batch >= 2970 ORDER BY id LIMIT 1";

#[test]
fn a_winner_runs_only_while_it_is_accepted_and_outlives_a_restart() {
    let builder =
        eager(preloaded()).setting("shared_preload_libraries", "cvmtune, pg_stat_statements");
    let Some(mut stage) = Stage::start_with(builder) else {
        return;
    };
    publish(&stage.cluster.segment(), 2.0);
    stage.cluster.psql("CREATE EXTENSION pg_stat_statements");
    let (mut client, mut runs) = (stage.session(), 0);
    client.run(&format!("PREPARE slow AS {}", pairs("visit", "7")));
    stage.sample("visit", || {
        assert_eq!(client.text("EXECUTE slow"), "999");
        runs += 1;
    });
    stage.expect("visit", "recommended");
    assert_eq!(
        stage.read(
            "settings ~ 'jit = off', winner_ms < stock_ms, stock_plan ~ 'Nested Loop', winning_plan ~ 'Nested Loop', replay_ms > stock_ms",
            "visit"
        ),
        "t|t|t|f|t"
    );
    let counted = "SELECT sum(calls) FROM pg_stat_statements WHERE query ~ 'JOIN visit w'";
    assert_eq!(stage.cluster.psql(counted), runs.to_string());
    assert!(loops(&mut client, "EXECUTE slow"));

    assert_eq!(stage.read("cvmtune.accept(queryid)", "visit"), "1");
    assert!(
        !loops(&mut client, "EXECUTE slow") && !loops(&mut stage.session(), &pairs("visit", "8"))
    );
    assert_eq!(client.text("EXECUTE slow"), "999");
    assert_eq!(client.text("SHOW enable_nestloop"), "on");
    assert_eq!(
        stage.read("calls, after_ms > 0", "visit"),
        format!("{}|t", runs + 1)
    );
    assert!(loops(
        &mut Session(stage.cluster.connect()),
        &pairs("visit", "7")
    ));

    assert_eq!(stage.read("cvmtune.undo(queryid)", "visit"), "1");
    assert!(loops(&mut client, "EXECUTE slow"));
    assert!(
        !stage.cluster.log().contains("visit"),
        "{}",
        stage.cluster.log()
    );

    stage.cluster.restart();
    assert_eq!(
        stage.cluster.psql("SELECT verdict FROM cvmtune.statements"),
        "recommended"
    );
    stage
        .cluster
        .psql("SELECT cvmtune.accept(queryid) FROM cvmtune.statements");
    stage.cluster.restart();
    assert!(!loops(&mut stage.session(), &pairs("visit", "7")));
}

#[test]
fn a_statement_that_only_ever_times_out_is_recommended_a_plan_that_finishes() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "INSERT INTO visit SELECT g, 41, 41, 41 FROM generate_series(50001, 80000) g;
         CREATE VIEW late AS TABLE visit",
    );
    let (mut client, slow) = (stage.guarded(), pairs("late", "41"));
    client.run("SET statement_timeout = '2s'");
    stage.sample("late", || {
        assert_eq!(client.error(&slow).code().code(), "57014")
    });
    assert!(
        stage
            .expect("late", "recommended")
            .contains("stock plan did not")
    );
    assert_eq!(
        stage.read("stock_ms, cvmtune.accept(queryid)", "late"),
        "2000|1"
    );
    assert_eq!(client.run("RESET statement_timeout").text(&slow), "29960");
}

#[test]
fn a_generic_plan_gives_way_to_custom_ones() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE TABLE job AS SELECT g AS id, CASE g % 5000 WHEN 0 THEN 'queued' ELSE 'done' END AS state
             FROM generate_series(1, 150000) g;
         CREATE INDEX ON job (id) WHERE state = 'queued'; ANALYZE job",
    );
    let session = || {
        let mut client = Session(stage.cluster.connect());
        client.run("PREPARE jobs(text) AS SELECT count(*) FROM job WHERE state = $1");
        client.run(&"EXECUTE jobs('done');".repeat(6));
        client.run("SET cvmtune.mode = recommend");
        client
    };
    let mut client = session();
    stage.sample("job", || _ = client.run("EXECUTE jobs('queued')"));
    assert!(client.shape("EXECUTE jobs('queued')").contains("$1"));
    stage.expect("job", "recommended");
    assert_eq!(
        stage.read("settings, cvmtune.accept(queryid)", "job"),
        "plan_cache_mode = force_custom_plan|1"
    );
    let is_custom = |client: &mut Session| {
        let plan = client
            .run("EXECUTE jobs('queued')")
            .shape("EXECUTE jobs('queued')");
        plan.contains("job_id_idx")
    };
    assert!(is_custom(&mut client) && is_custom(&mut session()));
    assert_eq!(stage.read("saved_ms > 0", "job"), "t");

    assert!(!is_custom(client.run("BEGIN ISOLATION LEVEL SERIALIZABLE")));
    client.run("COMMIT; EXECUTE jobs('queued')");
    assert!(is_custom(&mut client));
    assert!(!is_custom(client.run("SET cvmtune.mode = off")));
    assert!(is_custom(client.run("SET cvmtune.mode = recommend")));
    stage.read("cvmtune.undo(queryid)", "job");
    assert!(!is_custom(&mut client));
}

/// The one verdict, with the prices of release 0.1.0 as 0.2.0 named them.
fn as_an_earlier_release_stored_it(stage: &Stage) -> serde_json::Value {
    let mut export: serde_json::Value =
        serde_json::from_str(&stage.cluster.psql("SELECT cvmtune.export_verdicts()")).unwrap();
    let record = export["verdicts"][0].as_object_mut().unwrap();
    record.remove("formulas");
    record["stock"]["lasting_shape"] = 0.into();
    record["winner"]["candidate"]["plan"]["lasting_shape"] = 0.into();
    record["winner"]["candidate"]["recipe"]["penalties"] = json!({"cache_budget_bytes": 3e6, "eta_dm": 2e-5, "eta_rmp": 0.008, "alpha_rmp": 2, "formula": "flat"});
    export
}

/// Returns the verdict, and whether it is pinned.
fn after_migration(stage: &Stage, client: &mut Session, sql: &str) -> String {
    let migrated = "SELECT verdict, pinned FROM cvmtune.bands WHERE cvmtune.export_verdicts() #>> '{verdicts,0,formulas}' <> '0'";
    wait_for("a migration", PATIENCE, || {
        client.run(sql);
        Some(stage.cluster.psql(migrated)).filter(|found| !found.is_empty())
    })
}

#[test]
fn real_row_counts_mend_a_join_order_except_under_row_security() {
    let Some(mut stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE TABLE twin AS TABLE visit; CREATE INDEX ON twin (a, b, c);
         CREATE TABLE pick AS SELECT CASE g WHEN 1 THEN 7 ELSE -(g % 10) END AS id FROM generate_series(1, 4000) g;
         CREATE INDEX ON pick (id); ANALYZE twin, pick",
    );
    // Whatever its methods, the planner first joins the two tables from which it expects one row.
    let slow = "SELECT count(*) FROM visit v JOIN twin w ON w.id % 80 = v.id % 80 JOIN pick p ON p.id = v.id + 0
                WHERE (v.a, v.b, v.c, w.a, w.b, w.c) = (7, 7, 7, 7, 7, 7)";
    let mut client = stage.session();
    stage.sample("pick", || assert_eq!(client.text(slow), "500"));
    stage.expect("pick", "recommended");
    let settings = stage.read("settings, cvmtune.accept(queryid)", "pick");
    assert!(settings.contains("real row counts"), "{settings}");

    stage.cluster.restart();
    let mut client = stage.session();
    let stored = as_an_earlier_release_stored_it(&stage);
    client.run(&format!(
        "SELECT cvmtune.reset(), cvmtune.import_verdicts('{stored}')"
    ));
    assert_eq!(after_migration(&stage, &mut client, slow), "adopted|f");
    let plan = client.text(&format!("EXPLAIN {slow}"));
    let scan = plan.lines().find(|line| line.contains("on visit v"));
    assert!(scan.unwrap().contains("rows=1000 "), "{plan}");
    assert_eq!(client.text(slow), "500");

    // The planner's own estimates stay as they are.
    client.run(
        "DELETE FROM visit WHERE id > 400; SELECT cvmtune.search(queryid) FROM cvmtune.statements",
    );
    let causes = "SELECT count(*) FROM cvmtune.history WHERE cause ~ 'row counts|slower'";
    wait_for("the end of the counts", PATIENCE, || {
        client.run(slow);
        (stage.cluster.psql(causes) != "0").then_some(())
    });
    client.run("INSERT INTO visit SELECT * FROM twin WHERE id > 400");

    client.run(
        "CREATE ROLE tenant; GRANT SELECT ON visit, twin, pick TO tenant;
         ALTER TABLE pick ENABLE ROW LEVEL SECURITY; CREATE POLICY everyone ON pick USING (true);
         SELECT cvmtune.reset(); SET ROLE tenant",
    );
    stage.sample("pick", || assert_eq!(client.text(slow), "500"));
    let settings = wait_for("a verdict", PATIENCE, || {
        let settled =
            "CASE WHEN verdict IN ('stock', 'recommended') THEN concat(verdict, settings) END";
        Some(stage.read(settled, "pick")).filter(|found| !found.is_empty())
    });
    assert!(!settings.contains("real row counts"), "{settings}");
}

#[test]
fn a_winner_that_new_rows_make_slow_is_withdrawn() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(ENTRIES);
    let mut client = stage.session();
    stage.sample("entry", || _ = client.run(FIRST_LATE_ENTRY));
    stage.expect("entry", "recommended");
    stage.read("cvmtune.accept(queryid)", "entry");
    assert!(client.shape(FIRST_LATE_ENTRY).contains("Sort"));

    // Stock now finds its row at once, and the winner must sort all of these.
    stage
        .cluster
        .psql("INSERT INTO entry SELECT -g, 2999 FROM generate_series(1, 400000) g");
    wait_for("the stock plan", PATIENCE, || {
        assert_eq!(client.text(FIRST_LATE_ENTRY), "-400000");
        (stage.read("verdict", "entry") == "stock").then_some(())
    });
    assert!(stage.expect("entry", "stock").contains("slower"));
    assert!(!client.shape(FIRST_LATE_ENTRY).contains("Sort"));
}

#[test]
fn a_standby_finds_and_runs_its_own_winners() {
    let Some(primary) = Stage::start() else {
        return;
    };
    let standby = Stage {
        cluster: Cluster::builder()
            .with_extension()
            .start_as_standby_of(&primary.cluster),
    };
    let (mut client, slow) = (standby.session(), pairs("visit", "7"));
    standby.sample("visit", || _ = client.run(&slow));
    standby.expect("visit", "recommended");
    standby.read("cvmtune.accept(queryid)", "visit");
    assert!(!loops(&mut client, &slow) && loops(&mut primary.session(), &slow));
}

#[test]
fn a_stored_winner_keeps_its_pin_and_is_searched_again_if_today_s_formulas_lose_its_plan() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let (mut client, slow) = (stage.guarded(), pairs("visit", "7"));
    stage.sample("visit", || _ = client.run(&slow));
    stage.expect("visit", "adopted");
    let export = as_an_earlier_release_stored_it(&stage);
    for (is_pinned, is_lost, expected) in [
        (true, false, "adopted|t"),
        (true, true, "recommended|t"),
        (false, true, "adopted|f"),
    ] {
        let mut stored = export.clone();
        stored["verdicts"][0]["pinned"] = is_pinned.into();
        if is_lost {
            stored["verdicts"][0]["winner"]["candidate"]["plan"]["shape"] = 1.into();
        }
        client.run(&format!(
            "SELECT cvmtune.reset(), cvmtune.import_verdicts('{stored}')"
        ));
        assert_eq!(after_migration(&stage, &mut client, &slow), expected);
        assert_eq!(loops(&mut client, &slow), is_pinned && is_lost);
        assert_eq!(
            stage.cluster.log().contains("this release's cost formulas"),
            is_lost
        );
    }
}
