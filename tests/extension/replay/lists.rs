//! An `IN` list is one statement, whatever its length.

use cvmtune_testkit::{PATIENCE, wait_for};
use postgres::types::{ToSql, Type};

use super::stage::{Stage, eager, loops, pairs};
use crate::support::preloaded;

fn list(length: usize, value: impl Fn(usize) -> String) -> String {
    Vec::from_iter((1..=length).map(value)).join(", ")
}

/// The list keeps all rows, and leaves the estimates as they are.
fn pairs_without(length: usize) -> String {
    format!(
        "{} AND v.id NOT IN ({})",
        pairs("visit", "7"),
        list(length, |at| format!("-{at}"))
    )
}

#[test]
fn every_length_has_one_row_with_literals_or_parameters() {
    let builder =
        eager(preloaded()).setting("shared_preload_libraries", "cvmtune, pg_stat_statements");
    let Some(stage) = Stage::start_with(builder.setting("cvmtune.max_trials", "0")) else {
        return;
    };
    stage.cluster.psql(
        "CREATE EXTENSION pg_stat_statements;
         CREATE TABLE typed AS SELECT 1 AS small, 1::int8 AS big, 1::numeric AS exact, '1'::text AS words, '1'::varchar(9) AS bounded;
         CREATE VIEW shown AS TABLE typed",
    );
    let mut client = stage.guarded();
    let slow = "(SELECT pg_sleep(0.002) IS NULL)";
    let cases = [
        ("small", ""),
        ("big", ""),
        ("exact", ""),
        ("words", "'"),
        ("bounded", "'"),
    ];
    for length in [3, 1, 2, 40, 7] {
        for (column, quote) in cases {
            let values = list(length, |at| format!("{quote}{at}{quote}"));
            client.run(&format!(
                "SELECT {slow} FROM shown WHERE {column} IN ({values})"
            ));
            client.run(&format!(
                "UPDATE typed SET small = 1 WHERE {column} IN ({values}) AND NOT {slow}"
            ));
        }
        let sql = format!(
            "SELECT {slow} FROM typed WHERE small IN ({}) AND small <= ${}",
            list(length, |at| format!("${at}")),
            length + 1
        );
        client
            .0
            .query(&sql, &vec![&1_i32 as &(dyn ToSql + Sync); length + 1])
            .unwrap();
    }
    let rows = "SELECT count(*), min(calls), bool_and(queryids <@ ARRAY(SELECT queryid FROM pg_stat_statements)) FROM cvmtune.statements";
    assert_eq!(stage.cluster.psql(rows), "11|5|t");
}

#[test]
fn one_winner_serves_all_lengths_and_any_of_their_ids_names_it() {
    let Some(mut stage) = Stage::start() else {
        return;
    };
    let mut client = stage.guarded();
    let mut lengths = 2..;
    stage.sample("visit", || {
        _ = client.run(&pairs_without(lengths.next().unwrap()))
    });
    stage.expect("visit", "adopted");
    assert!(!loops(&mut client, &pairs_without(60)) && !loops(&mut client, &pairs_without(1)));
    assert_eq!(client.text(&pairs_without(60)), "999");
    stage.expect("visit", "adopted");

    stage.cluster.restart();
    let (mut client, last) = (stage.guarded(), "queryids[cardinality(queryids)]");
    assert_eq!(stage.read(&format!("cvmtune.undo({last})"), "visit"), "1");
    assert!(loops(&mut client, &pairs_without(5)));
    assert_eq!(stage.read("cvmtune.accept(queryid)", "visit"), "1");
    assert!(!loops(&mut client, &pairs_without(5)));
}

#[test]
fn a_list_whose_numbers_each_have_their_smallest_type_is_one_statement() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let (mut client, mut wide) = (stage.guarded(), (0..3).cycle());
    let sql = format!("{} AND v.id NOT IN ($1, $2, $3)", pairs("visit", "7"));
    stage.run_until("visit", "adopted", || {
        for wide in wide.by_ref().take(3) {
            let values = [0, 1, 2].map(|at| -> (&(dyn ToSql + Sync), _) {
                match at == wide {
                    true => (&-40_000_i32, Type::INT4),
                    false => (&-1_i16, Type::INT2),
                }
            });
            client.0.query_typed(&sql, &values).unwrap();
        }
    });
    assert_eq!(
        stage
            .cluster
            .psql("SELECT count(*) FROM cvmtune.statements"),
        "1"
    );
}

#[test]
fn a_verdict_that_was_stored_for_one_length_goes_to_the_statement() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let mut client = stage.guarded();
    stage.sample("visit", || _ = client.run(&pairs_without(3)));
    stage.expect("visit", "adopted");
    let as_0_2_0_stored_it = stage.read(
        "jsonb_set(cvmtune.export_verdicts(), '{verdicts,0,statement,queryid}', to_jsonb(queryid)) #- '{verdicts,0,statement,relations}'",
        "visit",
    );
    stage.set("cvmtune.max_trials", "0");
    client.run(&format!(
        "SELECT cvmtune.reset(); SELECT cvmtune.import_verdicts('{as_0_2_0_stored_it}')"
    ));
    assert!(!loops(&mut client, &pairs_without(3)) && !loops(&mut client, &pairs_without(9)));
    wait_for("one row", PATIENCE, || {
        (client.text("SELECT count(*) FROM cvmtune.bands") == "1").then_some(())
    });
}

#[test]
fn a_list_in_an_expression_as_deep_as_postgres_allows_does_no_harm() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let deepest = ["off", "guarded"].map(|mode| {
        let mut client = stage.session();
        client.run(&format!("SET cvmtune.mode = {mode}"));
        Vec::from_iter(1..30_000).partition_point(|&depth| {
            let sql = format!(
                "SELECT id{} FROM visit WHERE false AND id IN (1, 2)",
                " + 1".repeat(depth)
            );
            client.0.batch_execute(&sql).is_ok()
        })
    });
    assert!(deepest[1] * 10 >= deepest[0] * 9, "{deepest:?}");
}
