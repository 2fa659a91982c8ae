//! Plans that no switch gives, and the order in which statements get their turn. All data is synthetic.

use cvmtune_testkit::{PATIENCE, wait_for};

use super::stage::{SLOW, Stage, pairs};

#[test]
fn a_correlated_aggregate_is_cached_even_if_stock_never_finishes() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let mut client = stage.guarded();
    let slow =
        "SELECT count(*) FROM visit v WHERE id > (SELECT avg(id) FROM visit w WHERE w.b = v.b % 2)";
    client.run("SET statement_timeout = '2s'");
    stage.sample("avg", || _ = client.error(slow));
    stage.expect("avg", "adopted");
    assert_eq!(
        stage.read("settings", "avg"),
        "jit = off, cached subqueries"
    );
    assert_eq!(client.run("RESET statement_timeout").text(slow), "19999");
}

#[test]
fn the_collapse_limits_are_raised_unless_they_ask_for_the_written_order() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE UNIQUE INDEX ON visit (id); CREATE TABLE chosen AS SELECT 7 AS id; ANALYZE chosen",
    );
    let joins = String::from_iter(
        (1..=8).map(|n| format!(" JOIN visit v{n} ON v{n}.id = v{}.id + 1", n - 1)),
    );
    let slow = format!("SELECT v8.id FROM visit v0 {joins} JOIN chosen ON chosen.id = v0.id");
    for (limit, is_raised) in [(8, true), (1, false)] {
        let mut client = stage.guarded();
        stage.judge(
            client.run(&format!("SET join_collapse_limit = {limit}")),
            &slow,
        );
        assert_eq!(
            stage
                .read("settings", "")
                .contains("join_collapse_limit = 16"),
            is_raised
        );
        assert_eq!(
            client.text(&format!("{slow}; SHOW join_collapse_limit")),
            format!("15\n{limit}")
        );
    }
}

#[test]
fn real_row_counts_reach_self_joins_ctes_subqueries_and_partitions() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE TABLE parted (LIKE visit INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF parted FOR VALUES FROM (0) TO (20000); CREATE TABLE late PARTITION OF parted DEFAULT;
         INSERT INTO parted TABLE visit;
         CREATE TABLE pick AS SELECT CASE g WHEN 1 THEN 7 ELSE -(g % 10) END AS id FROM generate_series(1, 4000) g;
         CREATE INDEX ON pick (id); ANALYZE parted, pick",
    );
    let mut client = stage.guarded();
    let sevens = "FROM visit WHERE (a, b, c) = (7, 7, 7)";
    for source in [
        "visit",
        "parted",
        "cte",
        &format!("(SELECT id, min(a) a, min(b) b, min(c) c {sevens} GROUP BY id)"),
    ] {
        // Whatever its methods, the planner first joins the two inputs from which it expects one row.
        let slow = format!(
            "WITH cte AS MATERIALIZED (SELECT * {sevens})
             SELECT count(*) FROM {source} v JOIN visit w ON w.id % 80 = v.id % 80 JOIN pick p ON p.id = v.id + 0
             WHERE (v.a, v.b, v.c, w.a, w.b, w.c) = (7, 7, 7, 7, 7, 7)"
        );
        let (verdict, settings) = (stage.judge(&mut client, &slow), stage.read("settings", ""));
        assert!(
            settings.contains("real row counts"),
            "{source}: {verdict}: {settings}"
        );
        assert_eq!(client.text(&slow), "500");
    }
}

#[test]
fn a_far_faster_plan_comes_before_a_heavier_statement_s_deep_search() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.max_trials", "0");
    let mut client = stage.guarded();
    let heavy = format!(
        "SELECT count(*) FROM visit v JOIN visit w USING (id) WHERE {SLOW} OR md5(repeat(v.a::text, 2000)) < w.a::text"
    );
    stage.run_until("md5", "waiting", || _ = client.run(&heavy));
    stage.run_until("w.c", "waiting", || _ = client.run(&pairs("visit", "7")));
    let first = "SELECT query ~ 'md5' FROM cvmtune.statements WHERE queue_place = 1 AND queue_ms > before_ms";
    wait_for("the first place", PATIENCE, || {
        client.run(&heavy);
        (stage.cluster.psql(first) == "t").then_some(())
    });
    stage.set("cvmtune.max_trials", "1");
    stage.settled("md5");
    stage.expect("w.c", "adopted");
    let order = "SELECT string_agg((query ~ 'md5')::text, ' ' ORDER BY decided_at), count(queue_place) FROM cvmtune.statements";
    assert_eq!(stage.cluster.psql(order), "false true|0");
}

#[test]
fn the_listed_share_of_the_time_counts_a_nested_statement_once() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.max_trials", "0");
    stage.cluster.psql(&format!(
        "CREATE FUNCTION inside() RETURNS int8 LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT count(*) FROM visit WHERE {SLOW}); END $$"
    ));
    let mut client = stage.session();
    client.run(&"SELECT inside() FROM visit LIMIT 1;".repeat(30));
    let share = |client: &mut crate::planner::session::Session| {
        client.counter("listed_cpu_us") / client.counter("session_cpu_us")
    };
    let alone = share(&mut client);
    assert!((0.7..1.1).contains(&alone), "{alone}");
    client.run("DO 'BEGIN FOR n IN 1..30 * 40000 LOOP PERFORM md5(n::text); END LOOP; END'; SELECT inside() FROM visit LIMIT 1");
    assert!(share(&mut client) < 0.8 * alone);
}
