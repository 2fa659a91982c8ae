//! What needs no extension.

use cvmtune_workload::evaluate::{Arm, Evaluation};
use cvmtune_workload::runner::Agreement;

use crate::support::{Place, slow_under_stock};

#[test]
fn stock_and_pgtune_run_without_the_extension_and_the_rest_say_why_not() {
    let place = Place::without_extension();
    place.write("queries/a.sql", &slow_under_stock("id", 5));
    place.write(
        "queries/more/b.sql",
        "\u{feff}SELECT nonsense;\r\nSELECT pg_sleep(0.2);\r\n",
    );
    let evaluation: Evaluation = place
        .json("evaluate queries --runs 2 --memory 8GiB --arms pgtune,units,penalties,both,guarded");

    assert_eq!((&*evaluation.kind, evaluation.version), ("evaluation", 1));
    assert_eq!(
        evaluation.settings[&Arm::Pgtune],
        ["random_page_cost = 1.1", "effective_cache_size = '6144MB'"]
    );
    assert_eq!(evaluation.unavailable.len(), 4);
    assert!(
        evaluation
            .unavailable
            .values()
            .all(|cause| cause.contains("CREATE EXTENSION cvmtune"))
    );
    assert_eq!(evaluation.failed[0].name, "more/b.sql:1");
    assert!(
        evaluation.failed[0]
            .error
            .contains("\"nonsense\" does not exist")
    );

    let changed = &evaluation.queries[0];
    assert_eq!(
        (changed.row_count, changed.rows),
        (Some(4), Agreement::Agree)
    );
    assert!(changed.plans[0].contains("Seq Scan") && changed.plans[1].contains("Index"));
    let plans: Vec<_> = changed
        .arms
        .values()
        .map(|times| (times.plan, times.runs_ms.len()))
        .collect();
    assert_eq!(plans, [(0, 2), (0, 2), (1, 2)]);
    for query in &evaluation.queries {
        assert_ne!(
            query.arms[&Arm::Stock].runs_ms,
            query.arms[&Arm::StockAgain].runs_ms
        );
    }
    let stock_ms: f64 = evaluation
        .queries
        .iter()
        .map(|query| query.arms[&Arm::Stock].ms)
        .sum();
    assert_eq!(evaluation.totals.arms[&Arm::Stock].total_ms, stock_ms);
    assert_eq!(evaluation.totals.hindsight, None);
}

#[test]
fn rows_are_compared_whatever_their_type_and_in_order_where_they_have_one() {
    let place = Place::without_extension();
    place.cluster.psql("CREATE TYPE mood AS ENUM ('calm')");
    place.write(
        "q.sql",
        "SELECT * FROM (SELECT id, 'calm'::mood, ARRAY[id], NULL FROM generate_series(1, 5000) AS id ORDER BY random()) AS mixed;
         SELECT sum(1 / id::float8 ORDER BY random()) FROM generate_series(1, 5000) AS id;
         SELECT random();
         SELECT current_setting('random_page_cost');
         SELECT id FROM generate_series(1, 5000) AS id ORDER BY random();",
    );
    let evaluation: Evaluation = place.json("evaluate q.sql --runs 2 --no-sharing --arms pgtune");
    let rows: Vec<_> = evaluation.queries.iter().map(|query| query.rows).collect();
    assert_eq!(
        rows,
        [
            Agreement::Agree,
            Agreement::Agree,
            Agreement::NotRepeatable,
            Agreement::Differ,
            Agreement::Reordered
        ]
    );
    // Which also shows that pgtune's setting reaches no other arm.
    let differing: Vec<_> = evaluation.queries[3]
        .arms
        .values()
        .map(|times| times.rows_differ)
        .collect();
    assert_eq!(differing, [false, false, true]);
}

#[test]
fn each_arm_plans_a_functions_statements_for_itself() {
    let place = Place::without_extension();
    // The index gives the lowest id first, and the table the highest.
    place.cluster.psql(
        "CREATE TABLE falling AS SELECT * FROM few ORDER BY id DESC; CREATE INDEX ON falling (id); ANALYZE falling;
         CREATE FUNCTION \"First one\"() RETURNS int LANGUAGE plpgsql AS
         'BEGIN RETURN (SELECT id FROM falling WHERE id > (SELECT 0) AND id < (SELECT 9) LIMIT 1); END'",
    );
    place.write("q.sql", "SELECT pg_sleep(0.2), \"First one\"()");
    let evaluation: Evaluation = place.json("evaluate q.sql --runs 2 --allow-volatile public.*");
    let pgtune = &evaluation.queries[0].arms[&Arm::Pgtune];
    assert_eq!(
        (pgtune.plan, pgtune.shared_with, pgtune.rows_differ),
        (0, None, true)
    );
}

