//! Reaching a verdict, and keeping to it.

use std::time::Duration;

use cvmtune_testkit::{PATIENCE, wait_for};

use super::stage::{CANDIDATE, STOCK, Stage, learn, query, slowed, usual};
use crate::planner::session::Session;
use crate::support;

#[test]
fn a_faster_plan_is_adopted_logged_and_then_planned_once() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    let ran = stage.favour_the_candidate().adopt(&mut session, &usual());
    assert!(ran.len() <= 20 && ran[..3] == [STOCK; 3], "{ran:?}");
    let trials = ran.iter().filter(|plan| *plan == CANDIDATE).count();
    assert_eq!(
        stage.latest(&format!(
            "candidate, runs, trials, stock_ms >= {0}, candidate_ms BETWEEN 60 AND {0}",
            slowed(400)
        )),
        format!("units|{}|{trials}|t|t", ran.len())
    );
    let log = stage.cluster.log();
    assert!(log.contains("verdict adopted, as the candidate was clearly faster"));
    assert!(!log.contains("array_agg"), "the log has the query's text");

    let mut other = stage.session();
    assert_eq!(
        [usual(), query("2050")].map(|sql| other.text(&sql)),
        [CANDIDATE; 2]
    );
    assert_eq!(
        [other.counter("copied"), other.counter("calibrated")],
        [0.0, 2.0]
    );
    assert_eq!(
        other.text("SELECT adopted, saved_seconds > 0, trials_running FROM cvmtune.guard"),
        "1|t|0"
    );
    assert!(other.shape(&usual()).contains("Index Scan using a_v"));

    // The verdict has its own units, and no say under a session's own costs.
    assert_eq!(
        other.run("SET cvmtune.units = off").text(&usual()),
        CANDIDATE
    );
    assert_eq!(
        other.run("SET random_page_cost = 4.01").text(&usual()),
        STOCK
    );
    stage.cluster.set("cvmtune.enabled", "off");
    stage.cluster.reload();
    assert_eq!(stage.session().text(&usual()), STOCK);
}

#[test]
fn a_slower_plan_is_dropped_and_stock_is_then_planned_once() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    let ran = stage.naps(100, 2000).settle(&mut session, &usual());
    assert_eq!(ran, [STOCK, STOCK, STOCK, CANDIDATE]);
    assert_eq!(
        stage.latest("verdict, reason, lost_ms > 1000"),
        "stock|the candidate was clearly slower|t"
    );
    let mut other = stage.session();
    assert_eq!(other.text(&usual()), STOCK);
    assert_eq!(
        [other.counter("copied"), other.counter("calibrated")],
        [0.0, 0.0]
    );
}

#[test]
fn other_constants_and_other_roles_do_not_share_a_verdict() {
    let Some((stage, mut session)) = Stage::adopted() else {
        return;
    };
    assert_eq!(session.text(&query("19000")), STOCK);
    assert_eq!(session.text(&usual()), CANDIDATE);
    assert_eq!(
        stage
            .cluster
            .psql("SELECT verdict, bands FROM cvmtune.queries"),
        "adopted|2"
    );

    session.run(&format!("CREATE ROLE ann; PREPARE p AS {}", usual()));
    assert_eq!(session.text("EXECUTE p"), CANDIDATE);
    assert_eq!(session.run("SET ROLE ann").text("EXECUTE p"), STOCK);
}

#[test]
fn jit_follows_the_stock_cost_though_stock_is_not_planned() {
    let Some((stage, mut session)) = Stage::adopted() else {
        return;
    };
    if session
        .run("SET jit = on")
        .text("SELECT pg_jit_available()")
        != "t"
    {
        return cvmtune_testkit::skip_even_in_ci(
            "jit_follows_the_stock_cost",
            "this server has no JIT",
        );
    }
    let stock_cost: f64 = stage.latest("stock_cost").parse().unwrap();
    for (threshold, is_compiled) in [(stock_cost - 1.0, true), (stock_cost + 1.0, false)] {
        let plan = session
            .run(&format!("SET jit_above_cost = {threshold}"))
            .text(&format!("EXPLAIN {}", usual()));
        assert!(plan.contains("Index Scan using a_v"));
        assert_eq!(plan.contains("JIT:"), is_compiled, "{plan}");
    }
}

#[test]
fn a_trial_that_times_out_fails_or_is_terminated_counts_against_the_candidate() {
    let Some(stage) = Stage::start() else { return };
    for (action, code, reason) in [
        ("SELECT pg_sleep(600)", Some("57014"), "cancelled"),
        ("SELECT 1 / 0", Some("22012"), "failed"),
        (
            "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(9)",
            None,
            "cancelled",
        ),
    ] {
        stage
            .script(CANDIDATE, action)
            .cluster
            .psql("SELECT cvmtune.reset()");
        let mut session = stage.session();
        learn(session.run("SET statement_timeout = '3s'"), &usual());
        let error = session.0.batch_execute(&usual()).unwrap_err();
        assert!(code.is_none_or(|code| error.code().unwrap().code() == code));
        wait_for(reason, PATIENCE, || {
            stage.latest("reason").contains(reason).then_some(())
        });
        assert_eq!(stage.session().text(&usual()), STOCK);
        assert_eq!(
            stage
                .cluster
                .psql("SELECT trials_running FROM cvmtune.guard"),
            "0"
        );
    }
    stage.cluster.assert_no_crash();
}

