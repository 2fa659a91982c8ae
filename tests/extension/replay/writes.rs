//! The reading part of writes, cursors and commands is searched, and a replay leaves no trace.

use cvmtune_testkit::{PATIENCE, wait_for};

use super::plans::ENTRIES;
use super::stage::{Stage, eager, loops};
use crate::planner::session::Session;
use crate::support::preloaded;

/// Stock joins these in a nested loop, a million pairs in all.
const PAIRED: &str = "FROM visit v JOIN visit w ON w.id = v.id + 40 WHERE (v.a, v.b, v.c, w.a, w.b, w.c) = (7, 7, 7, 7, 7, 7)";

#[test]
fn a_write_s_winner_waits_for_the_dba_and_no_replay_writes_locks_or_fires() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE TABLE log (n serial, m int GENERATED ALWAYS AS IDENTITY, id int UNIQUE, at timestamptz DEFAULT clock_timestamp())
             PARTITION BY HASH (id);
         CREATE TABLE log_all PARTITION OF log FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         CREATE FUNCTION fired() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF is_replay() THEN RAISE LOG 'a replay has fired'; END IF; RETURN NULL; END $$;
         CREATE TRIGGER fired BEFORE INSERT ON log EXECUTE FUNCTION fired();
         CREATE TRIGGER fired BEFORE UPDATE OR DELETE ON visit EXECUTE FUNCTION fired();
         CREATE ROLE app; GRANT ALL ON visit, log_n_seq TO app; GRANT INSERT ON log TO app",
    );
    let mut client = stage.guarded();
    client.run("SET ROLE app");
    let traces = "SELECT (SELECT sum(xmax::text::int8) FROM visit), last_value, pg_snapshot_xmax(pg_current_snapshot()) FROM log_n_seq";
    let insert = format!("INSERT INTO log (id) SELECT v.id {PAIRED}");
    for sql in [
        &format!(
            "UPDATE visit SET b = b + (random() / 9)::int WHERE id IN (SELECT v.id {PAIRED}) RETURNING id"
        ),
        &format!("DELETE FROM visit WHERE id IN (SELECT -v.id {PAIRED})"),
        &format!("SELECT v.id {PAIRED} FOR UPDATE"),
        &insert,
    ] {
        stage.set("cvmtune.max_trials", "0");
        stage.cluster.psql("SELECT cvmtune.reset()");
        stage.run_until("visit", "waiting", || {
            _ = client.run(&format!("BEGIN; {sql}; ROLLBACK"))
        });
        assert_eq!(
            stage.cluster.psql("SELECT count(*) FROM cvmtune.samples()"),
            "0"
        );
        let before = stage.cluster.psql(traces);
        stage.set("cvmtune.max_trials", "1");
        let reason = stage.expect("visit", "recommended");
        assert!(
            reason.contains("lock or write rows in another order"),
            "{sql}: {reason}"
        );
        assert_eq!(stage.cluster.psql(traces), before, "{sql}");
    }
    assert!(!stage.cluster.log().contains("a replay has fired"));

    assert!(loops(&mut client, &insert));
    stage.read("cvmtune.accept(queryid)", "visit");
    assert!(!loops(client.run(&insert), &insert));
    assert_eq!(stage.cluster.psql("SELECT count(*) FROM log"), "999");
    // A constraint says nothing about a plan.
    assert_eq!(client.error(&insert).code().code(), "23505");
    assert!(
        !stage.history().contains("withdrawn"),
        "{}",
        stage.history()
    );
}

#[test]
fn a_locking_read_in_a_fixed_order_is_adopted() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(ENTRIES);
    let mut client = stage.guarded();
    let claim =
        "SELECT id FROM entry WHERE batch >= 2970 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
    let verdict = stage.judge(&mut client, claim);
    assert!(verdict.starts_with("adopted"), "{verdict}");
    assert_eq!(client.run("BEGIN").text(claim), "148500");
    assert_eq!(stage.guarded().text(claim), "148501");
}

