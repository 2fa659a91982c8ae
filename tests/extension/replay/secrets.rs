//! Only `cvmtune.samples()` gives a sample's values, and an audit sees each replay.

use cvmtune_testkit::skip_even_in_ci;

use super::stage::{SLOW, Stage, pairs};

#[test]
fn no_view_shows_a_value_to_another_login_or_to_a_monitor() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE ROLE web; CREATE ROLE alice LOGIN IN ROLE web; CREATE ROLE bob LOGIN IN ROLE web;
         CREATE ROLE metrics LOGIN IN ROLE pg_monitor; GRANT ALL ON visit TO web",
    );
    let mut alice = stage.log_in("alice");
    alice.run("SET ROLE web; SET app.token = 'S3cret-setting'");
    let bound = format!(
        "WITH \"Scan on 'b\" AS MATERIALIZED ({} AND md5(v.id::text) <> upper($1) AND w.id <> $2 AND w.id::text <> 'S3cret-literal')
         TABLE \"Scan on 'b\"",
        pairs("visit", "7")
    );
    stage.sample("count", || {
        _ = alice.0.query(&bound, &[&"s3cret-bound", &424_242]).unwrap()
    });
    let write = format!(
        "WITH w AS (UPDATE visit SET a = a /* S3cret-comment */ WHERE {SLOW} AND id::text <> $$S3cret$$ RETURNING id) TABLE w"
    );
    stage.sample("UPDATE", || _ = alice.run(&write));
    stage.expect("count", "recommended");

    let all =
        "SELECT s::text FROM cvmtune.statements s UNION ALL SELECT b::text FROM cvmtune.bands b";
    for shown in [
        stage.log_in("bob").run("SET ROLE web").text(all),
        stage.log_in("metrics").text(all),
    ] {
        for expected in [
            "upper($1)",
            "id <> $2",
            "Nested Loop",
            "(a = ?)",
            "id::text <> $2",
        ] {
            assert!(shown.contains(expected), "{expected}: {shown}");
        }
        assert!(
            !shown.to_lowercase().contains("s3cret") && !shown.contains("424242"),
            "{shown}"
        );
    }
    let samples = stage.cluster.psql("SELECT value FROM cvmtune.samples()");
    assert!(
        ["s3cret-bound", "S3cret-literal", "S3cret-setting"]
            .iter()
            .all(|it| samples.contains(it))
    );
    assert!(!stage.cluster.log().to_lowercase().contains("s3cret"));
}

#[test]
fn a_parallel_worker_s_error_stays_out_of_the_log() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let mut client = stage.session();
    client.run(
        "CREATE FUNCTION picky(text, int) RETURNS bool STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
             RETURN CASE current_setting('cvmtune.mode') WHEN 'off' THEN $1::int > 0 ELSE true END; END $$;
         ALTER TABLE visit SET (parallel_workers = 2); SET parallel_setup_cost = 0; SET parallel_leader_participation = off",
    );
    let sql = "SELECT count(*) FROM visit WHERE picky('hunter2', id)";
    assert!(client.shape(sql).contains("Gather"));
    stage.sample("picky", || _ = client.run(sql));
    assert!(stage.expect("picky", "skipped").contains("22P02"));
    assert!(!stage.cluster.log().contains("hunter2"));
}

#[test]
fn a_replay_is_in_the_audit_log() {
    let Some(mut stage) = Stage::start() else {
        return;
    };
    if stage
        .cluster
        .psql("SELECT count(*) FROM pg_available_extensions WHERE name = 'pgaudit'")
        == "0"
    {
        return skip_even_in_ci(
            "a_replay_is_in_the_audit_log",
            "this PostgreSQL lacks pgaudit",
        );
    }
    stage
        .cluster
        .set("shared_preload_libraries", "pgaudit, cvmtune");
    stage.cluster.restart();
    stage.cluster.psql(
        "CREATE ROLE app LOGIN; GRANT SELECT ON visit TO app; ALTER ROLE app SET pgaudit.log = read;
         ALTER ROLE app SET pgaudit.log_relation = on; ALTER ROLE app SET pgaudit.log_level = warning",
    );
    let mut client = stage.log_in("app");
    stage.sample("visit", || _ = client.run(&pairs("visit", "7")));
    stage.expect("visit", "recommended");
    let queryid = stage.read("queryid", "visit");
    let record = format!("READ,SELECT,TABLE,public.visit,<cvmtune replay of query {queryid}>");
    assert!(
        stage.cluster.log().contains(&record),
        "{}",
        stage.cluster.log()
    );
}
