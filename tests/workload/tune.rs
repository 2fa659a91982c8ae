//! `cvmtune tune`.

use cvmtune::daemon::store::load_tuned;
use cvmtune_workload::tune::{Outcome, Tuning};

use crate::support::{Place, slow_under_stock, ties_under_a_limit};

/// Too small to move the scan, until the search has raised it.
const WEAK_ETA_DM: f64 = 5e-5;

#[test]
fn parameters_are_stored_only_if_they_win_on_the_other_statements() {
    let Some(place) = Place::with_extension(false) else {
        return;
    };
    let stored = || load_tuned(&place.path("state")).unwrap();
    let sets = |column| slow_under_stock(column, 3) + &slow_under_stock(column, 4);
    place.write("q.sql", &["kind", "pad", "kind, pad"].map(sets).concat());
    place.publish(WEAK_ETA_DM, false);
    let search = place.json::<Tuning>("tune q.sql").search;
    assert!(search.won, "{search:?}");
    // One statement, with both of its sets of constants.
    assert!(
        [[1, 2], [3, 4], [5, 6]]
            .iter()
            .any(|lines| search.judged_on == lines.map(|line| format!("q.sql:{line}")))
    );
    assert_eq!(search.searched_on.len(), 4);
    let tuned = stored().unwrap();
    assert_eq!(tuned.values.eta_dm, search.found["eta_dm"]);
    assert_eq!(
        tuned.scales.unwrap().eta_dm,
        search.found["eta_dm"] / WEAK_ETA_DM
    );
    assert!(search.found["eta_dm"] > WEAK_ETA_DM);

    assert!(place.run("tune --forget").unwrap().starts_with("Deleted"));
    assert_eq!(stored(), None);

    place.write(
        "q.sql",
        "SELECT count(*) FROM few; SELECT max(kind) FROM few; SELECT min(kind) FROM few",
    );
    assert!(
        place
            .run("tune q.sql")
            .unwrap()
            .contains("The parameters stay as they are")
    );
    assert_eq!(stored(), None);
}

#[test]
fn a_winner_reaches_the_guard_of_the_named_role_only_with_apply() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    place.publish(1e-9, false);
    place
        .cluster
        .psql("CREATE ROLE \"the'App\" LOGIN; GRANT SELECT ON few TO \"the'App\"");
    // A nested loop naps on every pair of rows, and a hash join on those that match.
    let join = |kind| {
        format!(
            "SELECT count(*) FROM few a JOIN few b ON nap(a.kind + b.kind) AND a.id + 0 = b.id + 0 WHERE a.kind + 0 = {kind} AND a.id % 50 < 2 AND b.id % 4 < 2"
        )
    };
    place.write("q.sql", &format!("{};\n{};\nSELECT 1", join(0), join(1)));
    let plan_for = |role: &str| {
        place.cluster.psql(&format!(
            "SET ROLE {role}; SET cvmtune.mode = guarded; EXPLAIN {}",
            join(1)
        ))
    };

    let tuning: Tuning = place.json("tune q.sql --no-search");
    let [statement] = &tuning.statements[..] else {
        panic!("{tuning:?}")
    };
    assert!(statement.winner.is_some(), "{statement:?}");
    assert_eq!(
        statement
            .constants
            .iter()
            .map(|set| set.outcome)
            .collect::<Vec<_>>(),
        [Outcome::Faster; 2]
    );
    assert_eq!(tuning.cheap, ["q.sql:3"]);
    assert!(plan_for("\"the'App\"").contains("Nested Loop"));

    let applied = place
        .json::<Tuning>("tune q.sql --no-search --apply --role the'App")
        .applied
        .unwrap();
    assert_eq!(
        (applied.adopted.len(), applied.mode.as_deref()),
        (2, Some("observe"))
    );
    let warning = applied.warning.unwrap();
    assert!(!plan_for("\"the'App\"").contains("Nested Loop"));
    assert!(plan_for("postgres").contains("Nested Loop"));
    assert_eq!(
        place
            .cluster
            .psql("SELECT candidate FROM cvmtune.statements WHERE verdict = 'adopted'"),
        "tuned"
    );

    place.cluster.psql(warning.split_once("plans: ").unwrap().1);
    let applied = place
        .json::<Tuning>("tune q.sql --no-search --apply --role the'App --budget 1ms")
        .applied
        .unwrap();
    assert_eq!(applied.warning, None);

    place
        .cluster
        .psql("ALTER ROLE \"the'App\" SET cvmtune.above_cost = 1e6");
    let tuning: Tuning = place.json("tune q.sql --no-search --apply --role the'App");
    let warning = tuning.applied.unwrap().warning.unwrap();
    assert!(
        warning.contains("above_cost for \"the'App\" is 1000000"),
        "{warning}"
    );
}

