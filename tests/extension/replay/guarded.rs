//! `cvmtune.mode = guarded` accepts by itself, and what the DBA can grant or forbid it.

use cvmtune_testkit::{PATIENCE, Pooler, wait_for};

use super::stage::{Stage, eager, loops, pairs};
use crate::planner::session::Session;
use crate::support::preloaded;

#[test]
fn a_client_runs_the_stock_plan_until_another_has_won() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.max_trials", "0");
    let (mut client, slow) = (stage.guarded(), pairs("visit", "7"));
    client.run(&format!("PREPARE slow AS {slow}"));
    stage.sample("visit", || _ = client.run("EXECUTE slow"));
    let released = |columns: &str| {
        stage.cluster.psql(&format!(
            "SELECT {columns} FROM cvmtune.statements q, cvmtune.guard g WHERE verdict <> 'observed'"
        ))
    };
    assert_eq!(
        released("verdict, reason, waiting, g.trials"),
        "waiting|cvmtune.max_trials is 0|1|0"
    );
    stage.set("cvmtune.max_trials", "1");
    stage.expect("visit", "adopted");
    assert_eq!(client.counter("calibrated"), 0.0);
    assert!(!loops(&mut client, "EXECUTE slow") && loops(&mut stage.session(), &slow));
    let (mut explaining, notices) = Session::with_notices(&stage.cluster);
    for (mode, count) in [("off", 0), ("guarded", 1)] {
        explaining
            .run(&format!("SET cvmtune.mode = {mode}"))
            .shape(&slow);
        assert_eq!(
            notices
                .try_iter()
                .filter(|it| it.contains("has proved faster"))
                .count(),
            count
        );
    }
    assert_eq!(client.text("EXECUTE slow"), "999");
    // A run that had to wait for a core suspends the winner until a replay has checked it.
    stage.expect("visit", "adopted");
    assert_eq!(
        released("candidate, calls > 2, adopted, g.trials > 3, lost_seconds > 0"),
        "searched|t|1|t|t"
    );
    assert_eq!(
        client.text(&format!(
            "SELECT bool_or(operation ~ 'Nested Loop'), max(note) FROM cvmtune.explain('{slow}') WHERE plan = 'calibrated'"
        )),
        "f|the adopted plan, which is in use"
    );

    assert_eq!(stage.read("cvmtune.undo(queryid)", "visit"), "1");
    assert!(loops(client.run("EXECUTE slow"), "EXECUTE slow"));
}

#[test]
fn a_threshold_that_is_set_and_a_pin_each_keep_the_guard_away() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.set("cvmtune.max_trials", "0");
    let (mut client, slow) = (stage.guarded(), pairs("visit", "7"));
    // This is the default value, and the planner takes the query to cost far less.
    client.run("SET cvmtune.above_cost = 1000").run(&slow);
    assert_eq!(client.text("SELECT count(*) FROM cvmtune.statements"), "0");

    client.run("RESET cvmtune.above_cost");
    stage.sample("visit", || _ = client.run(&slow));
    assert_eq!(stage.read("cvmtune.pin(queryid)", "visit"), "1");
    stage.set("cvmtune.max_trials", "1");
    assert!(stage.expect("visit", "stock").contains("pinned"));
    assert_eq!(stage.read("cvmtune.unpin(queryid)", "visit"), "1");
    stage.run_until("visit", "adopted", || _ = client.run(&slow));
}

#[test]
fn a_winner_has_more_work_mem_only_while_that_is_granted() {
    let Some(stage) = Stage::start() else {
        return;
    };
    // The subquery is hashed only if it fits, and is otherwise scanned for each row.
    let slow = "SELECT count(*), planned_with() FROM visit WHERE id < 200 AND id NOT IN (SELECT -id FROM visit ORDER BY 1)";
    stage.cluster.psql(
        "CREATE FUNCTION folded(text) RETURNS text IMMUTABLE LANGUAGE internal AS 'show_config_by_name';
         CREATE FUNCTION planned_with() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN folded('work_mem'); END $$",
    );
    let mut client = stage.guarded();
    client.run(&format!(
        "SET work_mem = '64kB'; SET cvmtune.max_work_mem = '16MB'; PREPARE slow AS {slow}"
    ));
    stage.sample("visit", || _ = client.run("EXECUTE slow"));
    stage.expect("visit", "adopted");
    assert!(
        stage
            .read("settings", "visit")
            .contains("work_mem = 16384kB")
    );
    let plan = client.text("EXPLAIN ANALYZE EXECUTE slow");
    assert!(
        plan.contains("hashed SubPlan") && plan.contains("quicksort"),
        "{plan}"
    );
    assert_eq!(client.run("DISCARD PLANS").text("EXECUTE slow"), "199|64kB");
    assert_eq!(client.text("SHOW work_mem"), "64kB");

    client.run("SET cvmtune.max_work_mem = '8MB'");
    assert!(!client.shape("EXECUTE slow").contains("hashed SubPlan"));
}

#[test]
fn an_extension_that_edits_finished_plans_edits_the_winner_too() {
    for libraries in ["cvmtune,custom_paths", "custom_paths,cvmtune"] {
        let builder = eager(preloaded()).setting("shared_preload_libraries", libraries);
        let Some(stage) = Stage::start_with(builder.with_stand_in()) else {
            return;
        };
        let (mut client, slow) = (stage.guarded(), pairs("visit", "7"));
        client.run("SET custom_paths.edits_plans = on");
        stage.sample("visit", || _ = client.run(&slow));
        stage.expect("visit", "adopted");
        let plan = client.shape(&slow);
        assert!(
            plan.starts_with("Materialize") && !plan.contains("Nested Loop"),
            "{libraries}: {plan}"
        );
        assert_eq!(client.text(&slow), "999");
    }
}

