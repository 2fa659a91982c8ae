//! `guarded` adopts a plan only if a client sees the same under it, on other values too.

use cvmtune_testkit::{PATIENCE, wait_for};

use super::stage::{Stage, loops};

/// Only `id` is unique by its statistics. `due` has ties, though none in the rows that are sampled.
const TASKS: &str = "
    CREATE TABLE task (id int, a int, b int, c int, due int, code int NOT NULL UNIQUE, optional int UNIQUE, body text, price real);
    ALTER TABLE task ALTER code SET STATISTICS 0, ALTER optional SET STATISTICS 0;
    INSERT INTO task SELECT id, a, b, c, CASE a WHEN 7 THEN id ELSE 0 END, id, id, id % 97, 20 + id % 89 / 100.0 FROM visit;
    CREATE INDEX ON task (a, b, c); ANALYZE task;
    CREATE TABLE owner (id int PRIMARY KEY, name text); INSERT INTO owner VALUES (7, 'x'), (8, 'x'); ANALYZE owner;
    CREATE VIEW pair AS SELECT t.* FROM task t JOIN visit w ON w.id + 0 = t.id + 40
        WHERE (t.a, t.b, t.c, w.a, w.b, w.c) = (7, 7, 7, 7, 7, 7);
    CREATE FUNCTION page() RETURNS SETOF int STABLE LANGUAGE sql AS 'SELECT id FROM pair ORDER BY due LIMIT 5'";

