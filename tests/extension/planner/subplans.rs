//! A cache over a correlated subquery changes no row, on seeded random queries over synthetic tables.

use fastrand::Rng;

use super::random::{pick, seeds};
use super::session::{self, PARALLEL};

/// `n` has equal values that print differently, and `j` has a type without equality.
const TABLES: &str = "
    CREATE TABLE small AS SELECT i AS id, nullif(i % 5, 3) AS k, round(i % 3, i % 4) AS n, repeat(chr(97 + i % 4), i % 3 * 1500) AS t,
        (ARRAY['0', '-0', 'NaN'])[1 + i % 3]::float8 AS f, ARRAY[i % 2] AS a, to_json(i % 2) AS j FROM generate_series(1, 24) i;
    CREATE TABLE plain AS SELECT id + 24 * more AS id, k, n, left(t, 9) AS t, f, a, j FROM small, generate_series(0, 3) more;
    CREATE INDEX ON plain (k);
    CREATE TABLE parted (LIKE plain) PARTITION BY LIST (k);
    CREATE TABLE parted_low PARTITION OF parted FOR VALUES IN (0, 1); CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
    INSERT INTO parted SELECT * FROM plain WHERE id <= 40; ANALYZE small, plain, parted";
const CACHED: &str = "SET cvmtune.penalty_scale = 0; SET cvmtune.disable = subplan_reruns";

/// A text that a subquery makes from the rows of the queries around it, `t0` to `t{depth - 1}`.
fn subquery(random: &mut Rng, depth: usize) -> String {
    let own = format!("t{depth}");
    let outer = |random: &mut Rng| format!("t{}", random.usize(..depth));
    let column = pick(random, &["k", "k", "n", "t", "f", "a"]);
    let (one, other) = (outer(random), outer(random));
    let mut condition = format!(
        "{own}.{column} {} {one}.{column}",
        pick(random, &["=", "=", "<", "IS NOT DISTINCT FROM"])
    );
    condition += &match random.usize(..6) {
        0 => format!(" AND {own}.id > (SELECT count(*) FROM small WHERE k = {other}.k)"),
        1 | 2 if depth < 3 => format!(
            " AND {own}.id < 20 AND length({}) % 3 <> 1",
            subquery(random, depth + 1)
        ),
        _ => String::new(),
    };
    let table = pick(random, &["small", "plain", "parted", "shared"]);
    let from = format!("FROM {table} {own} WHERE {condition}");
    let shown = format!(
        "concat({own}.id, {other}.{})",
        pick(random, &["k", "n", "f", "a", "j"])
    );
    match random.usize(..8) {
        0 => format!("EXISTS (SELECT {from})::text"),
        1 => format!("ARRAY(SELECT {shown} {from} ORDER BY 1)::text"),
        2 => format!("({other}.id = ANY (SELECT nullif({own}.id, 9) {from}))::text"),
        3 => format!("({other}.id <= ALL (SELECT {own}.id {from}))::text"),
        4 => {
            format!("(({other}.k, {other}.id) < (SELECT min({own}.k), max({own}.id) {from}))::text")
        }
        5 => format!("(SELECT {shown} {from} ORDER BY {own}.id DESC LIMIT 1)"),
        6 => format!(
            "(WITH own AS MATERIALIZED (SELECT {own}.id {from}) SELECT (SELECT sum(id) FROM own WHERE id > {other}.k))::text"
        ),
        _ => format!("(SELECT concat(max({shown}), sum({own}.id)) {from})"),
    }
}

fn query(random: &mut Rng) -> String {
    let [one, other] = [0; 2].map(|_| subquery(random, 1));
    let body = match random.usize(..5) {
        0 => format!("SELECT {one}, count(*) FROM small t0 GROUP BY 1"),
        1 => format!("SELECT t0.id, u.id FROM small t0 JOIN parted u ON u.id = length({one})"),
        2 => format!(
            "SELECT u.id, x.* FROM small u, LATERAL (SELECT {one} FROM small t0 WHERE t0.id BETWEEN u.id AND u.id + 1 OFFSET 0) x"
        ),
        _ => format!("SELECT t0.id, {one} FROM small t0 WHERE length({other}) <> 5"),
    };
    format!("WITH shared AS MATERIALIZED (TABLE small) {body}")
}

#[test]
fn generated_subqueries_give_stock_s_rows() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session.run(TABLES).run(CACHED);
    let (mut cached, mut parallel) = (0, 0);
    for seed in seeds(300) {
        let random = &mut Rng::with_seed(seed);
        session.run(&format!(
            "BEGIN; SET work_mem = '{}'",
            pick(random, &["64kB", "4MB"])
        ));
        if random.u8(..8) == 0 {
            session.run(PARALLEL);
        }
        let query = query(random);
        let plan = session.shape(&query);
        cached += usize::from(plan.contains("Cache Mode: binary"));
        parallel += usize::from(plan.contains("Cache Mode: binary") && plan.contains("Gather"));
        session.assert_stock_rows(&query);
        session.run("ROLLBACK");
    }
    assert!(cached > 200 && parallel > 10, "{cached}, {parallel}");
    cluster.assert_no_crash();
}

#[test]
fn a_cache_serves_its_entries_and_stays_out_where_it_could_change_a_row() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session
        .run(TABLES)
        .run(CACHED)
        .run("CREATE VIEW lucky AS SELECT * FROM plain WHERE random() < 2");
    let counted = |table: &str| format!("(SELECT count(*) FROM {table} WHERE k = s.k)");
    let plan = session.text(&format!(
        "EXPLAIN (ANALYZE, VERBOSE) SELECT {} FROM small s",
        counted("plain")
    ));
    assert!(plan.contains("Hits: 19  Misses: 5"), "{plan}");
    // Far more than the cache can hold.
    session.run("SET work_mem = '64kB'").assert_new_plan_and_stock_rows(
        "SELECT sum(length((SELECT repeat(x.pad, s.g) FROM b x WHERE x.id = s.g + 1))), count(*) FILTER (
             WHERE s.id <> ALL (SELECT id FROM b WHERE id > s.g % 2)) FROM a s WHERE id < 300",
    );
    for sql in [
        format!("SELECT {} FROM small s", counted("lucky")),
        format!("SELECT {} FROM small s FOR UPDATE", counted("plain")),
        format!("UPDATE small s SET id = {}", counted("plain")),
    ] {
        assert!(!session.shape(&sql).contains("Memoize"), "{sql}");
    }
}

#[test]
fn a_setting_that_changes_between_two_fetches_is_heeded() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run(TABLES).run(CACHED).run("SET app.tenant = 0");
    let sql = "SELECT (SELECT max(id) FROM plain WHERE k = current_setting('app.tenant')::int AND f <> s.id / 100 + 1) AS last FROM small s";
    assert!(session.shape(sql).contains("Memoize"));
    session.run(&format!(
        "CREATE FUNCTION each_tenant() RETURNS SETOF int LANGUAGE plpgsql AS $$ DECLARE r record; n int := 0; BEGIN
             FOR r IN {sql} LOOP n := n + 1; PERFORM set_config('app.tenant', (n % 3)::text, true); RETURN NEXT r.last; END LOOP;
         END $$"
    ));
    let lines = session.lines("SELECT each_tenant()");
    assert_ne!(lines.first(), lines.last());
    assert_eq!(lines, session.stock(|it| it.lines("SELECT each_tenant()")));
}