#[test]
fn a_timeout_counts_in_the_totals() {
    let place = Place::without_extension();
    place.write("q.sql", "SELECT pg_sleep(600)");
    let printed = place
        .run("evaluate q.sql --timeout 50ms --details --save result.json")
        .unwrap();
    assert!(printed.contains("≥ 50.0 ms"), "{printed}");
    let evaluation: Evaluation = serde_json::from_str(&place.read("result.json")).unwrap();
    let stock = &evaluation.totals.arms[&Arm::Stock];
    assert_eq!((stock.total_ms, stock.timeouts), (50.0, 1));
    assert_eq!(evaluation.queries[0].rows, Agreement::Unchecked);
}

#[test]
fn a_slow_catalog_has_as_long_as_a_query_does() {
    let place = Place::without_extension();
    place.write("q.sql", "TABLE few");
    let mut holder = place.cluster.connect();
    holder.batch_execute("BEGIN; LOCK pg_policy").unwrap();
    let evaluation: Evaluation = std::thread::scope(|scope| {
        let evaluating = scope.spawn(|| place.json("evaluate q.sql --runs 1 --timeout 5m"));
        place.wait_until(
            "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND waitstart < now() - interval '11 s'",
        );
        holder.batch_execute("ROLLBACK").unwrap();
        evaluating.join().unwrap()
    });
    assert_eq!(evaluation.queries.len(), 1);
}

#[test]
fn the_report_is_one_file_in_which_the_users_text_stays_text() {
    let place = Place::without_extension();
    place.write(
        "q/<b>\u{1b}[2J.sql",
        &slow_under_stock("'<script>alert(1)</script>'", 5),
    );
    place.write("q/bad.sql", "SELECT '<img src=x>\u{1b}'::int");
    let printed = place
        .run("evaluate q --runs 1 --arms pgtune --html report.html")
        .unwrap();
    assert!(!printed.contains('\u{1b}'));
    let page = place.read("report.html");
    for markup in ["<script", "<img", "<b>", "<link"] {
        assert!(!page.contains(markup), "{markup}");
    }
    assert!(page.contains("&lt;script&gt;") && page.contains("&lt;img"));
    assert_eq!(page.matches("<svg").count(), 2);
    assert!(page.contains("<del>- Seq Scan on few") && page.contains("<ins>+ Index"));
}

#[test]
fn tpch_comes_and_goes_in_a_schema_of_its_own() {
    let place = Place::without_extension();
    let schemas = || {
        place
            .cluster
            .psql("SELECT count(*) FROM pg_namespace WHERE nspname = 'cvmtune_tpch'")
    };
    let tpch = "evaluate --runs 1 --arms units --tpch";
    let evaluation: Evaluation = place.json(&format!("{tpch} 0.01"));
    assert_eq!(evaluation.queries.len(), 22);
    assert_eq!(evaluation.queries[0].row_count, Some(4));
    assert_eq!(schemas(), "0");

    place.cluster.psql("CREATE SCHEMA cvmtune_tpch");
    assert!(
        place
            .run(&format!("{tpch} 0.01"))
            .unwrap_err()
            .contains("drop or rename it")
    );
    assert_eq!(schemas(), "1");
}

#[test]
fn a_mistake_is_named_before_anything_runs() {
    let place = Place::without_extension();
    place.write("q.sql", "SELECT pg_sleep(600)");
    for (arguments, complaint) in [
        ("evaluate q.sql missing.sql", "cannot read missing.sql"),
        (
            "evaluate q.sql --html no/such/report.html",
            "cannot write no/such/report.html",
        ),
        ("evaluate q.sql --timeout 60", "with its unit"),
        ("evaluate --tpch NaN", "the scale must be"),
        ("evaluate config.toml", "found no query"),
        ("tune q.sql --apply", "CREATE EXTENSION cvmtune"),
    ] {
        let printed = place.run(arguments).unwrap_err();
        assert!(printed.contains(complaint), "{arguments}: {printed}");
    }
}

#[test]
fn a_type_with_no_binary_output_is_fetched() {
    let place = Place::without_extension();
    let item = "makeaclitem(0, 10, 'SELECT', false)";
    place.write(
        "q.sql",
        &format!("SELECT {item}, ARRAY[{item}], ROW(1, {item}), 'é'"),
    );
    let evaluation: Evaluation = place.json("evaluate q.sql --runs 1");
    assert_eq!((evaluation.queries.len(), evaluation.failed), (1, vec![]));
}