/// Each case has a statement, and words from the reason for only recommending its winner.
fn assert_verdicts(cases: &[(&str, Option<&str>)]) {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(TASKS);
    let mut client = stage.guarded();
    let mut wrong = Vec::new();
    for (sql, objection) in cases {
        client.run("SELECT cvmtune.reset()");
        stage.sample("SELECT", || _ = client.run(sql));
        let found = stage.settled("SELECT");
        let is_right = match objection {
            None => found.starts_with("adopted"),
            Some(words) => found.starts_with("recommended") && found.contains(words),
        };
        wrong.extend((!is_right).then(|| format!("{sql}: {found}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_choice_among_rows_that_may_tie_is_only_recommended() {
    let [limit, window, aggregate] = ["LIMIT", "a window's", "aggregate"].map(Some);
    assert_verdicts(&[
        ("SELECT id FROM pair ORDER BY due LIMIT 5", limit),
        ("SELECT id FROM pair ORDER BY due OFFSET 990", limit),
        ("SELECT id FROM pair ORDER BY optional LIMIT 5", limit),
        (
            "SELECT sum(id) FROM (SELECT id FROM pair ORDER BY due LIMIT 5) page",
            limit,
        ),
        ("SELECT * FROM page()", limit),
        (
            "DO $$ DECLARE first int; BEGIN SELECT id INTO first FROM pair ORDER BY due; END $$",
            limit,
        ),
        (
            "SELECT due, count(*) FROM pair GROUP BY due ORDER BY sum(id) LIMIT 5",
            limit,
        ),
        (
            "SELECT DISTINCT ON (body) id FROM pair ORDER BY body, due",
            Some("DISTINCT ON"),
        ),
        (
            "SELECT id, row_number() OVER (ORDER BY due) FROM pair",
            window,
        ),
        (
            "SELECT sum(id) OVER (ORDER BY due ROWS 1 PRECEDING) FROM pair",
            window,
        ),
        ("SELECT array_agg(id ORDER BY due) FROM pair", aggregate),
        ("SELECT ARRAY(SELECT id FROM pair ORDER BY due)", aggregate),
    ]);
}

#[test]
fn a_key_a_grouping_or_the_statistics_rule_ties_out() {
    let cases = [
        "SELECT * FROM pair ORDER BY id LIMIT 5",
        "SELECT * FROM pair ORDER BY due, code LIMIT 5 OFFSET 5",
        "SELECT * FROM pair WHERE optional IS NOT NULL ORDER BY optional + 0, optional LIMIT 5",
        "SELECT due, a FROM pair ORDER BY due LIMIT 5",
        "SELECT p.body, o.name FROM pair p LEFT JOIN owner o ON o.id = p.due ORDER BY p.code + 0, p.code LIMIT 5",
        "SELECT body, count(*) FROM pair GROUP BY body ORDER BY count(*), body LIMIT 5",
        "WITH sums AS MATERIALIZED (SELECT body, sum(id) FROM pair GROUP BY body) SELECT * FROM sums ORDER BY body LIMIT 5",
        "SELECT count(*) FROM (SELECT id FROM pair LIMIT 5000) page",
        "SELECT DISTINCT ON (body) id FROM pair ORDER BY body, due, code",
        "SELECT id, rank() OVER (ORDER BY due), sum(id) OVER (ORDER BY due), lag(id) OVER (ORDER BY code) FROM pair",
        "SELECT array_agg(DISTINCT body), string_agg(body, ',' ORDER BY code) FROM pair",
        "SELECT json_agg(page) FROM (SELECT id, body FROM pair ORDER BY code LIMIT 5) page",
    ];
    assert_verdicts(&cases.map(|sql| (sql, None)));
}

#[test]
fn an_expression_that_can_fail_is_adopted_only_where_it_meets_no_new_rows() {
    assert_verdicts(&[
        ("SELECT sum(body::int / due) FROM pair", None),
        ("SELECT count(*) FROM pair WHERE body::int > 5", None),
        (
            "SELECT body::int FROM pair ORDER BY due, code LIMIT 5",
            None,
        ),
    ]);
}

#[test]
fn a_cast_that_the_stock_plan_s_join_guards_never_fails_for_a_client() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE TABLE field AS SELECT g AS id, g AS tenant, 'qty' AS name FROM generate_series(1, 2000) g;
         CREATE TABLE val AS SELECT g AS id, 1 + g % 2000 AS field, g / 5000 AS day, (g % 97)::text AS v FROM generate_series(0, 199999) g;
         ALTER TABLE field ADD PRIMARY KEY (id); CREATE INDEX ON val (field); CREATE INDEX ON val (day); ANALYZE field, val",
    );
    let sql = "SELECT count(*) FROM field f JOIN val x ON x.field = f.id
               WHERE f.tenant % 2 = 0 AND f.name || '' = 'qty' AND x.day + 0 = 3 AND x.day BETWEEN 3 AND 6 AND x.v::int > 50";
    let mut client = stage.guarded();
    assert!(loops(&mut client, sql));
    stage.sample("val", || _ = client.run(sql));
    assert!(stage.expect("val", "recommended").contains("can fail"));
    let count = client.text(sql);
    client.run("UPDATE val SET v = 'another tenant''s' WHERE id = 16000");
    assert_eq!(client.text(sql), count);
}

#[test]
fn a_check_compares_the_rows_again() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(TASKS);
    // With a row in `gate`, each run moves half of the prices a little up and the others down.
    stage.cluster.psql(
        "CREATE TABLE gate ();
         CREATE FUNCTION noise() RETURNS float8 STABLE LANGUAGE internal AS 'drandom';
         CREATE FUNCTION drift() RETURNS float8 STABLE LANGUAGE plpgsql
             AS 'BEGIN RETURN CASE WHEN EXISTS (TABLE gate) THEN noise() / 1e6 ELSE 0 END; END'",
    );
    let (mut client, sql) = (
        stage.guarded(),
        "SELECT price + (SELECT drift()) * (id % 80 - 27) / 20 FROM pair",
    );
    stage.sample("drift", || _ = client.run(sql));
    stage.expect("drift", "adopted");
    client.run("INSERT INTO gate DEFAULT VALUES");
    // New parameters have every sample checked.
    crate::support::publish(&stage.cluster.segment(), 2.0);
    wait_for("a withdrawal", PATIENCE, || {
        stage
            .read("verdict, reason", "drift")
            .starts_with("stock|the faster candidate gave other rows")
            .then_some(())
    });
}

#[test]
fn a_winner_runs_only_for_the_expressions_that_were_judged() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(TASKS);
    let sql = |is_off: bool| {
        format!("SELECT sum(id), max(CASE WHEN {is_off} THEN 0 ELSE body::int END) FROM pair")
    };
    let mut client = stage.guarded();
    stage.sample("pair", || _ = client.run(&sql(true)));
    stage.expect("pair", "adopted");
    stage.set("cvmtune.max_trials", "0");
    client.run("ALTER TABLE task ADD COLUMN more int; ALTER TABLE visit ADD COLUMN more int");
    assert!(!loops(&mut client, &sql(true)) && loops(&mut client, &sql(false)));
    let view =
        client
            .text("SELECT pg_get_viewdef('pair')")
            .replacen("t.id,", "t.body::int AS id,", 1);
    assert!(loops(
        client.run(&format!("CREATE OR REPLACE VIEW pair AS {view}")),
        &sql(true)
    ));
}
