//! No mode changes whether, or where, an index that can be approximate answers a query.

use cvmtune_model::Setting;
use cvmtune_segment::Writer;
use cvmtune_testkit::{Cluster, PATIENCE, skip, skip_even_in_ci, wait_for};

use super::session::{self, DEAR_HASHING, JOIN, Session};
use crate::support;

const REFUSAL: &str = "an index that can be approximate";
/// Page costs, in tuples, under which an index wins nearly always, and nearly never.
const CHEAP_PAGES: [f64; 2] = [1.0, 1.0];
const EXPENSIVE_RANDOM_PAGES: [f64; 2] = [1.0, 100_000.0];

const POINTS: &str = "
    CREATE TABLE near AS SELECT id, id % 100 tenant, point(id * 7919 % 1000, id * 31 % 997) v, repeat('x', 200) pad
    FROM generate_series(1, 20000) id;
    ANALYZE near";

/// Publishes synthetic page costs, and returns the settings that give stock the same ones.
fn publish(cluster: &Cluster, session: &mut Session, pages: [f64; 2]) -> String {
    let mut contents = support::contents(2.0);
    let settings = [Setting::SeqPageCost, Setting::RandomPageCost];
    contents.units = settings.into_iter().zip(pages).collect();
    let mut writer = Writer::lock(&cluster.segment()).unwrap();
    writer.publish(&contents).unwrap();
    let [sequential, random] = pages.map(|tuples| tuples * 0.01);
    let published = format!("SELECT FROM cvmtune.cost_units WHERE value = {random}");
    wait_for("the units", PATIENCE, || {
        (!session.lines(&published).is_empty()).then_some(())
    });
    format!("SET LOCAL seq_page_cost = {sequential}; SET LOCAL random_page_cost = {random}")
}

/// The units alone would move `query` onto the index `near_v`, or off it, and no mode lets them.
#[track_caller]
fn assert_stock_stays(cluster: &Cluster, query: &str, pages: [f64; 2], is_stock_indexed: bool) {
    let mut session = Session::always(cluster);
    let same_costs = publish(cluster, &mut session, pages);
    let stock = session.stock(|session| session.shape(query));
    let tempting = session
        .stock(|session| session.text(&format!("BEGIN; {same_costs}; EXPLAIN {query}; ROLLBACK")));
    assert_eq!(stock.contains("near_v"), is_stock_indexed, "{stock}");
    assert_ne!(tempting.contains("near_v"), is_stock_indexed, "{tempting}");

    assert_eq!(session.shape(query), stock);
    assert!(session.notes(query).contains(REFUSAL));
    let rows = session.stock(|session| session.lines(query));
    // The guard's candidates are planned in this way.
    for disabled in ["indexscan", "sort, seqscan"] {
        session.run(&format!("SET cvmtune.disable = '{disabled}'"));
        assert_eq!(session.shape(query), stock);
        assert_eq!(session.lines(query), rows);
    }
}

#[test]
fn pgvectors_search_neither_replaces_a_sort_nor_gives_way_to_one() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    if session
        .lines("SELECT FROM pg_available_extensions WHERE name = 'vector'")
        .is_empty()
    {
        let is_debians = session.text("SHOW server_version").starts_with("15");
        let skip = if is_debians { skip_even_in_ci } else { skip };
        return skip("the test with pgvector", "this PostgreSQL lacks it");
    }
    // The access method is renamed, because its name must not matter.
    session.run(
        "CREATE EXTENSION vector;
         CREATE TABLE near AS SELECT id, id % 100 tenant, repeat('x', 200) pad,
             ARRAY[id * 7919 % 10007, id * 31 % 9973, id]::vector(3) v FROM generate_series(1, 10000) id;
         CREATE INDEX near_v ON near USING hnsw (v vector_l2_ops) WITH (m = 4, ef_construction = 8);
         UPDATE pg_am SET amname = 'exact' WHERE amname = 'hnsw';
         ANALYZE near",
    );
    let nearest = |filter, limit| {
        format!(
            "SELECT id FROM near WHERE {filter} ORDER BY v <-> '[5000,5000,5000]' LIMIT {limit}"
        )
    };
    // pgvector's releases price the index differently, so take the least limit at which stock sorts.
    let of_a_tenant = (1..=100)
        .map(|limit| nearest("tenant = 7", limit))
        .find(|query| !(session.stock(|session| session.shape(query))).contains("near_v"))
        .unwrap();
    assert_stock_stays(&cluster, &of_a_tenant, CHEAP_PAGES, false);
    assert_stock_stays(
        &cluster,
        &nearest("true", 100),
        EXPENSIVE_RANDOM_PAGES,
        true,
    );
}

