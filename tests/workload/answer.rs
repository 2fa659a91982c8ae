//! The one-line answer, on a server without the extension.

use cvmtune_testkit::{Cluster, skip_even_in_ci};
use cvmtune_workload::evaluate::{Arm, Evaluation};
use cvmtune_workload::sources::Weights;
use cvmtune_workload::tune::Tuning;
use serde_json::json;

use crate::logs::{flush_logs, logged_session, logging_server};
use crate::support::{Place, slow_under_stock};

#[test]
fn a_log_gives_two_lines_and_then_the_statement_with_the_settings_that_win() {
    let place = logging_server();
    let mut application = logged_session(&place);
    for below in [5, 5, 6] {
        application
            .batch_execute(&slow_under_stock("id", below))
            .unwrap();
    }
    application.batch_execute("SELECT 1").unwrap();
    flush_logs(&place);

    let printed = place
        .replay("evaluate data/log/log --constants 1 --save result.json")
        .unwrap();
    assert!(
        printed.starts_with("Settings for the whole server would save"),
        "{printed}"
    );
    let first = printed.lines().nth(2).unwrap();
    assert!(
        first.starts_with("Planner settings for single statements would save"),
        "{printed}"
    );
    assert!(
        first.contains("of the logged time.") && !printed.contains("Noise floor"),
        "{printed}"
    );
    assert!(
        printed.contains("3 calls of") && printed.contains("SET LOCAL enable_seqscan = off;"),
        "{printed}"
    );
    let answer = serde_json::from_str::<Evaluation>(&place.read("result.json"))
        .unwrap()
        .answer
        .unwrap();
    assert_eq!(
        (answer.arm, answer.weights),
        (Some(Arm::Settings), Weights::Log)
    );
    assert!(
        answer.saving > Some(0.0) && answer.statements[0].sql.contains("nap(id)"),
        "{answer:?}"
    );

    let tuning: Tuning = place.replay_json("tune data/log/log --constants 1");
    assert_eq!(tuning.statements[0].settings, answer.statements[0].settings);
    assert!(!place.path("state").exists());
}

#[test]
fn a_generic_plan_is_named_and_time_that_is_not_replayed_gives_no_saving() {
    let place = Place::without_extension();
    // With its value the condition folds to true, and a generic plan naps on every row.
    let entry = |sql: &str| json!({"message": format!("duration: 5000 ms  execute S_1: {sql}"), "detail": "parameters: $1 = '1'"});
    let log = [
        entry("SELECT id FROM few WHERE nap(id) OR $1 = 1"),
        entry("SELECT $1::int"),
    ];
    // This is not replayed, and keeps a busy machine's few milliseconds under 0.05% of the log.
    let vacuum = json!({"message": "duration: 90000 ms  statement: VACUUM few"});
    place.write(
        "synthetic.json",
        &format!("{}\n{}\n{vacuum}\n", log[0], log[1]),
    );
    let printed = place
        .replay("evaluate synthetic.json --arms pgtune")
        .unwrap();
    assert!(
        printed.starts_with(
            "There is no figure for the saving, as the replayed statements account for only 0.0%"
        ),
        "{printed}"
    );
    for words in [
        "5.00 s for the application",
        "Likely its generic plan",
        "Likely a wait",
    ] {
        assert!(printed.contains(words), "{printed}");
    }
}

#[test]
fn the_budget_goes_to_the_statements_that_took_most_time() {
    let place = Place::without_extension();
    let entry = |ms, column| {
        format!(
            "{}\n",
            json!({"message": format!("duration: {ms} ms  statement: SELECT {column} FROM few")})
        )
    };
    place.write(
        "synthetic.json",
        &[entry(1, "id"), entry(9, "kind"), entry(2, "pad")].concat(),
    );
    let evaluation: Evaluation = place.replay_json("evaluate synthetic.json --budget 1ms");
    assert_eq!(
        Vec::from_iter(evaluation.queries.iter().map(|it| &it.query.name)),
        ["synthetic.json:2"]
    );
    assert!(
        evaluation.skipped[0].reason.contains("--budget") && evaluation.skipped[0].occurrences == 2
    );
    assert_eq!(evaluation.answer.unwrap().coverage, Some(0.75));
}

#[test]
fn sql_files_are_weighted_by_pg_stat_statements() {
    let mut place = Place::start(Cluster::builder());
    if place
        .cluster
        .psql("SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_stat_statements'")
        == "0"
    {
        return skip_even_in_ci(
            "sql_files_are_weighted",
            "this PostgreSQL lacks pg_stat_statements",
        );
    }
    place.write(
        "q.sql",
        "SELECT id FROM few WHERE id = 1; SELECT kind FROM few",
    );
    let evaluate =
        |place: &Place| place.json::<Evaluation>("evaluate q.sql --runs 1 --arms pgtune");
    assert_eq!(evaluate(&place).answer.unwrap().weights, Weights::Files);

    place
        .cluster
        .set("shared_preload_libraries", "pg_stat_statements");
    place.cluster.restart();
    place.cluster.psql("CREATE EXTENSION pg_stat_statements");
    (0..7).for_each(|id| {
        _ = place
            .cluster
            .psql(&format!("SELECT id FROM few WHERE id = {id}"))
    });
    place.cluster.psql("SELECT pg_sleep(1)");
    let evaluation = evaluate(&place);
    let calls = evaluation
        .queries
        .iter()
        .map(|it| it.query.statement.as_ref().unwrap().calls);
    assert_eq!(Vec::from_iter(calls), [7, 0]);
    let answer = evaluation.answer.unwrap();
    assert!(
        answer
            .withheld
            .unwrap()
            .contains("of the time in pg_stat_statements")
            && answer.saving.is_none()
    );
}
