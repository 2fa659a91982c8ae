//! Each operator's penalty, worked out here without the model, and found in EXPLAIN's costs.

use serde_json::Value;

use super::session::{self, JOIN, PARALLEL, Session};

const BUDGET: f64 = 16.0 * 1024.0;
const ETA_DM: f64 = 1e-3;
const ETA_RMP: f64 = 0.1;
const ALPHA_RMP: f64 = 3.0;
/// Two workers, and 40% of the leader.
const DIVISOR: f64 = 2.4;

fn start(forbidden: &str) -> Option<(cvmtune_testkit::Cluster, Session)> {
    let (cluster, mut session) = session::start()?;
    session.run(&format!("SET cvmtune.cache_budget = '16kB'; SET cvmtune.eta_dm = {ETA_DM}; SET cvmtune.eta_rmp = {ETA_RMP}; SET cvmtune.alpha_rmp = {ALPHA_RMP}"));
    for method in forbidden.split_whitespace() {
        session.run(&format!("SET enable_{method} = off"));
    }
    Some((cluster, session))
}

fn sigma(x: f64) -> f64 {
    x.max(0.0) / (1.0 + x.max(0.0))
}

fn share(bytes: f64) -> f64 {
    sigma((bytes - 1.25 * BUDGET) / BUDGET)
}

fn moved(bytes: f64) -> f64 {
    bytes * ETA_DM * share(bytes)
}

/// One load that waits for memory, among this many bytes.
fn load(bytes: f64) -> f64 {
    ETA_RMP * (1.0 + ALPHA_RMP) * share(bytes)
}

fn pages(session: &mut Session, relation: &str) -> f64 {
    session.number(&format!(
        "SELECT relpages FROM pg_class WHERE relname = '{relation}'"
    ))
}

fn touched(pages: f64, fetches: f64) -> f64 {
    pages.min(2.0 * pages * fetches / (2.0 * pages + fetches))
}

/// An index's descent and a fetch from its table are two loads each.
fn accesses(count: f64, pages: f64) -> f64 {
    count * 2.0 * load(pages * 8192.0)
}

/// The pages that are visited for one value of `a.g`, and the visits that are not in order.
fn scattered_by_g(session: &mut Session, visits_for: impl Fn(f64) -> f64) -> (f64, f64) {
    let order = "SELECT correlation ^ 2 FROM pg_stats WHERE tablename = 'a' AND attname = 'g'";
    let order = session.number(order);
    let visits = visits_for(200.0);
    (visits, visits - order * (visits - 1.0))
}

fn field(node: &Value, name: &str) -> f64 {
    node[name].as_f64().unwrap()
}

fn bytes(node: &Value) -> f64 {
    field(node, "Plan Rows") * field(node, "Plan Width")
}

fn find(node: &Value, node_type: &str) -> Option<Value> {
    if node["Node Type"] == node_type {
        return Some(node.clone());
    }
    node["Plans"]
        .as_array()?
        .iter()
        .find_map(|child| find(child, node_type))
}

/// One node of a plan that is the same with and without penalties.
struct Both {
    stock: Value,
    calibrated: Value,
}

impl Both {
    #[track_caller]
    fn of(session: &mut Session, query: &str, node_type: &str) -> Self {
        let shape = session.shape(query);
        assert_eq!(shape, session.stock(|session| session.shape(query)));
        let node = |session: &mut Session| {
            find(&session.plan(query), node_type).unwrap_or_else(|| panic!("{shape}"))
        };
        Self {
            calibrated: node(session),
            stock: session.stock(node),
        }
    }

    fn input(&self, at: usize) -> Self {
        Self {
            stock: self.stock["Plans"][at].clone(),
            calibrated: self.calibrated["Plans"][at].clone(),
        }
    }

    fn added(&self) -> f64 {
        field(&self.calibrated, "Total Cost") - field(&self.stock, "Total Cost")
    }

    fn input_bytes(&self) -> [f64; 2] {
        [0, 1].map(|at| bytes(&self.stock["Plans"][at]))
    }
}

/// EXPLAIN rounds each cost to hundredths.
#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!(
        expected > 0.2 && (found - expected).abs() < 0.031,
        "{found}, not {expected}"
    );
}

