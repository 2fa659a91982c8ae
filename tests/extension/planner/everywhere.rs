//! Where the penalties change a plan, and where they may not.

use super::session::{self, DEAR_HASHING, JOIN, PARALLEL};

#[test]
fn partitions_joined_pairwise() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run(
        "CREATE TABLE p (LIKE a) PARTITION BY HASH (v);
         CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO p SELECT * FROM a; ANALYZE p; SET enable_partitionwise_join = on",
    );
    let plan = session
        .run(DEAR_HASHING)
        .assert_new_plan_and_stock_rows("SELECT sum(x.g) FROM p x JOIN p y USING (v)");
    assert_eq!(plan.matches("Merge Join").count(), 2, "{plan}");
}

#[test]
fn geqo() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    let query = "SELECT sum(a.g) FROM a JOIN b USING (v) JOIN a c USING (v) JOIN b d USING (v) JOIN a e USING (v)";
    let explain = format!("EXPLAIN {query}");
    session.run("SET geqo_threshold = 2");
    assert_eq!(
        session.text(&explain),
        session.stock(|session| session.text(&explain))
    );
    let plan = session
        .run(DEAR_HASHING)
        .assert_new_plan_and_stock_rows(query);
    assert!(!plan.contains("Hash Join"), "{plan}");
    cluster.assert_no_crash();
}

#[test]
fn parallel_plans() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    let plan = session
        .run(PARALLEL)
        .run(DEAR_HASHING)
        .assert_new_plan_and_stock_rows(JOIN);
    assert!(
        plan.contains("Gather") && plan.contains("Merge Join"),
        "{plan}"
    );
}

#[test]
fn subqueries_and_statements_that_write() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session
        .run(DEAR_HASHING)
        .assert_new_plan_and_stock_rows(&format!(
            "WITH j AS MATERIALIZED ({JOIN}) SELECT (SELECT sum FROM j)"
        ));
    session.assert_new_plan_and_stock_rows(
        "UPDATE a SET g = b.g FROM b WHERE b.v = a.v RETURNING a.id, a.g",
    );
}

#[test]
fn prepared_statements_custom_and_generic() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session
        .run(DEAR_HASHING)
        .run(&format!("PREPARE q(int) AS {JOIN} WHERE a.g <> $1"));
    for kind in ["custom", "generic"] {
        session
            .run(&format!("SET plan_cache_mode = force_{kind}_plan"))
            .assert_new_plan_and_stock_rows("EXECUTE q(1)");
    }
}

#[test]
fn explain_names_what_goes_uncharged() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run(DEAR_HASHING);
    let is_old = session.number("SHOW server_version_num") < 170_000.0;
    let pseudoconstant = format!("{JOIN} WHERE now() > '2001-01-01'");
    for (query, reason) in [
        (JOIN, ""),
        (&format!("DECLARE c CURSOR FOR {JOIN}"), "a cursor"),
        ("SELECT * FROM a TABLESAMPLE SYSTEM (50)", "TABLESAMPLE"),
        ("SELECT * FROM a WHERE ctid = '(0,1)'", "TID scan"),
        ("SELECT * FROM a WHERE ctid < '(9,1)'", "TID scan"),
        (&pseudoconstant, if is_old { "pseudoconstant" } else { "" }),
    ] {
        let notes = session.notes(query);
        assert!(
            notes.contains(reason) && notes.is_empty() == reason.is_empty(),
            "{query}: {notes}"
        );
    }
    assert_eq!(session.shape(&pseudoconstant).contains("Hash Join"), is_old);
    assert!(
        session
            .shape(&format!("DECLARE c CURSOR FOR {JOIN}"))
            .contains("Hash Join")
    );
}

#[test]
fn no_penalty_overrides_a_method_that_is_switched_off() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run("SET cvmtune.eta_dm = 1; SET enable_mergejoin = off; SET enable_hashjoin = off; SET enable_material = off");
    let plan = session.shape("SELECT * FROM a JOIN b USING (v)");
    assert!(plan.contains("Nested Loop"), "{plan}");
    let plan = session
        .run("SET enable_indexscan = off; SET enable_bitmapscan = off")
        .shape("SELECT * FROM a LEFT JOIN b ON b.id = a.v");
    assert!(plan.contains("Seq Scan on b"), "{plan}");
}