#[test]
fn a_trial_that_waits_for_a_lock_is_not_counted() {
    let Some(stage) = Stage::start() else { return };
    let (mut session, mut holder) = (stage.session(), stage.session());
    stage.script(CANDIDATE, "SELECT pg_advisory_xact_lock(1)");
    learn(&mut session, &usual());
    holder.run("SELECT pg_advisory_lock(1)");
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(session.text(&usual()), CANDIDATE));
        wait_for("a wait", PATIENCE, || {
            (holder.number("SELECT count(*) FROM pg_locks WHERE NOT granted") > 0.0).then_some(())
        });
        holder.run("SELECT pg_sleep(1); SELECT pg_advisory_unlock(1)");
    });
    assert_eq!(
        stage.latest("verdict, trials, candidate_ms, lost_ms"),
        "trying|1||0"
    );
}

#[test]
fn a_half_read_result_and_explain_analyze_are_not_finished_runs() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    let rows = "SELECT id FROM a WHERE v <= 2000";
    for _ in 0..6 {
        let mut transaction = session.0.transaction().unwrap();
        let portal = transaction.bind(rows, &[]).unwrap();
        assert_eq!(transaction.query_portal(&portal, 10).unwrap().len(), 10);
        drop((portal, transaction));
        session.run(&format!("EXPLAIN ANALYZE {rows}"));
    }
    assert_eq!(stage.latest("verdict, runs, stock_ms"), "learning|6|");
    for _ in 0..4 {
        let mut transaction = session.0.transaction().unwrap();
        let portal = transaction.bind(rows, &[]).unwrap();
        while !transaction.query_portal(&portal, 500).unwrap().is_empty() {}
    }
    assert_eq!(stage.latest("trials"), "1");

    // As a driver does that wants one value.
    for _ in 0..4 {
        let mut transaction = session.0.transaction().unwrap();
        let portal = transaction.bind(&usual(), &[]).unwrap();
        transaction.query_portal(&portal, 1).unwrap();
    }
    assert_eq!(stage.latest("runs, trials"), "4|1");
}

#[test]
fn the_time_that_a_slow_reader_takes_is_left_out() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    for _ in 0..2 {
        let rows = session
            .0
            .query_raw("SELECT repeat(pad, 51), id FROM a WHERE v <= 2000", [0; 0])
            .unwrap();
        std::thread::sleep(Duration::from_secs(3));
        assert_eq!(
            postgres::fallible_iterator::FallibleIterator::count(rows).unwrap(),
            1999
        );
    }
    assert_eq!(stage.latest("runs, stock_ms < 2500"), "2|t");
}

#[test]
fn a_winner_that_slows_is_withdrawn() {
    let Some((stage, mut session)) = Stage::adopted() else {
        return;
    };
    stage.naps(1, slowed(2500));
    assert_eq!(
        [(); 3].map(|()| session.text(&usual())),
        [CANDIDATE, CANDIDATE, STOCK]
    );
    assert_eq!(
        stage.latest("verdict, reason"),
        "learning|the adopted plan became slower than stock's was"
    );
}

#[test]
fn observe_lists_the_statements_whose_plan_would_change() {
    let builder =
        support::preloaded().setting("shared_preload_libraries", "cvmtune, pg_stat_statements");
    let Some(stage) = Stage::start_with(builder) else {
        return;
    };
    let mut session = Session(stage.cluster.connect());
    session.run("CREATE EXTENSION pg_stat_statements");
    let joined = "SELECT verdict FROM cvmtune.queries JOIN pg_stat_statements USING (dbid, userid, queryid) WHERE query LIKE 'SELECT act(%'";
    wait_for("an observation", PATIENCE, || {
        assert_eq!(session.text(&usual()), STOCK);
        (stage
            .cluster
            .psql(&format!("SET cvmtune.mode = off; {joined}"))
            == "observed")
            .then_some(())
    });
    stage.session().run(&usual());
    assert_eq!(stage.cluster.psql(joined), "learning");
}

#[test]
fn a_plan_that_was_timed_elsewhere_can_be_handed_over() {
    let Some(stage) = Stage::start() else { return };
    let join = "SELECT count(*) FROM a JOIN b ON b.id = a.v";
    let mut tuner = Session(stage.cluster.connect());
    assert!(
        tuner
            .run("SET cvmtune.mode = off")
            .shape(join)
            .contains("Hash Join")
    );
    tuner.run("SET cvmtune.mode = always; SET cvmtune.penalty_scale = 0; SET cvmtune.units = off; SET cvmtune.avoid_join = hashjoin");
    let tuned = tuner.shape(join);
    assert!(!tuned.contains("Hash Join"), "{tuned}");
    assert_eq!(tuner.text("SELECT cvmtune.adopt(cvmtune.last_plan(), 9000, 5000), cvmtune.last_plan(), current_setting('enable_hashjoin')"), "t||on");
    assert_eq!(tuner.counter("passes"), 0.0);

    let mut session = stage.session();
    assert_eq!(session.shape(join), tuned);
    session.assert_stock_rows(join);
    assert_eq!(stage.latest("verdict, candidate, runs"), "adopted|tuned|1");
}
