//! The settings that decide which plan runs.

use cvmtune_testkit::{Cluster, PATIENCE, wait_for};

use super::session::{self, ALWAYS, DEAR_HASHING, JOIN, Session, ZERO};
use crate::support;

fn is_stock(session: &mut Session, query: &str) -> bool {
    session.shape(query).contains("Hash Join")
}

#[test]
fn by_default_it_observes_and_runs_the_stock_plan() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    let mut session = Session(cluster.connect());
    assert_eq!(session.text("SHOW cvmtune.mode"), "observe");
    session.run(ZERO).run(DEAR_HASHING);
    session.shape("SELECT max(pad) FROM b");
    assert_eq!(session.counter("observed"), 0.0, "it is below above_cost");

    session.run("SET cvmtune.above_cost = 100");
    let runs = format!("EXPLAIN {JOIN};").repeat(100);
    assert_eq!(session.text(&runs).matches("Hash Join").count(), 100);
    let observed = session.counter("observed");
    // Each observation is followed by a pause of a hundred times its length.
    assert!((1.0..50.0).contains(&observed), "{observed}");
    assert_eq!(
        (
            session.counter("would_change"),
            session.counter("calibrated")
        ),
        (observed, 0.0)
    );
}

#[test]
fn the_live_parameters_are_used_and_a_setting_overrides_each() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    cluster.psql("CREATE ROLE app LOGIN; GRANT SELECT ON a, b TO app; ALTER ROLE app SET cvmtune.mode = always");
    let mut session = Session(
        postgres::Client::connect(
            &cluster.dsn().replace("user=postgres", "user=app"),
            postgres::NoTls,
        )
        .unwrap(),
    );
    session.run("SET cvmtune.above_cost = 0; SET cvmtune.cache_budget = '64kB'");
    assert!(is_stock(&mut session, JOIN) && session.notes(JOIN).contains("no parameters"));
    support::publish(&cluster.segment(), 1000.0);
    support::wait_for_alpha_rmp(&mut session.0, 1000.0);
    assert!(!is_stock(&mut session, JOIN));
    assert!(is_stock(session.run("SET cvmtune.alpha_rmp = 0"), JOIN));
    assert_eq!(
        session.text("SELECT name, value FROM cvmtune.parameters WHERE source = 'setting'"),
        "cache_budget_bytes|65536\nalpha_rmp|0"
    );
}

#[test]
fn load_and_four_settings_are_enough() {
    let Some(cluster) = support::start(session::quiet(Cluster::builder())) else {
        return;
    };
    cluster.psql(&format!("DROP EXTENSION cvmtune; {}", session::TABLES));
    let mut session = Session(cluster.connect());
    assert!(!is_stock(
        session
            .run("LOAD 'cvmtune'")
            .run(ZERO)
            .run(ALWAYS)
            .run(DEAR_HASHING),
        JOIN
    ));
}

#[test]
fn the_switch_reaches_prepared_statements_and_overrides_the_mode() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session
        .run(DEAR_HASHING)
        .run(&format!("PREPARE q AS {JOIN}; EXECUTE q"));
    for (value, expects_stock) in [("off", true), ("on", false)] {
        assert_eq!(is_stock(&mut session, "EXECUTE q"), !expects_stock);
        cluster.set("cvmtune.enabled", value);
        cluster.reload();
        wait_for("the reload", PATIENCE, || {
            (session.text("SHOW cvmtune.enabled") == value).then_some(())
        });
        assert_eq!(is_stock(&mut session, "EXECUTE q"), expects_stock);
        assert_eq!(
            session.notes(JOIN).contains("cvmtune.enabled is off"),
            expects_stock
        );
    }
    assert!(
        session
            .error("SET cvmtune.enabled = off")
            .message()
            .contains("cannot be changed now")
    );
    assert!(is_stock(
        session.run("SET cvmtune.eta_rmp = 0"),
        "EXECUTE q"
    ));
}