#[test]
fn a_role_s_own_policy_and_settings_decide_its_plan_however_cheap_that_looks() {
    let Some(mut place) = Place::with_extension(true) else {
        return;
    };
    let config = place.cluster.data_dir().join("postgresql.conf");
    let text = std::fs::read_to_string(&config).unwrap();
    std::fs::write(config, text.replace("cvmtune.above_cost", "#")).unwrap();
    place.cluster.restart();
    place.publish(1e-9, true);
    place.cluster.psql(
        "CREATE ROLE app LOGIN; CREATE ROLE reader LOGIN; GRANT SELECT ON few TO app; ALTER TABLE few ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON few USING (nap(id) AND id > (SELECT 0) AND id < (SELECT current_setting('app.last')::int));
         ALTER ROLE app SET app.last = 5; ALTER ROLE app SET cvmtune.mode = guarded",
    );
    place.write("q.sql", "SELECT kind FROM few");
    let tuning: Tuning = place.json("tune q.sql --no-search --apply --role app");
    let applied = tuning.applied.unwrap();
    assert_eq!((applied.adopted.len(), applied.warning), (1, None));
    let dsn = place.cluster.dsn() + " user=app";
    let mut app = postgres::Client::connect(&dsn, postgres::NoTls).unwrap();
    let plan = app.query("EXPLAIN SELECT kind FROM few", &[]).unwrap();
    assert!(plan[0].get::<_, &str>(0).starts_with("Index Scan"));

    let refusal = place.run_as("reader", "tune q.sql --no-search --role app");
    assert!(
        refusal
            .unwrap_err()
            .contains("connect as it, or as a member")
    );
}

#[test]
fn the_worker_finds_more_memory_and_only_recommends_what_is_not_safe() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    place.publish(1e-9, true);
    place.cluster.psql(
        "CREATE TABLE many AS SELECT generate_series(1, 40000) AS id; ANALYZE many;
         ALTER ROLE postgres SET work_mem = '64kB'; ALTER ROLE postgres SET cvmtune.max_work_mem = '16MB'",
    );
    let hashed_if_it_fits =
        "SELECT count(*) FROM many WHERE id < 100 AND id NOT IN (SELECT -id FROM many);\n";
    place.write(
        "q.sql",
        &(hashed_if_it_fits.to_owned() + &ties_under_a_limit()),
    );
    let tuning: Tuning = place.json("tune q.sql --no-search --apply");
    let applied = tuning.applied.unwrap();
    assert_eq!(applied.adopted, ["q.sql:1"], "{:?}", tuning.statements);
    assert!(
        applied.refused[0].error.contains("add a unique column"),
        "{applied:?}"
    );
    let in_force = "SELECT settings FROM cvmtune.statements WHERE verdict = 'adopted'";
    assert!(place.cluster.psql(in_force).contains("work_mem = 16384kB"));
}