#[test]
fn an_order_by_distance_stays_wherever_it_is_in_the_plan() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session.run(POINTS).run(
        "CREATE INDEX near_v ON near USING gist (v);
         CREATE VIEW nearest AS SELECT id FROM near WHERE tenant = 7 ORDER BY v <-> '(500,500)' LIMIT 100",
    );
    for query in [
        "TABLE nearest",
        "WITH kept AS MATERIALIZED (TABLE nearest) TABLE kept",
        "SELECT (SELECT sum(id) FROM nearest)",
        "SELECT 0 UNION ALL SELECT id + 1 FROM nearest WHERE id > 9",
    ] {
        assert_stock_stays(&cluster, query, CHEAP_PAGES, false);
    }
    let few = "SELECT id FROM near ORDER BY v <-> '(500,500)' LIMIT 100";
    assert_stock_stays(&cluster, few, EXPENSIVE_RANDOM_PAGES, true);
}

#[test]
fn the_joins_around_such_a_scan_stay_too() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run(POINTS).run(DEAR_HASHING);
    let query = format!("{JOIN} WHERE a.g <> (SELECT id FROM near ORDER BY v <-> '(1,1)' LIMIT 1)");
    session.assert_new_plan_and_stock_rows(&query);
    session.run("CREATE INDEX near_v ON near USING gist (v)");
    assert_eq!(
        session.shape(&query),
        session.stock(|session| session.shape(&query))
    );
}

#[test]
fn a_condition_is_exact_in_postgresqls_own_access_methods_alone() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    let query = "SELECT count(pad) FROM near WHERE v <@ box '(0,0),(100,100)'";
    session.run(POINTS);
    session.run("CREATE INDEX near_v ON near USING gist (v)");
    publish(&cluster, &mut session, EXPENSIVE_RANDOM_PAGES);
    session.assert_new_plan_and_stock_rows(query);

    // Synthetic: GiST's code stands in for an extension's.
    session.run(
        "CREATE ACCESS METHOD custom TYPE INDEX HANDLER gisthandler;
         UPDATE pg_class SET relam = (SELECT oid FROM pg_am WHERE amname = 'custom') WHERE relname = 'near_v'",
    );
    assert_stock_stays(&cluster, query, EXPENSIVE_RANDOM_PAGES, true);
}

#[test]
fn an_adopted_plan_does_not_take_the_place_of_such_a_scan() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session.run(POINTS).run("CREATE INDEX ON near (tenant)");
    publish(&cluster, &mut session, EXPENSIVE_RANDOM_PAGES);
    let query = |limit| {
        format!("SELECT id FROM near WHERE tenant < 10 ORDER BY v <-> '(500,500)' LIMIT {limit}")
    };
    session.run("CREATE INDEX near_v ON near USING gist (v)");
    let winner = session.assert_new_plan_and_stock_rows(&query(1500));
    let import = session.import_of(&cluster, &query(1500), [1_000_000, 100_000]);
    session.run(&import.unwrap());
    let stock = session.stock(|session| session.shape(&query(5)));
    assert!(stock.contains("near_v"), "{stock}");

    session.run("SET cvmtune.mode = guarded");
    assert_eq!(session.shape(&query(1500)), winner);
    assert_eq!(session.shape(&query(5)), stock);
}
