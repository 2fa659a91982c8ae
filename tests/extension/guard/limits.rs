//! The limits on the damage that trials can do.

use std::sync::Barrier;

use cvmtune_testkit::{Cluster, PATIENCE, wait_for};

use super::stage::{CANDIDATE, STOCK, Stage, learn, query, slowed, usual};
use crate::support;

#[test]
fn fifty_clients_meet_a_plan_twenty_times_slower_once_or_twice() {
    let Some(stage) = Stage::start() else { return };
    stage.naps(250, 5000);
    let ready = Barrier::new(50);
    let client = |number: usize| {
        let mut session = stage.session();
        // Half of them with a cached generic plan.
        session.run(&format!(
            "SET plan_cache_mode = force_generic_plan; PREPARE p AS {}",
            usual()
        ));
        let sql = if number.is_multiple_of(2) {
            usual()
        } else {
            "EXECUTE p".into()
        };
        ready.wait();
        let mut trials = 0;
        wait_for("a verdict", PATIENCE, || {
            trials += usize::from(session.text(&sql) == CANDIDATE);
            let state = session.text("SELECT stock, trials_running FROM cvmtune.guard");
            assert!(state.ends_with(['0', '1']), "{state}");
            state.starts_with('1').then_some(())
        });
        assert_eq!(session.text(&sql), STOCK);
        trials
    };
    let trials: usize = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..50)
            .map(|number| scope.spawn(move || client(number)))
            .collect();
        clients
            .into_iter()
            .map(|client| client.join().unwrap())
            .sum()
    });
    assert!((1..=2).contains(&trials), "{trials}");
    assert_eq!(stage.latest("trials"), trials.to_string());
}

#[test]
fn the_server_runs_two_trials_at_once() {
    let Some(stage) = Stage::start() else { return };
    let mut holder = stage.session();
    stage.script(CANDIDATE, "SELECT pg_advisory_xact_lock_shared(1)");
    let queries = ["2000", "2000 AND id > 0", "2000 AND g >= 0"].map(query);
    queries.iter().for_each(|sql| learn(&mut holder, sql));
    holder.run("SELECT pg_advisory_lock(1)");
    std::thread::scope(|scope| {
        for (running, sql) in [(1.0, &queries[0]), (2.0, &queries[1])] {
            let mut session = stage.session();
            scope.spawn(move || assert_eq!(session.text(sql), CANDIDATE));
            wait_for("a trial", PATIENCE, || {
                (holder.number("SELECT trials_running FROM cvmtune.guard") == running).then_some(())
            });
            assert_eq!(holder.text(sql), STOCK);
        }
        assert_eq!(holder.text(&queries[2]), STOCK);
        holder.run("SELECT pg_advisory_unlock(1)");
    });
    assert_eq!(holder.text(&queries[2]), CANDIDATE);
}

#[test]
fn a_statement_that_writes_or_locks_rows_gets_no_trial() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    session.run("CREATE TABLE log (plan text)");
    session.run("CREATE FUNCTION note(text) RETURNS text LANGUAGE sql AS 'INSERT INTO log VALUES ($1) RETURNING plan'");
    stage.script(STOCK, "INSERT INTO log VALUES ('by a function')");
    for sql in [
        usual(),
        "SELECT note(max(pad)) FROM a WHERE v <= 2000".into(),
        "UPDATE b SET g = g WHERE id IN (SELECT id FROM a WHERE v <= 2000)".into(),
        "SELECT count(*) FROM (SELECT id FROM a WHERE v <= 2000 FOR SHARE) locked".into(),
        "WITH w AS (DELETE FROM log) SELECT max(pad) FROM a WHERE v <= 2000".into(),
    ] {
        session.run("SELECT cvmtune.reset(); BEGIN; INSERT INTO log VALUES ('earlier')");
        (0..6).for_each(|_| _ = session.run(&sql));
        session.run("COMMIT");
        assert_eq!(
            stage.latest("verdict, reason, runs, trials"),
            "stock|it writes or locks rows|6|0",
            "{sql}"
        );
    }
}

#[test]
fn each_limit_holds_trials_back_and_is_named() {
    let Some(mut stage) = Stage::start() else {
        return;
    };
    stage.naps(slowed(1100), 0);
    let timeout = format!("statement_timeout = {}", slowed(3000));
    learn(&mut stage.session(), &usual());
    for (setting, words) in [
        (&*timeout, "statement_timeout"),
        ("cvmtune.trial_max_time = '1ms'", "trial_max_time"),
        ("cvmtune.trial_delay = '1h'", "trial_delay"),
    ] {
        stage.naps(
            if words == "statement_timeout" {
                slowed(1100)
            } else {
                5
            },
            0,
        );
        assert_eq!(
            stage
                .session()
                .run(&format!("SET {setting}"))
                .text(&usual()),
            STOCK
        );
        assert!(stage.latest("verdict, reason").contains(words));
    }
    stage.heart = None;
    std::fs::remove_file(stage.cluster.segment()).unwrap();
    support::wait_for_state(&mut stage.cluster.connect(), "holding");
    assert_eq!(stage.session().text(&usual()), STOCK);
    assert_eq!(
        stage.latest("verdict, reason"),
        "waiting|no trials while the state is holding"
    );
    stage.heart = Some(super::stage::Heart::beat_for(&stage.cluster));
    assert_eq!(stage.session().text(&usual()), CANDIDATE);
}

#[test]
fn cheap_statements_take_no_room_and_a_flood_leaves_the_verdicts() {
    let builder = support::preloaded().setting("cvmtune.max_verdicts", "32");
    let Some(stage) = Stage::start_with(builder) else {
        return;
    };
    let mut session = stage.session();
    stage.favour_the_candidate().adopt(&mut session, &usual());
    session.run("SELECT * FROM a WHERE id = 1");
    assert_eq!(
        stage.cluster.psql("SELECT count(*) FROM cvmtune.bands"),
        "1"
    );
    for terms in 0..100 {
        session.run(&format!("SELECT max(v{}) FROM b", " + g".repeat(terms)));
    }
    assert_eq!(
        stage
            .cluster
            .psql("SELECT count(*), (SELECT evictions FROM cvmtune.guard) FROM cvmtune.bands"),
        "32|69"
    );
    assert_eq!(session.text(&usual()), CANDIDATE);
}

#[test]
fn without_preloading_only_a_sessions_own_table_works() {
    let Some(stage) = Stage::start_with(Cluster::builder()) else {
        return;
    };
    let mut session = stage.session();
    session.run("LOAD 'cvmtune'");
    assert!((0..6).all(|_| session.text(&usual()) == STOCK));
    assert_eq!(
        stage
            .cluster
            .log()
            .matches("SET cvmtune.verdicts = session")
            .count(),
        1
    );
    assert!(
        session
            .error("SELECT cvmtune.reset()")
            .message()
            .contains("shared_preload_libraries")
    );
    learn(session.run("SET cvmtune.verdicts = session"), &usual());
    assert_eq!(session.text(&usual()), CANDIDATE);
    assert_eq!(session.text("SELECT trials FROM cvmtune.queries"), "1");
}
