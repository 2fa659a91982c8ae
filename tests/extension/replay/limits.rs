//! A replay's memory and time are bounded, and it never compiles.

use cvmtune_testkit::skip_even_in_ci;

use super::stage::{SLOW, Stage};

#[test]
fn a_replay_that_outgrows_its_memory_is_stopped_and_the_server_goes_on() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.replay_memory_limit", "64MB");
    let mut client = stage.session();
    client.run(
        "CREATE FUNCTION if_replayed(int) RETURNS int STABLE PARALLEL SAFE
             RETURN CASE current_setting('cvmtune.mode') WHEN 'off' THEN $1 ELSE 1 END;
         CREATE TABLE twin WITH (parallel_workers = 2) AS TABLE visit; ANALYZE twin;
         SET parallel_setup_cost = 0; SET parallel_leader_participation = off",
    );
    let at_once = "WHERE length(repeat('x', if_replayed(500000000) + id % 2)) > 0 AND id < 2";
    let cases = [
        ("by_rows", "SELECT cardinality(array_agg(repeat(md5(id::text), if_replayed(70)))) AS by_rows FROM visit".into()),
        ("at_once", format!("SELECT count(*) AS at_once FROM visit {at_once} OR {SLOW}")),
        ("in_a_worker", format!("SELECT count(*) AS in_a_worker FROM twin {at_once} OR {SLOW}")),
    ];
    assert!(client.shape(&cases[2].1).contains("Gather"));
    for (word, sql) in &cases {
        stage.sample(word, || _ = client.run(sql));
        let reason = stage.expect(word, "skipped");
        assert!(
            reason.contains("cvmtune.replay_memory_limit"),
            "{word}: {reason}"
        );
    }
}

#[test]
fn a_parallel_hash_table_counts_towards_the_limit() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.replay_memory_limit", "64MB");
    let mut client = stage.session();
    client.run(
        "CREATE UNLOGGED TABLE wide WITH (parallel_workers = 2) AS SELECT id, repeat('x', 1500) AS pad FROM generate_series(1, 80000) id;
         ANALYZE wide; SET parallel_setup_cost = 0; SET work_mem = '256MB'",
    );
    let sql = "SELECT count(*) FROM wide one JOIN wide other ON one.id = other.id AND one.pad <= other.pad";
    assert!(client.shape(sql).contains("Parallel Hash Join"));
    stage.sample("wide", || _ = client.run(sql));
    assert!(stage.expect("wide", "skipped").contains("memory"));
}

#[test]
fn a_run_that_its_client_cancelled_is_replayed_for_no_longer() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.trial_max_time", "1h");
    let mut client = stage.session();
    let pid = client.text("SELECT pg_backend_pid()");
    let cancel = format!(
        "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid} AND state = 'active' AND clock_timestamp() - query_start > '150 ms')
         LOOP PERFORM pg_stat_clear_snapshot(), pg_sleep(0.01); END LOOP; PERFORM pg_cancel_backend({pid}); END $$"
    );
    let endless = "SELECT count(*) FROM visit u JOIN visit v USING (a) JOIN visit w USING (a) JOIN visit x USING (a)";
    let mut longest_ms = 0f64;
    stage.sample("JOIN", || {
        std::thread::scope(|scope| {
            scope.spawn(|| stage.cluster.psql(&cancel));
            let started = std::time::Instant::now();
            assert_eq!(client.error(endless).code().code(), "57014");
            longest_ms = longest_ms.max(started.elapsed().as_secs_f64() * 1e3);
        })
    });
    stage.expect("JOIN", "stock");
    let stock_ms: f64 = stage.read("stock_ms", "JOIN").parse().unwrap();
    assert!(stock_ms <= longest_ms, "{stock_ms} ms of {longest_ms}");
}

#[test]
fn a_replay_never_compiles_and_still_finds_that_jit_is_the_waste() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let mut client = stage.guarded();
    if client.text("SELECT pg_jit_available()") != "t" {
        return skip_even_in_ci("a_replay_never_compiles", "this PostgreSQL has no JIT");
    }
    // Each process that compiles leaves files that are named after it.
    client.run(
        "CREATE FUNCTION nested() RETURNS int8 STABLE SET jit = on SET jit_above_cost = 0 LANGUAGE plpgsql
             AS 'BEGIN RETURN CASE WHEN is_replay() THEN (SELECT count(*) FROM visit WHERE (a, b, c) = (1, 1, 1)) END; END';
         SET jit_dump_bitcode = on; SET jit_above_cost = 0; SET jit_optimize_above_cost = 0; SET jit_inline_above_cost = 0",
    );
    let sums = Vec::from_iter((0..20).map(|at| format!("sum(id + {at})"))).join(", ");
    let sql = format!(
        "SELECT {sums}, nested() IS NULL OR count(*) > 0 AS compiled FROM visit WHERE (a, b, c) = (7, 7, 7)"
    );
    stage.sample("compiled", || _ = client.run(&sql));
    stage.expect("compiled", "adopted");
    assert!(stage.read("settings", "compiled").ends_with("jit = off"));
    let compilers = stage.cluster.psql(
        "SELECT DISTINCT split_part(name, '.', 1) FROM pg_ls_dir('.') AS name WHERE name ~ '[.]bc$'",
    );
    assert_eq!(compilers, client.text("SELECT pg_backend_pid()"));
}
