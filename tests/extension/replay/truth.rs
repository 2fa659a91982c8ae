//! A verdict says what really runs, and changes no more than it must.

use cvmtune_testkit::{PATIENCE, wait_for};

use super::stage::Stage;
use crate::planner::session::Session;

const TICKETS: &str = "
    CREATE TABLE ticket AS SELECT g AS id, g / 3000 AS queue, g AS due FROM generate_series(0, 299999) g;
    CREATE INDEX ON ticket (due); CREATE INDEX queues ON ticket (queue) WHERE id + 1 <> 0; ANALYZE ticket";
const NEXT: &str = "SELECT id FROM ticket WHERE queue = 98 AND id + 1 <> 0 ORDER BY due LIMIT 10";

fn adopted() -> Option<(Stage, Session)> {
    let stage = Stage::start()?;
    stage.cluster.psql(TICKETS);
    let mut client = stage.guarded();
    stage.run_until("ticket", "adopted", || _ = client.run(NEXT));
    Some((stage, client))
}

#[test]
fn a_pinned_winner_outlives_new_indexes_and_is_reported_while_it_is_lost() {
    let Some((stage, mut client)) = adopted() else {
        return;
    };
    stage.read("cvmtune.pin(queryid)", "ticket");
    stage.cluster.psql("REINDEX TABLE CONCURRENTLY ticket");
    assert!(client.shape(NEXT).contains("queues"));

    stage.cluster.psql("DROP INDEX queues");
    stage.run_until("ticket", "stock", || _ = client.run(NEXT));
    let lost = || stage.cluster.psql("SELECT lost_winners FROM cvmtune.guard");
    assert!(stage.read("reason", "ticket").contains("no longer") && lost() == "1");

    stage
        .cluster
        .psql("CREATE INDEX   anew ON ticket (queue)   WHERE id + 1 <> 0");
    assert!(client.run(NEXT).shape(NEXT).contains("anew"));
    assert_eq!(
        (stage.history(), lost()),
        ("adopted pinned lost regained".into(), "0".into())
    );
}

#[test]
fn a_stored_winner_learns_its_indexes_at_its_first_run() {
    let Some((_stage, mut client)) = adopted() else {
        return;
    };
    client.run(
        "SELECT cvmtune.import_verdicts(cvmtune.export_verdicts() #- '{verdicts,0,stock,lasting_shape}'
             #- '{verdicts,0,winner,candidate,plan,lasting_shape}')",
    );
    client.run(NEXT).run("REINDEX TABLE CONCURRENTLY ticket");
    assert!(client.shape(NEXT).contains("queues"));
}

#[test]
fn every_view_has_the_one_saving() {
    let Some((stage, mut client)) = adopted() else {
        return;
    };
    (0..20).for_each(|_| _ = client.run(NEXT));
    let savings = "SELECT round(s.saved_ms) = ALL (ARRAY[round(b.saved_ms), round(g.saved_seconds * 1e3)]), s.saved_ms > 20 * s.before_ms / 3
        FROM cvmtune.statements s JOIN cvmtune.bands b USING (queryid), cvmtune.guard g WHERE s.verdict = 'adopted'";
    assert_eq!(stage.cluster.psql(savings), "t|t");
}

#[test]
fn an_adoption_has_only_its_own_statement_planned_again() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(TICKETS);
    stage.cluster.psql(
        "CREATE FUNCTION planned_at() RETURNS timestamptz IMMUTABLE LANGUAGE internal AS 'clock_timestamp'",
    );
    let mut client = stage.session();
    client.run(&format!(
        "PREPARE next AS {NEXT}; PREPARE other AS SELECT planned_at()"
    ));
    stage.run_until("ticket", "recommended", || _ = client.run("EXECUTE next"));
    let planned_at = client.text("EXECUTE other");
    stage.read("cvmtune.accept(queryid)", "ticket");
    assert!(client.shape("EXECUTE next").contains("queues"));
    assert_eq!(client.text("EXECUTE other"), planned_at);
}

#[test]
fn no_winner_is_proved_against_a_plan_that_the_clients_do_not_get() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(TICKETS);
    // Like a hint, this changes the client's planning, and leaves no setting for a sample to hold.
    stage.cluster.psql(
        "CREATE FUNCTION hint() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             RETURN CASE WHEN is_replay() THEN 10 ELSE 200000 END; END $$",
    );
    let hinted = "SELECT md5(md5(md5(id::text))) FROM ticket WHERE queue = 98 AND id + 1 <> 0 ORDER BY due LIMIT hint()";
    let mut client = stage.guarded();
    let replays = "SELECT lost_seconds > 0 AND trials_running = 0 FROM cvmtune.guard";
    wait_for("a replay", PATIENCE, || {
        client.run(hinted);
        (stage.cluster.psql(replays) == "t").then_some(())
    });
    assert_eq!(
        stage
            .cluster
            .psql("SELECT trials, adopted + recommended + stock FROM cvmtune.guard"),
        "0|0"
    );
}