#[test]
fn a_logged_statement_is_adopted_under_the_applications_query_id() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    place.publish(1e-9, true);
    let sql = slow_under_stock("kind", 5).replace("SELECT 5", "SELECT $1::int");
    let line = serde_json::json!({"message": format!("execute S_1: {sql}"), "detail": "parameters: $1 = '5'", "query_id": i64::MIN + 1});
    place.write("log.json", &line.to_string());
    let tuning: Tuning = place.replay_json(&format!(
        "tune log.json --no-search --apply {}",
        place.admin("postgres")
    ));
    assert_eq!(
        place
            .cluster
            .psql("SELECT queryid FROM cvmtune.statements WHERE verdict = 'adopted' ORDER BY 1"),
        format!(
            "{}\n{}",
            i64::MIN + 1,
            tuning.statements[0].query_id.unwrap()
        )
    );

    for undone in [i64::MIN + 1, tuning.statements[0].query_id.unwrap()] {
        place.cluster.psql(&format!(
            "SELECT cvmtune.accept(queryid, 'postgres') FROM cvmtune.bands; SELECT cvmtune.undo({undone}, 'postgres')"
        ));
        let tuning: Tuning = place.replay_json(&format!(
            "tune log.json --no-search --apply {}",
            place.admin("postgres")
        ));
        let applied = tuning.applied.unwrap();
        assert!(
            applied.adopted.is_empty() && applied.refused[0].error.contains("undone"),
            "{applied:?}"
        );
        let adopted = "SELECT count(*) FROM cvmtune.bands WHERE verdict = 'adopted'";
        assert_eq!(place.cluster.psql(adopted), "1");
    }
}

#[test]
fn a_plan_that_is_slower_for_other_constants_does_not_win() {
    let Some(place) = Place::with_extension(false) else {
        return;
    };
    place.publish(1e-9, true);
    // The scan meets high ids first, and the index low ones.
    place.cluster.psql("CREATE TABLE falling AS SELECT * FROM few ORDER BY id DESC; CREATE INDEX ON falling (id); ANALYZE falling");
    let first = |id| {
        format!(
            "SELECT pad FROM falling WHERE nap(id) AND kind + id = {id} AND id > (SELECT 0) AND id < (SELECT 999) LIMIT (SELECT 1);\n"
        )
    };
    place.write("q.sql", &(first(4) + &first(96)));
    let tuning: Tuning = place.json("tune q.sql --no-search");
    let statement = &tuning.statements[0];
    assert_eq!(statement.winner, None, "{statement:?}");
    assert_eq!(
        statement.reason,
        "measured units, jit = off is slower for q.sql:2"
    );
}

#[test]
fn apply_is_refused_before_the_budget_is_spent() {
    let Some(mut place) = Place::with_extension(true) else {
        return;
    };
    place.publish(1e-9, false);
    place
        .cluster
        .psql("CREATE ROLE reader LOGIN; GRANT SELECT ON few TO reader");
    place.write("q.sql", "SELECT pg_sleep(600) FROM few");
    let refusal = place.run_as("reader", "tune q.sql --apply").unwrap_err();
    assert!(refusal.contains("give --admin-dsn"), "{refusal}");
    let with_admin = format!("tune q.sql --apply {}", place.admin("reader"));
    let refusal = place.run_as("reader", &with_admin).unwrap_err();
    place
        .cluster
        .psql(refusal.split_once("allow it: ").unwrap().1);
    place
        .run_as("reader", "tune q.sql --apply --budget 1ms")
        .unwrap();
    assert!(
        place
            .run("tune q.sql --apply --role nobody")
            .unwrap_err()
            .contains("names no role")
    );

    place.cluster.set("shared_preload_libraries", "");
    place.cluster.restart();
    assert!(
        place
            .run("tune q.sql --apply")
            .unwrap_err()
            .contains("shared_preload_libraries")
    );
}

#[test]
fn the_budget_and_ctrl_c_each_end_a_running_query() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    place.publish(1e-9, false);
    place.write("q.sql", "SELECT pg_sleep(600) FROM few");
    let tuning: Tuning = place.json("tune q.sql --budget 1s --timeout 1h");
    assert_eq!(tuning.stopped.as_deref(), Some("the budget is spent"));
    assert_eq!(tuning.not_run, ["q.sql"]);

    let mut holder = place.cluster.connect();
    holder.batch_execute("BEGIN; LOCK few").unwrap();
    let tuning: Tuning = place.json("tune q.sql --budget 1s --timeout 1h");
    assert_eq!(tuning.stopped.as_deref(), Some("the budget is spent"));
    drop(holder);

    let tuning: Tuning = place.interrupt("tune q.sql --apply");
    assert_eq!(
        (tuning.stopped.as_deref(), tuning.applied),
        (Some("interrupted"), None)
    );
}