#[test]
fn sequential_scan_serial_and_parallel() {
    let Some((_cluster, mut session)) = start("") else {
        return;
    };
    let penalty = moved(pages(&mut session, "a") * 8192.0);
    assert_near(
        Both::of(&mut session, "SELECT * FROM a", "Seq Scan").added(),
        penalty,
    );
    assert_near(
        Both::of(
            session.run(PARALLEL),
            "SELECT * FROM a WHERE v = 1",
            "Seq Scan",
        )
        .added(),
        penalty / DIVISOR,
    );
}

#[test]
fn bitmap_scan() {
    let Some((_cluster, mut session)) = start("seqscan indexscan") else {
        return;
    };
    let (heap, index) = (pages(&mut session, "a"), pages(&mut session, "a_g"));
    let (visited, fetches) = scattered_by_g(&mut session, |rows| touched(heap, rows));
    let penalty = moved(visited * 8192.0) + accesses(1.0, index) + accesses(fetches, heap);
    assert_near(
        Both::of(
            &mut session,
            "SELECT * FROM a WHERE g = 1",
            "Bitmap Heap Scan",
        )
        .added(),
        penalty,
    );
}

#[test]
fn index_and_index_only_scans() {
    let Some((_cluster, mut session)) = start("seqscan bitmapscan") else {
        return;
    };
    session.run("VACUUM FREEZE a");
    let (heap, index) = (pages(&mut session, "a"), pages(&mut session, "a_g"));
    let (visits, fetches) = scattered_by_g(&mut session, |rows| rows);
    let scan = Both::of(&mut session, "SELECT * FROM a WHERE g = 1", "Index Scan");
    assert_near(
        scan.added(),
        moved((1.0 + touched(heap, visits)) * 8192.0)
            + accesses(1.0, index)
            + accesses(fetches, heap),
    );
    assert_near(
        Both::of(
            &mut session,
            "SELECT g FROM a WHERE g = 1",
            "Index Only Scan",
        )
        .added(),
        accesses(1.0, index),
    );
}

#[test]
fn hash_join_serial_and_parallel() {
    let Some((_cluster, mut session)) = start("mergejoin nestloop indexscan") else {
        return;
    };
    for (settings, sharers) in [("", 1.0), (PARALLEL, DIVISOR)] {
        let join = Both::of(
            session.run(settings),
            "SELECT count(a.pad), count(b.g) FROM a LEFT JOIN b ON b.v = a.v",
            "Hash Join",
        );
        assert_eq!(join.stock["Parallel Aware"], sharers > 1.0);
        let (outer, inner) = (join.input(0), join.input(1));
        let rows = |node: &Both| field(&node.stock, "Plan Rows");
        let row_bytes = (field(&inner.stock, "Plan Width") / 8.0).ceil() * 8.0 + 40.0;
        let table_bytes = rows(&inner) * sharers * row_bytes;
        let access = load(table_bytes);
        let build = bytes(&inner.stock) * ETA_DM * share(table_bytes)
            + rows(&inner) * (row_bytes / 64.0).max(1.0) * access;
        assert_near(
            join.added() - outer.added() - inner.added(),
            build + rows(&outer) * access,
        );
        let startup = field(&join.calibrated, "Startup Cost") - field(&join.stock, "Startup Cost");
        assert_near(startup - inner.added(), build);
    }
}

#[test]
fn merge_join() {
    let Some((_cluster, mut session)) = start("hashjoin nestloop indexscan") else {
        return;
    };
    let join = Both::of(
        &mut session,
        "SELECT * FROM a LEFT JOIN b USING (v) ORDER BY a.v",
        "Merge Join",
    );
    let own = join.added() - join.input(0).added() - join.input(1).added();
    assert_near(own, moved(join.input_bytes().iter().sum()));
}

#[test]
fn nested_loop_with_materialize() {
    let Some((_cluster, mut session)) = start("") else {
        return;
    };
    let join = Both::of(
        &mut session,
        "SELECT * FROM a LEFT JOIN b ON a.v < b.v",
        "Nested Loop",
    );
    assert_eq!(join.input(1).stock["Node Type"], "Materialize");
    let [outer, inner] = join.input_bytes();
    let own = join.added() - join.input(0).added() - join.input(1).added();
    assert_near(own, (outer + inner) * ETA_DM * share(outer) + moved(inner));
}

