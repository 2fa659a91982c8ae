//! What the guard keeps of each statement, and for how many.

use cvmtune_testkit::{PATIENCE, wait_for};

use super::stage::{Stage, eager, loops, pairs};
use crate::support::preloaded;

const SHOWN: &str =
    "query, verdict, reason, calls, total_ms, stock_plan, winning_plan, finding, settings";

#[test]
fn the_texts_the_totals_and_the_history_survive_a_restart_without_any_value() {
    let Some(mut stage) = Stage::start() else {
        return;
    };
    let (mut client, slow) = (
        stage.guarded(),
        pairs("visit", "7") + " AND 'hunter2' > v.a::text",
    );
    stage.sample("visit", || _ = client.run(&slow));
    stage.expect("visit", "adopted");
    stage.read("cvmtune.undo(queryid), cvmtune.accept(queryid)", "visit");
    let events = "SELECT string_agg(event || ':' || (winner_ms < stock_ms), ' ' ORDER BY happened_at) FROM cvmtune.history";
    assert_eq!(
        stage.cluster.psql(events),
        "adopted:true undone:true accepted:true"
    );
    let logged = stage.cluster.psql(
        "SELECT format('query %s (database %s, role %s, stock cost %s): %s, as %s; the new plan took ', queryid, dbid, userid, round(stock_cost), event, cause)
         FROM cvmtune.history WHERE event = 'undone'",
    );
    assert!(stage.cluster.log().contains(&logged), "{logged}");

    let all =
        |stage: &Stage| stage.read(SHOWN, "visit") + &stage.cluster.psql("TABLE cvmtune.history");
    let before = all(&stage);
    assert!(before.contains("Nested Loop"), "{before}");
    stage.cluster.restart();
    assert_eq!(all(&stage), before);

    let path = stage
        .cluster
        .data_dir()
        .join("pg_stat/cvmtune_statements.json");
    assert!(!std::fs::read_to_string(&path).unwrap().contains("hunter2"));
    stage.cluster.stop();
    std::fs::write(&path, "{").unwrap();
    stage.cluster.resume();
    assert!(stage.cluster.log().contains("cvmtune_statements.refused"));
    assert_eq!(
        stage
            .cluster
            .psql("SELECT verdict, query FROM cvmtune.statements"),
        "adopted|"
    );
    assert!(!loops(&mut stage.guarded(), &slow));
}

#[test]
fn a_winner_s_runs_take_no_exclusive_lock() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let (mut client, slow) = (stage.guarded(), pairs("visit", "7"));
    stage.sample("visit", || _ = client.run(&slow));
    stage.expect("visit", "adopted");
    stage.read("cvmtune.pin(queryid)", "visit");
    // A new sample takes one, and is due ten times a second, so the runs must fit between two.
    wait_for("five runs without one", PATIENCE, || {
        let before = client.counter("exclusive_locks");
        assert!(before > 0.0);
        (0..5).for_each(|_| _ = client.run(&slow));
        (client.counter("exclusive_locks") == before).then_some(())
    });
}

#[test]
fn each_tenant_gets_a_winner_and_the_later_ones_need_fewer_trials() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let mut client = stage.guarded();
    let trials = Vec::from_iter((1..=3).map(|tenant| {
        client.run(&format!("CREATE SCHEMA tenant{tenant} CREATE VIEW visits AS TABLE public.visit; SET search_path = tenant{tenant}"));
        let word = format!("tenant{tenant}");
        stage.sample(&word, || _ = client.run(&pairs("visits", "7")));
        stage.expect(&word, "adopted");
        stage.read("trials", &word).parse::<u32>().unwrap()
    }));
    assert!(trials[1].min(trials[2]) < trials[0], "{trials:?}");
}

#[test]
fn what_a_full_table_drops_is_counted() {
    let builder = eager(preloaded()).setting("cvmtune.max_statements", "32");
    let Some(stage) = Stage::start_with(builder.setting("cvmtune.max_verdicts", "32")) else {
        return;
    };
    let mut client = stage.guarded();
    for columns in 0..100 {
        let sql = format!(
            "SELECT pg_sleep(0.005){} FROM visit LIMIT 1",
            ", a".repeat(columns)
        );
        // A wait for a core can hide one run's time.
        client.run(&sql).run(&sql).run(&sql);
    }
    assert_eq!(
        stage
            .cluster
            .psql("SELECT learning, evictions FROM cvmtune.guard"),
        "64|36"
    );
}

#[test]
fn a_requested_search_waits_neither_for_the_delay_nor_for_its_share() {
    let builder = eager(preloaded()).setting("cvmtune.trial_delay", "1h");
    let Some(stage) = Stage::start_with(builder.setting("cvmtune.replay_cpu_share", "0.001"))
    else {
        return;
    };
    let mut client = stage.session();
    stage.sample("visit", || _ = client.run(&pairs("visit", "7")));
    assert_eq!(
        stage.read("verdict, cvmtune.search(queryid)", "visit"),
        "waiting|1"
    );
    stage.expect("visit", "recommended");
    assert_eq!(stage.read("cvmtune.apply(queryid)", "visit"), "1");
    assert!(!loops(&mut client, &pairs("visit", "7")));
}
