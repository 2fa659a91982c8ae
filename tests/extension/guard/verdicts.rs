//! Who runs an adopted plan, and what stops it.

use std::time::Duration;

use cvmtune_testkit::{Cluster, PATIENCE, wait_for};

use super::stage::{CANDIDATE, STOCK, Stage, query, slowed, usual};
use crate::planner::session::Session;
use crate::support;

#[test]
fn an_adopted_plan_is_logged_and_runs_with_its_own_units() {
    let Some((stage, _)) = Stage::adopted() else {
        return;
    };
    let log = stage.cluster.log();
    assert!(log.contains("): adopted, as cvmtune tune found it faster"));
    assert!(!log.contains("array_agg"), "the log has the query's text");

    let mut other = stage.session();
    assert_eq!(
        [usual(), query("2050")].map(|sql| other.text(&sql)),
        [CANDIDATE; 2]
    );
    assert_eq!(
        other.text("SELECT adopted, saved_seconds FROM cvmtune.guard"),
        "1|0",
        "no client has timed the stock plan"
    );
    assert!(other.shape(&usual()).contains("Index Scan using a_v"));
    assert_eq!(
        other.run("SET cvmtune.units = off").text(&usual()),
        CANDIDATE
    );
    for setting in ["random_page_cost = 4.01", "cvmtune.above_cost = 1e6"] {
        let ran = stage
            .session()
            .run(&format!("SET {setting}"))
            .text(&usual());
        assert_eq!(ran, STOCK, "{setting}");
    }
    stage.cluster.set("cvmtune.enabled", "off");
    stage.cluster.reload();
    assert_eq!(stage.session().text(&usual()), STOCK);
}

#[test]
fn other_constants_and_other_roles_do_not_share_a_verdict() {
    let Some((_stage, mut session)) = Stage::adopted() else {
        return;
    };
    for (limit, plan) in [("2000", CANDIDATE), ("19000", STOCK), ("2000", CANDIDATE)] {
        assert_eq!(session.text(&query(limit)), plan);
    }
    session.run(&format!("CREATE ROLE ann; PREPARE p AS {}", usual()));
    assert_eq!(session.text("EXECUTE p"), CANDIDATE);
    assert_eq!(session.run("SET ROLE ann").text("EXECUTE p"), STOCK);
}

#[test]
fn jit_follows_the_stock_cost() {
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
fn one_run_that_is_far_slower_times_out_or_fails_stops_a_winner() {
    let Some(stage) = Stage::start() else { return };
    for (action, code, verdict) in [
        ("SELECT pg_sleep(0.5)", None, "waiting"),
        ("SELECT pg_sleep(600)", Some("57014"), "waiting"),
        ("SELECT 1 / 0", Some("22012"), "stock"),
    ] {
        let mut session = stage.session();
        stage.script(CANDIDATE, "SELECT 1");
        stage.adopt_at(session.run("SELECT cvmtune.reset()"), &usual(), [400, 100]);
        stage.script(CANDIDATE, action);
        session.run(&format!("SET statement_timeout = {}", slowed(4000)));
        let error = session.0.batch_execute(&usual()).err();
        assert_eq!(error.as_ref().map(|it| it.code().unwrap().code()), code);
        assert_eq!(stage.latest("verdict"), verdict, "{action}");
        assert_eq!(session.text(&usual()), STOCK, "{action}");
    }
    stage.cluster.assert_no_crash();
}

#[test]
fn a_run_that_waits_for_a_lock_is_not_held_against_its_plan() {
    let Some(stage) = Stage::start() else { return };
    let (mut session, mut holder) = (stage.session(), stage.session());
    stage.adopt_at(&mut session, &usual(), [400, 100]);
    stage.script(CANDIDATE, "SELECT pg_advisory_xact_lock(1)");
    holder.run("SELECT pg_advisory_lock(1)");
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(session.text(&usual()), CANDIDATE));
        wait_for("a wait", PATIENCE, || {
            (holder.number("SELECT count(*) FROM pg_locks WHERE NOT granted") > 0.0).then_some(())
        });
        holder.run("SELECT pg_sleep(1); SELECT pg_advisory_unlock(1)");
    });
    assert_eq!(stage.latest("verdict, runs"), "adopted|0");
}

#[test]
fn a_slow_reader_and_explain_analyze_are_not_timed_and_a_half_read_result_is() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    let rows = "SELECT repeat(pad, 51), id FROM a WHERE v <= 2000";
    stage.adopt_at(&mut session, rows, [2500, 100]);
    let mut transaction = session.0.transaction().unwrap();
    let portal = transaction.bind(rows, &[]).unwrap();
    assert_eq!(transaction.query_portal(&portal, 10).unwrap().len(), 10);
    drop((portal, transaction));
    session.run(&format!("EXPLAIN ANALYZE {rows}"));
    assert_eq!(stage.latest("runs"), "1");

    let unread = session.0.query_raw(rows, [0; 0]).unwrap();
    std::thread::sleep(Duration::from_secs(4));
    let count = postgres::fallible_iterator::FallibleIterator::count(unread);
    assert_eq!(count.unwrap(), 1999);
    assert_eq!(stage.latest("verdict, runs"), "adopted|2");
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
    let joined = "SELECT verdict FROM cvmtune.statements JOIN pg_stat_statements s USING (dbid, userid, queryid) WHERE s.query LIKE 'SELECT act(%'";
    let verdict = || (stage.cluster).psql(&format!("SET cvmtune.mode = off; {joined}"));
    wait_for("an observation", PATIENCE, || {
        assert_eq!(session.text(&usual()), STOCK);
        (verdict() == "observed").then_some(())
    });
    stage.script(STOCK, "SELECT pg_sleep(0.01)");
    stage.session().run(&usual());
    assert_eq!(verdict(), "learning");
}

#[test]
fn a_plan_without_a_method_can_be_a_winner() {
    let Some(stage) = Stage::start() else { return };
    let (mut session, join) = (
        stage.session(),
        "SELECT count(*) FROM a JOIN b ON b.id = a.v",
    );
    assert!(session.shape(join).contains("Hash Join"));
    session.run("SET cvmtune.penalty_scale = 0; SET cvmtune.units = off; SET cvmtune.disable = ' HashJoin, jit'");
    stage.adopt(session.run("SELECT cvmtune.reset()"), join);
    assert_eq!(session.text("SHOW enable_hashjoin"), "on");
    assert_eq!(session.counter("passes"), 0.0);

    let mut session = stage.session();
    assert!(!session.shape(join).contains("Hash Join"));
    session.assert_stock_rows(join);
    assert_eq!(stage.latest("verdict, candidate, runs"), "adopted|tuned|1");
    let refusal = stage.session().error("SET cvmtune.disable = 'loops'");
    assert!(refusal.hint().unwrap().contains("nestloop"));
}

#[test]
fn without_preloading_the_stock_plans_run_and_a_warning_says_why() {
    let Some(stage) = Stage::start_with(Cluster::builder()) else {
        return;
    };
    let mut session = stage.session();
    session.run("LOAD 'cvmtune'");
    assert!((0..3).all(|_| session.text(&usual()) == STOCK));
    let warning = "keeps the stock plans, as it is not in shared_preload_libraries";
    assert_eq!(stage.cluster.log().matches(warning).count(), 1);
    let refusal = session.error("SELECT cvmtune.reset()");
    assert!(refusal.message().contains("shared_preload_libraries"));
}
