//! Whatever a file holds and however a run ends, the database is as it was.

use cvmtune_testkit::Signal;
use cvmtune_workload::evaluate::Evaluation;

use crate::support::{ASLEEP, Place};

const THREE: &str = "SELECT 1;\nSELECT pg_sleep(600);\nSELECT 3;";

#[test]
fn nothing_in_a_file_writes() {
    let place = Place::without_extension();
    place.cluster.psql("CREATE SEQUENCE counter; CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM few'");
    place.write(
        "q.sql",
        "COMMIT;
         SET TRANSACTION READ WRITE;
         SET default_transaction_read_only = off;
         DELETE FROM few;
         SELECT set_config('transaction_read_only', NULL, true), wipe();
         WITH gone AS (DELETE FROM few RETURNING id) SELECT count(*) FROM gone;
         SELECT wipe();
         SELECT nextval('counter');
         SELECT * INTO copy FROM few;
         SELECT id FROM few FOR UPDATE;
         SELECT count(*) FROM few",
    );
    // With these allowed, only the read-only transaction is left to stop them.
    let evaluation: Evaluation =
        place.json("evaluate q.sql --runs 1 --allow-volatile wipe,nextval,set_config");
    assert_eq!(
        (
            evaluation.skipped.len(),
            evaluation.failed.len(),
            evaluation.queries.len()
        ),
        (5, 5, 1)
    );
    assert!(
        evaluation
            .failed
            .iter()
            .all(|failed| failed.error.contains("read-only transaction"))
    );
    assert_eq!(
        place
            .cluster
            .psql("SELECT count(*), nextval('counter'), to_regclass('copy') FROM few"),
        "100|1|"
    );
}

#[test]
fn a_report_never_replaces_the_queries() {
    let place = Place::without_extension();
    let sql = "SELECT set_config('app.user', '7', false); SELECT current_setting('app.user')";
    place.write("all/q.sql", sql);
    std::fs::hard_link(place.path("all/q.sql"), place.path("link")).unwrap();
    for arguments in [
        "all/q.sql --save ./all/q.sql",
        "all --html all/q.sql",
        "all/q.sql --save link",
        "all --save r --html ./r",
    ] {
        let refusal = place.run(&format!("evaluate {arguments}")).unwrap_err();
        assert!(refusal.contains("would overwrite"), "{refusal}");
    }
    assert_eq!(place.read("all/q.sql"), sql);
    for _ in 0..2 {
        place
            .run("evaluate all --runs 1 --save all/result.json")
            .unwrap();
    }
}

#[test]
fn ctrl_c_cancels_the_query_and_keeps_the_results_so_far() {
    let place = Place::without_extension();
    place.write("q.sql", THREE);
    let evaluation: Evaluation = place.interrupt("evaluate q.sql --html report.html");
    assert_eq!(evaluation.stopped.as_deref(), Some("interrupted"));
    assert_eq!(evaluation.queries.len(), 1);
    assert_eq!(evaluation.not_run, ["q.sql:2", "q.sql:3"]);
    assert!(place.read("report.html").contains("2 queries not run"));
}

#[test]
fn a_killed_command_leaves_no_query_running() {
    let place = Place::without_extension();
    place.write("q.sql", THREE);
    place
        .start_until_asleep("evaluate q.sql")
        .signal(Signal::KILL);
    place.wait_until(&format!("SELECT count(*) = 0 {ASLEEP}"));
}

#[test]
fn a_lost_session_costs_one_query_and_a_lost_server_the_rest() {
    let mut place = Place::without_extension();
    place.write("q.sql", &format!("{THREE}\nSELECT 4, pg_sleep(600);"));
    let mut child = place.start_until_asleep("evaluate q.sql");
    place
        .cluster
        .psql(&format!("SELECT pg_terminate_backend(pid, 60000) {ASLEEP}"));
    place.wait_until(&format!("SELECT count(*) = 1 {ASLEEP}"));
    place.cluster.stop();
    assert_eq!(child.wait_for_exit().code(), Some(1));
    let evaluation: Evaluation = serde_json::from_str(&place.read("printed.json")).unwrap();
    assert_eq!(
        (evaluation.queries.len(), &*evaluation.failed[0].name),
        (2, "q.sql:2")
    );
    assert!(
        evaluation
            .stopped
            .unwrap()
            .contains("the connection was lost")
    );
}