#[test]
fn a_cheap_statement_keeps_its_plan_and_soon_is_not_copied() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session
        .run(DEAR_HASHING)
        .run("SET cvmtune.above_cost = 2000");
    assert!(
        is_stock(&mut session, JOIN) && session.notes(JOIN).contains("below cvmtune.above_cost")
    );
    let before = session.counter("copied");
    for id in 0..100 {
        session.run(&format!(
            "SELECT * FROM a WHERE id = {id} AND pad <> 'it''s {id}'"
        ));
    }
    assert_eq!(
        (
            session.counter("copied") - before,
            session.counter("calibrated")
        ),
        (8.0, 0.0)
    );

    // One that turns out dear is calibrated from its next run on, and then for good.
    let range = |end: u32| format!("SELECT sum(a.g) FROM a JOIN b USING (v) WHERE a.id < {end}");
    session.run("SET cvmtune.above_cost = 600");
    for end in [[9; 10], [20_000, 9, 9, 9, 9, 9, 9, 9, 9, 9]].concat() {
        session.shape(&range(end));
    }
    assert!(!is_stock(&mut session, &range(20_000)));
    assert!(is_stock(
        session.run("SET cvmtune.above_cost = -1"),
        &range(20_000)
    ));
}

#[test]
fn jit_follows_the_stock_cost() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session.run("SET cvmtune.eta_dm = 1; SET jit = on; SET debug_print_plan = on; SET client_min_messages = log");
    let query = "SELECT g FROM a WHERE v = 0";
    assert!(session.plan(query)["Total Cost"].as_f64().unwrap() > 1e6);
    // Not every build has the JIT's library, so the plan's flags are read from the log.
    for (threshold, is_wanted) in [(1e5, false), (1.0, true)] {
        session
            .run(&format!("SET jit_above_cost = {threshold}"))
            .shape(query);
        let log = cluster.log();
        let flags = log
            .rsplit_once(":jitFlags")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap();
        assert_eq!(flags != "0", is_wanted);
    }
}

#[test]
fn the_choice_between_generic_and_custom_plans_is_stocks() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    // Stock's generic plan for the first is the cheaper, and for the second the dearer.
    let choices = |session: &mut Session| {
        session.run("DEALLOCATE ALL; PREPARE x(int) AS SELECT * FROM a WHERE id < $1; PREPARE y(int) AS SELECT * FROM a WHERE id < $1");
        session.run(&"EXPLAIN EXECUTE x(15000); EXPLAIN EXECUTE y(10);".repeat(9));
        session.text("SELECT generic_plans FROM pg_prepared_statements WHERE name IN ('x', 'y') ORDER BY name")
    };
    assert_eq!(session.stock(choices), "4\n0");
    // At 400 only x's custom plans are above the threshold, and at 100 its generic plan too.
    for above_cost in [0, 100, 400] {
        session.run(&format!("SET cvmtune.eta_dm = 1; SET cvmtune.eta_rmp = 10; SET cvmtune.above_cost = {above_cost}"));
        assert_eq!(choices(&mut session), "4\n0");
    }
    // The dangerous mix: cheap custom plans for a statement whose generic plan alone is charged.
    session.run("SET cvmtune.above_cost = 0; PREPARE z(int) AS SELECT * FROM a WHERE id < $1; SET cvmtune.mode = off");
    session
        .run(&"EXPLAIN EXECUTE z(15000);".repeat(5))
        .run(ALWAYS)
        .run(&"EXPLAIN EXECUTE z(15000);".repeat(4));
    assert_eq!(
        session.text("SELECT generic_plans FROM pg_prepared_statements WHERE name = 'z'"),
        "4"
    );
}

#[test]
fn a_statement_that_is_slow_to_plan_is_not_observed() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run("CREATE FUNCTION slow(s float8) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(s); RETURN 1; END $$");
    session.run("SET cvmtune.mode = observe; SET cvmtune.above_cost = 100");
    session.run("SELECT count(*) FROM a WHERE v > slow(0.3)");
    session
        .run("SET statement_timeout = '10s'")
        .run("SELECT count(*) FROM a WHERE v > slow(0.11)");
    assert_eq!(session.counter("observed"), 0.0);
}

#[test]
fn cheap_custom_plans_do_not_hide_a_dear_generic_one() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run("SET cvmtune.above_cost = 100; SET plan_cache_mode = force_custom_plan; PREPARE q(int) AS SELECT * FROM a WHERE id < $1");
    for _ in 0..12 {
        session.run("EXECUTE q(3)");
    }
    session
        .run("SET plan_cache_mode = force_generic_plan")
        .run("EXECUTE q(3)");
    assert_eq!(session.counter("calibrated"), 1.0);
}