#[test]
fn a_tenant_behind_a_pooler_gets_its_winner() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE ROLE app; GRANT SELECT ON visit TO app; ALTER TABLE visit ENABLE ROW LEVEL SECURITY;
         CREATE POLICY tenant ON visit USING (current_setting('app.tenant') = 'acme');
         ALTER DATABASE postgres SET cvmtune.mode = guarded",
    );
    let Some(pooler) = Pooler::start(&stage.cluster, "pool_mode = transaction") else {
        return;
    };
    let run = |tenant: &str, verb: &str| {
        let mut client = Session(pooler.connect());
        client.run(&format!(
            "BEGIN; SET LOCAL ROLE app; SET LOCAL app.tenant = {tenant}"
        ));
        let text = client.text(&format!("{verb} {}", pairs("visit", "7")));
        client.run("COMMIT");
        text
    };
    stage.sample("visit", || assert_eq!(run("acme", ""), "999"));
    stage.expect("visit", "adopted");
    assert!(!run("acme", "EXPLAIN").contains("Nested Loop"));
    assert_eq!([run("acme", ""), run("other", "")], ["999", "0"]);
}

#[test]
fn a_serializable_transaction_gets_the_stock_plan_even_from_the_plan_cache() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let (mut client, slow) = (stage.guarded(), pairs("visit", "7"));
    client.run(&format!("PREPARE slow AS {slow}"));
    stage.sample("visit", || _ = client.run("EXECUTE slow"));
    stage.expect("visit", "adopted");
    stage.read("cvmtune.pin(queryid)", "visit");
    for (enter, leave) in [
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", "COMMIT"),
        (
            "BEGIN; SET transaction_isolation = serializable",
            "ROLLBACK",
        ),
        (
            "SELECT set_config('default_transaction_isolation', 'serializable', false)",
            "RESET default_transaction_isolation",
        ),
    ] {
        assert!(!loops(&mut client, "EXECUTE slow"));
        client.run(enter);
        assert!(
            loops(&mut client, "EXECUTE slow") && loops(&mut client, &slow),
            "{enter}"
        );
        client.run(leave).run("EXECUTE slow");
    }
    client.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    assert!(!loops(&mut client, "EXECUTE slow"));
    client.run("COMMIT; SET cvmtune.mode = always; SET cvmtune.above_cost = 0; SET cvmtune.disable = nestloop");
    client.run("SET cvmtune.eta_dm = 0; SET cvmtune.eta_rmp = 0; SET cvmtune.alpha_rmp = 1; SET cvmtune.cache_budget = '1MB'");
    assert!(!loops(&mut client, "EXECUTE slow"));
    assert!(loops(
        client.run("BEGIN ISOLATION LEVEL SERIALIZABLE"),
        "EXECUTE slow"
    ));
}

#[test]
fn a_recursion_gets_nine_tenths_as_deep_as_without_the_library() {
    let Some(mut stage) = Stage::start() else {
        return;
    };
    // The first recurs in the executor, and the second in the planner, which folds the call.
    stage.cluster.psql(
        "CREATE INDEX ON visit (id);
         CREATE FUNCTION by_running(n int) RETURNS int STABLE STRICT LANGUAGE plpgsql AS $$ BEGIN
             RETURN (SELECT coalesce(by_running(nullif(id - 1, 0)), 0) + 1 FROM visit WHERE id = n); END $$;
         CREATE FUNCTION by_planning(n int) RETURNS int IMMUTABLE STRICT LANGUAGE plpgsql AS $$ BEGIN
             EXECUTE format('SELECT by_planning(nullif(%s, 0)) FROM visit WHERE id = 1', n - 1) INTO n; RETURN n; END $$",
    );
    let depths = |stage: &Stage, mode: &str| {
        let mut client = stage.cluster.connect();
        client
            .batch_execute(&format!("SET cvmtune.mode = {mode}"))
            .unwrap();
        ["by_running", "by_planning"].map(|function| {
            let depths = Vec::from_iter(1..5000);
            depths.partition_point(|depth| {
                client
                    .batch_execute(&format!("SELECT {function}({depth})"))
                    .is_ok()
            })
        })
    };
    let modes = ["off", "observe", "always", "recommend", "guarded"];
    let loaded = modes.map(|mode| depths(&stage, mode));
    stage.cluster.set("shared_preload_libraries", "");
    stage.cluster.restart();
    let stock = depths(&stage, "off");
    assert!(
        stock.iter().all(|depth| (100..4999).contains(depth)),
        "{stock:?}"
    );
    println!("{stock:?} without the library, and {loaded:?} under {modes:?}");
    for (mode, loaded) in modes.into_iter().zip(loaded) {
        assert!(
            (0..2).all(|at| 10 * loaded[at] >= 9 * stock[at]),
            "{mode}: {loaded:?} of {stock:?}"
        );
    }
}

#[test]
fn an_undo_outlasts_a_new_band_and_an_older_export() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let (mut client, slow) = (stage.guarded(), pairs("visit", "7"));
    stage.sample("visit", || _ = client.run(&slow));
    stage.expect("visit", "adopted");
    let export = client.text("SELECT cvmtune.export_verdicts()");
    stage.read("cvmtune.undo(queryid)", "visit");
    assert_eq!(
        client.text(&format!("SELECT cvmtune.import_verdicts('{export}')")),
        "0"
    );
    client.run("SET random_page_cost = 8");
    wait_for("a second winner", PATIENCE, || {
        client.run(&slow);
        (stage.read("winners", "visit") == "2").then_some(())
    });
    assert!(loops(client.run(&slow), &slow));
    assert_eq!(stage.read("cvmtune.accept(queryid)", "visit"), "2");
}