#[test]
fn nested_loop_pays_for_each_probe_once_and_for_memoize() {
    let Some((_cluster, mut session)) = start("hashjoin mergejoin bitmapscan memoize") else {
        return;
    };
    // With only the number of its values known, the keys count as random.
    session.run("CREATE TABLE o AS SELECT i % 500 + 1 k, i FROM generate_series(1, 20000) i; CREATE INDEX b_v ON b (v); ANALYZE o;
        UPDATE pg_statistic SET stakind1 = 0, stakind2 = 0, stakind3 = 0 WHERE starelid = 'o'::regclass");
    let query = "SELECT * FROM o LEFT JOIN b ON b.v = o.k";
    let probe = accesses(1.0, pages(&mut session, "b_v")) + accesses(1.0, pages(&mut session, "b"));
    let join = Both::of(&mut session, query, "Nested Loop");
    let [outer, inner] = join.input_bytes();
    let own = (outer + inner) * ETA_DM * share(outer);
    assert_near(join.added() - join.input(0).added(), own + 20000.0 * probe);

    // Without the probes' own penalty, which the cache's hit ratio would scale.
    let join = Both::of(
        session.run("SET enable_memoize = on; SET cvmtune.eta_rmp = 0"),
        query,
        "Nested Loop",
    );
    assert_eq!(join.input(1).stock["Node Type"], "Memoize");
    assert_near(
        join.added() - join.input(0).added(),
        own + moved(500.0 * inner),
    );
}

#[test]
fn a_hash_join_gives_way_once_its_table_passes_the_budget() {
    let Some((_cluster, mut session)) = start("") else {
        return;
    };
    session
        .run("SET cvmtune.eta_dm = 0; SET cvmtune.eta_rmp = 0.001; SET cvmtune.alpha_rmp = 1000");
    // 10,000 rows of 72 + 40 bytes are 1,094 kB.
    assert!(
        session
            .run("SET cvmtune.cache_budget = '1100kB'")
            .shape(JOIN)
            .contains("Hash Join")
    );
    assert!(
        !session
            .run("SET cvmtune.cache_budget = '400kB'")
            .assert_new_plan_and_stock_rows(JOIN)
            .contains("Hash Join")
    );
}

#[test]
fn an_index_nested_loop_gives_way_as_eta_rmp_grows() {
    let Some((_cluster, mut session)) = start("") else {
        return;
    };
    let query = "SELECT a.pad FROM b JOIN a ON a.id = b.v WHERE b.id < 40";
    assert!(
        session
            .run("SET cvmtune.eta_dm = 0; SET cvmtune.eta_rmp = 0.01")
            .shape(query)
            .contains("Nested Loop")
    );
    let plan = session
        .run("SET cvmtune.eta_rmp = 100")
        .assert_new_plan_and_stock_rows(query);
    assert!(
        plan.contains("Seq Scan on a") || plan.contains("Bitmap Heap Scan on a"),
        "{plan}"
    );
}

#[test]
fn a_partition_without_the_index_keeps_its_penalty_under_append() {
    let Some((_cluster, mut session)) = start("hashjoin mergejoin material memoize bitmapscan")
    else {
        return;
    };
    session.run(
        "CREATE TABLE p (k int, v int) PARTITION BY RANGE (k);
         CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (25000);
         CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (25000) TO (30000) PARTITION BY RANGE (k);
         CREATE TABLE p10 PARTITION OF p1 FOR VALUES FROM (25000) TO (28000);
         CREATE TABLE p11 PARTITION OF p1 FOR VALUES FROM (28000) TO (30000);
         INSERT INTO p SELECT i, i FROM generate_series(0, 29000) i;
         CREATE INDEX ON p0 (k); CREATE INDEX ON p10 (k); ANALYZE p; SET cvmtune.eta_rmp = 0",
    );
    let penalty = moved(pages(&mut session, "p11") * 8192.0);
    let append = Both::of(
        &mut session,
        "SELECT * FROM b LEFT JOIN p ON p.k = b.v WHERE b.id < 3",
        "Append",
    );
    assert_eq!(append.input(2).stock["Node Type"], "Seq Scan");
    assert_near(append.input(2).added(), penalty);
    assert_near(append.added(), penalty);
}

#[test]
fn a_scan_in_the_tables_order_pays_for_no_return_to_a_page() {
    let Some((_cluster, mut session)) = start("seqscan bitmapscan") else {
        return;
    };
    let first_row =
        accesses(1.0, pages(&mut session, "a_pkey")) + accesses(1.0, pages(&mut session, "a"));
    let scan = Both::of(
        session.run("SET cvmtune.eta_dm = 0"),
        "SELECT * FROM a WHERE id < 9000",
        "Index Scan",
    );
    assert_near(scan.added(), first_row);
}
