//! The price table, from the segment to the plan.

use cvmtune_model::Setting;
use cvmtune_model::cost::{Access, PriceTable};
use cvmtune_testkit::{Cluster, Publisher};

use super::session::{self, ALWAYS, Session};
use crate::support;

/// The three conditions are one and the same, so 1,000 rows are estimated as 1.
const UNDERESTIMATED: &str = "
    WITH few AS MATERIALIZED (SELECT id FROM visit WHERE a = 3 AND b = 3 AND c = 3)
    SELECT count(*) FROM few JOIN visit v ON v.id = few.id + 1 AND v.a + v.b = few.id % 40 * 2 + 2";
const VISIT: &str = "
    CREATE TABLE visit AS SELECT g AS id, g % 40 AS a, g % 40 AS b, g % 40 AS c FROM generate_series(1, 40000) g;
    ANALYZE visit";

/// Publishes synthetic units, and a synthetic table in which only `access` has a price.
fn publish(cluster: &Cluster, access: Access, base: f32) -> (Publisher, Session) {
    publish_table(cluster, |table| table.prices[access].base = base)
}

pub fn publish_table(
    cluster: &Cluster,
    fill: impl FnOnce(&mut PriceTable),
) -> (Publisher, Session) {
    let mut contents = support::contents(2.0);
    contents.units = (Setting::ALL.into_iter().zip([100.0, 400.0, 0.5, 0.25, 4e9])).collect();
    let table = contents.table.insert(PriceTable {
        included_eta_dm: contents.parameters.eta_dm.value,
        memory_eta_dm: contents.parameters.eta_dm.value,
        ..PriceTable::empty(contents.parameters.cache_budget_bytes.value)
    });
    fill(table);
    let publisher = Publisher::start(cluster, contents);
    let mut session = Session(cluster.connect());
    session.run(ALWAYS);
    (publisher, session)
}

#[test]
fn measured_parameters_do_not_turn_an_underestimated_hash_join_into_a_loop() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run(VISIT).run(
        "SET cvmtune.eta_dm = 1.2e-5; SET cvmtune.eta_rmp = 0.048; SET cvmtune.alpha_rmp = 1.2;
         SET cvmtune.cache_budget = '1450kB'",
    );
    assert!(session.shape(UNDERESTIMATED).contains("Hash Join"));
}

#[test]
fn nor_does_any_fitted_price_of_a_probe() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    let (_publisher, mut session) = publish(&cluster, Access::HashProbe, 5.0);
    assert!(
        session
            .run(VISIT)
            .shape(UNDERESTIMATED)
            .contains("Hash Join")
    );
}

#[test]
fn each_fitted_price_reaches_its_operator_and_only_beside_the_units() {
    let join = "SELECT * FROM a LEFT JOIN b ON b.id = a.v";
    let sorted = |rows: f64| rows * rows.log2();
    for (access, methods, query, steps) in [
        (Access::JoinedRow, "hashjoin", join, 20_000.0),
        (Access::Column, "", "SELECT id FROM a WHERE g < 0", 40_000.0),
        (
            Access::VariableValue,
            "",
            "SELECT id FROM a WHERE pad = ''",
            20_000.0,
        ),
        (Access::MergedRow, "mergejoin", join, 30_000.0),
        (
            Access::SortComparison,
            "mergejoin",
            join,
            sorted(20_000.0) + sorted(10_000.0),
        ),
        (
            Access::TextComparison,
            "mergejoin",
            "SELECT * FROM a LEFT JOIN b ON b.id::text = a.v::text",
            30_000.0 + sorted(20_000.0) + sorted(10_000.0),
        ),
        (Access::TextComparison, "mergejoin", join, 0.0),
        (Access::IndexDescent, "nestloop indexscan", join, 20_000.0),
        (Access::BitmapProbe, "nestloop bitmapscan", join, 20_000.0),
        (
            Access::MemoizeLookup,
            "nestloop indexscan memoize",
            "SELECT * FROM a LEFT JOIN b ON b.id = a.g",
            20_000.0,
        ),
    ] {
        let Some((cluster, _)) = session::start() else {
            return;
        };
        let (_publisher, mut session) = publish(&cluster, access, 1.0 / 128.0);
        for method in [
            "hashjoin",
            "mergejoin",
            "nestloop",
            "indexscan",
            "bitmapscan",
            "memoize",
        ] {
            session.run(&format!(
                "SET enable_{method} = {}",
                methods.contains(method)
            ));
        }
        let mut added = |settings: &str| {
            let [charged, free] = [1, 0].map(|scale| {
                session.run(&format!("{settings}; SET cvmtune.penalty_scale = {scale}"));
                session.plan(query)["Total Cost"].as_f64().unwrap()
            });
            charged - free
        };
        let (with_units, without) = (added(""), added("SET cvmtune.units = off"));
        assert!(
            (with_units - steps / 128.0).abs() < 0.03,
            "{access:?}: {with_units}"
        );
        assert_eq!(without, 0.0, "{access:?}");
    }
}

#[test]
fn a_probe_for_the_first_match_is_charged_for_one_row() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    let (_publisher, mut session) = publish(&cluster, Access::Rescan, 0.5);
    // Each probe of the index could find 200 rows.
    let query = "SELECT id FROM b WHERE id <= 50 AND NOT EXISTS (SELECT FROM a WHERE a.g = b.g)";
    session.run("SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_seqscan = off");
    let charged = session.text(&format!(
        "SELECT rmptcost FROM cvmtune.explain('{query}') WHERE operation ~ 'Nested Loop'"
    ));
    assert_eq!(charged, "25\n25");
}

#[test]
fn no_price_tips_an_estimate_of_one_row_into_a_loop_over_a_scan() {
    for access in Access::ALL {
        let Some((cluster, _)) = session::start() else {
            return;
        };
        let (_publisher, mut session) = publish(&cluster, access, 0.05);
        let plan = session.run(VISIT).shape(UNDERESTIMATED);
        assert!(!plan.contains("Nested Loop"), "{access:?}: {plan}");
    }
}

#[test]
fn rows_in_runs_are_charged_for_their_pages_though_the_statistics_call_them_scattered() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    let (_publisher, mut session) = publish(&cluster, Access::HeapFetch, 1.0);
    session.run(
        "CREATE TABLE line AS SELECT g / 20 * 7919 % 10000 AS in_runs, g * 7919::int8 % 10000 AS scattered FROM generate_series(0, 199999) g;
         CREATE INDEX ON line (in_runs); CREATE INDEX ON line (scattered); ANALYZE line;
         SET enable_seqscan = off; SET enable_bitmapscan = off",
    );
    let [in_runs, scattered] = ["in_runs", "scattered"].map(|column| {
        session.number(&format!(
            "SELECT max(rmptcost) FROM cvmtune.explain('SELECT * FROM line WHERE {column} < 100') WHERE plan = 'calibrated'"
        ))
    });
    assert!((50.0..200.0).contains(&in_runs), "{in_runs}");
    assert!(scattered > 8.0 * in_runs, "{scattered}");
}

#[test]
fn a_price_on_a_joins_input_does_not_hand_the_tie_to_a_loop() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    // The scan's price is so high that both joins' totals lie within PostgreSQL's 1%.
    let (_publisher, mut session) = publish(&cluster, Access::ScannedPage, 500.0);
    let plan = session.run(VISIT).shape(
        "SELECT count(*) FROM visit v JOIN visit w ON w.id + 40 = v.id
         WHERE v.a = 3 AND v.b = 3 AND w.a = 3 AND w.b = 3",
    );
    assert!(!plan.contains("Nested Loop"), "{plan}");
}