#[test]
fn a_write_s_replay_gives_way_to_create_index() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.trial_max_time", "1h");
    stage.cluster.psql(
        "CREATE FUNCTION stuck(int) RETURNS bool STABLE LANGUAGE plpgsql AS $$ BEGIN WHILE is_replay() LOOP END LOOP; RETURN false; END $$",
    );
    let mut client = stage.session();
    stage.sample("stuck", || {
        _ = client.run("DELETE FROM visit WHERE stuck(id)")
    });
    let holds = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
                 WHERE relation = 'visit'::regclass AND clock_timestamp() - xact_start > '0.5 s' AND backend_type = 'cvmtune replay'";
    wait_for("a replay", PATIENCE, || {
        (stage.cluster.psql(holds) != "0").then_some(())
    });
    Session(stage.cluster.connect())
        .run("SET statement_timeout = '30s'; CREATE INDEX ON visit (id)");
}

#[test]
fn the_queries_of_commands_get_winners_and_no_entries_in_pg_stat_statements() {
    let builder =
        eager(preloaded()).setting("shared_preload_libraries", "pg_stat_statements, cvmtune");
    let Some(stage) = Stage::start_with(builder) else {
        return;
    };
    let select = format!("SELECT count(*) {PAIRED}");
    stage.cluster.psql(&format!(
        "CREATE EXTENSION pg_stat_statements; CREATE MATERIALIZED VIEW total AS {select}"
    ));
    let mut client = stage.guarded();
    let commands = [
        (
            "REFRESH MATERIALIZED VIEW",
            "REFRESH MATERIALIZED VIEW total; TABLE total".to_owned(),
        ),
        (
            "CREATE TABLE AS",
            format!("CREATE TABLE made AS {select}; TABLE made; DROP TABLE made"),
        ),
        (
            "DECLARE CURSOR",
            format!("BEGIN; DECLARE c CURSOR FOR {select}; FETCH 5 FROM c; COMMIT"),
        ),
    ];
    let entries = "SELECT count(*) FROM pg_stat_statements WHERE query ~* '^ *(refresh|create table|declare|fetch|commit)'";
    for (_, sql) in &commands {
        client.stock(|client| _ = client.run(sql));
    }
    let stock_entries = stage.cluster.psql(entries);
    for (label, sql) in &commands {
        let verdict = stage.judge(&mut client, sql);
        assert!(verdict.starts_with("adopted"), "{sql}: {verdict}");
        assert_eq!(client.text(sql), "999");
        assert_eq!(stage.read("saved_ms > 0", label), "t");
    }
    assert_eq!(stage.cluster.psql(entries), stock_entries);
    assert!(
        !loops(&mut client, &format!("DECLARE c CURSOR FOR {select}"))
            && loops(&mut client, &select)
    );
}

#[test]
fn a_cursor_keeps_where_current_of_and_its_scrolling() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(ENTRIES);
    let mut client = stage.guarded();
    let late = "SELECT id FROM entry WHERE batch >= 2970 ORDER BY id LIMIT 3";
    for (cursor, then, verdict) in [
        (
            format!("NO SCROLL CURSOR FOR {late}"),
            "DELETE FROM entry WHERE CURRENT OF c",
            "stock",
        ),
        (
            format!("CURSOR FOR {late} FOR UPDATE"),
            "DELETE FROM entry WHERE CURRENT OF c",
            "adopted",
        ),
        (
            format!("SCROLL CURSOR FOR SELECT v.id {PAIRED}"),
            "FETCH PRIOR FROM c",
            "adopted",
        ),
    ] {
        let found = stage.judge(
            &mut client,
            &format!("BEGIN; DECLARE c {cursor}; FETCH 5000 FROM c; COMMIT"),
        );
        assert!(found.starts_with(verdict), "{cursor}: {found}");
        client.run(&format!(
            "BEGIN; DECLARE c {cursor}; FETCH 2 FROM c; {then}; ROLLBACK"
        ));
    }
}

#[test]
fn a_cursor_that_is_mostly_closed_early_keeps_its_stock_plan() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.max_trials", "0");
    let mut client = stage.guarded();
    let fetch = |rows: &str| {
        format!(
            "BEGIN; DECLARE c CURSOR FOR SELECT md5(repeat(v.id::text, 1000)) {PAIRED}; FETCH {rows} FROM c; COMMIT;"
        )
    };
    stage.run_until("md5", "waiting", || _ = client.run(&fetch("ALL")));
    client.run(&fetch("3").repeat(200));
    stage.set("cvmtune.max_trials", "1");
    assert!(stage.expect("md5", "stock").contains("slower for some"));
}
