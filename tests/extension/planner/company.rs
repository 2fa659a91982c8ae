//! Errors, nested planning, standbys and other extensions.

use cvmtune_testkit::{Cluster, PATIENCE, wait_for};
use postgres::error::SqlState;

use super::session::{self, DEAR_HASHING, JOIN, Session};
use crate::support;

const SWITCHES: &str = "SELECT string_agg(name, ',') FROM pg_settings WHERE name LIKE 'enable%' AND setting <> boot_val";

/// The planner calls a stable function each time it costs the index scan that uses it.
const SPIED: &str = "EXPLAIN SELECT count(*) FROM b JOIN a ON a.id = b.g + spy()";

/// The function runs `act` only once the stock planning and the planner's own pass are over.
fn start_spying(act: &str) -> Option<(Cluster, Session)> {
    let (cluster, mut session) = session::start()?;
    session.run(&format!(
        "CREATE SEQUENCE calls; SET test.calls_before_passes = 1000000;
         CREATE FUNCTION act() RETURNS void LANGUAGE plpgsql SET enable_hashjoin = on
         AS $$ DECLARE plan text; BEGIN RAISE LOG 'in a % pass', 'scan'; {act}; END $$;
         CREATE FUNCTION spy() RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('calls') > current_setting('test.calls_before_passes')::int THEN PERFORM act(); END IF;
             RETURN 1;
         END $$"
    ));
    session.stock(|session| session.text(SPIED));
    session
        .run("SELECT set_config('test.calls_before_passes', (3 * currval('calls'))::text, false)");
    session.run("SET cvmtune.eta_rmp = 0.01");
    Some((cluster, session))
}

#[test]
fn a_function_can_plan_and_catch_errors_in_mid_pass() {
    let Some((cluster, mut session)) = start_spying(&format!(
        "SET LOCAL cvmtune.mode = off;
         EXECUTE 'EXPLAIN (FORMAT JSON) TABLE a' INTO plan;
         ASSERT (plan::json->0->'Plan'->>'Total Cost')::float8 < 1000, 'the outer planning charged it';
         SET LOCAL cvmtune.mode = always;
         EXECUTE 'EXPLAIN (FORMAT JSON) {JOIN}' INTO plan;
         BEGIN EXECUTE 'SELECT 1 / 0'; EXCEPTION WHEN division_by_zero THEN END"
    )) else { return };
    let plan = session.run("SET cvmtune.eta_dm = 0.01").text(SPIED);
    assert!(cluster.log().contains("in a scan pass"));
    assert_eq!(
        (session.counter("fallbacks"), session.text(SWITCHES)),
        (0.0, String::new())
    );
    assert_eq!(
        session
            .run("SET test.calls_before_passes = 1000000")
            .text(SPIED),
        plan
    );
}

#[test]
fn an_error_in_mid_pass_leaves_the_stock_plan_and_the_transaction() {
    let Some((cluster, mut session)) = start_spying("RAISE division_by_zero") else {
        return;
    };
    let plan = session.run("BEGIN").text(SPIED);
    assert!(
        cluster
            .log()
            .contains("using the stock plan, as the calibrated planning failed (22012")
    );
    session.run("SET test.calls_before_passes = 1000000");
    assert_eq!(plan, session.stock(|session| session.text(SPIED)));
    assert_eq!(
        (
            session.counter("fallbacks"),
            session.run("COMMIT").text(SWITCHES)
        ),
        (1.0, String::new())
    );
}

#[test]
fn a_cancel_in_mid_pass_ends_the_statement() {
    let Some((cluster, mut session)) =
        start_spying("PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(60)")
    else {
        return;
    };
    assert_eq!(*session.error(SPIED).code(), SqlState::QUERY_CANCELED);
    assert!(cluster.log().contains("in a scan pass"));
    session
        .run(DEAR_HASHING)
        .assert_new_plan_and_stock_rows(JOIN);
}

#[test]
fn timeouts_among_the_join_passes_leave_no_setting() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    let joins: String = (0..7)
        .map(|at| format!(" JOIN a t{at} USING (v)"))
        .collect();
    session.run(DEAR_HASHING).run("SET enable_memoize = off");
    let (mut timeout_ms, mut timeouts_among_passes) = (1, 0);
    // The timeout closes in on the second planning, however fast this machine is.
    wait_for("20 timeouts among the passes", PATIENCE, || {
        let passes = session.counter("passes");
        let outcome = session.0.batch_execute(&format!(
            "SET LOCAL statement_timeout = {timeout_ms}; EXPLAIN SELECT FROM b {joins}"
        ));
        // A timeout that fires as the statement ends cancels the next.
        let _ = session.0.batch_execute("SELECT");
        match outcome {
            Ok(()) => timeout_ms = timeout_ms * 2 / 3 + 1,
            Err(error) => {
                assert_eq!(error.code(), Some(&SqlState::QUERY_CANCELED));
                timeouts_among_passes += u32::from(session.counter("passes") > passes + 100.0);
                timeout_ms += timeout_ms / 8 + 1;
            }
        }
        assert_eq!(session.text(SWITCHES), "enable_memoize");
        (timeouts_among_passes == 20).then_some(())
    });
    session.assert_new_plan_and_stock_rows(JOIN);
}

#[test]
fn an_error_in_planning_reaches_the_client_as_it_was_raised() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run("CREATE FUNCTION refuses() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING ERRCODE = 'U0001', TABLE = 't'; END $$");
    for mode in ["off", "observe", "always"] {
        let error = session
            .run(&format!("SET cvmtune.mode = {mode}"))
            .error("SELECT refuses()");
        assert_eq!((error.code().code(), error.table()), ("U0001", Some("t")));
        assert!(error.where_().unwrap().contains("refuses()"));
    }
}

#[test]
fn a_hot_standby_plans_and_explains() {
    let Some((mut cluster, _)) = session::start() else {
        return;
    };
    cluster.stop();
    std::fs::write(cluster.data_dir().join("standby.signal"), "").unwrap();
    cluster.resume();
    let mut session = Session::always(&cluster);
    assert_eq!(session.text("SELECT pg_is_in_recovery()"), "t");
    session
        .run(DEAR_HASHING)
        .assert_new_plan_and_stock_rows(JOIN);
    assert_eq!(session.notes(JOIN), "");
}

#[test]
fn postgres_fdw_still_pushes_joins_down() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session.run(&format!(
        "CREATE EXTENSION postgres_fdw; CREATE SCHEMA far;
         CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', dbname 'postgres', use_remote_estimate 'on');
         CREATE USER MAPPING FOR postgres SERVER itself;
         IMPORT FOREIGN SCHEMA public LIMIT TO (a, b) FROM SERVER itself INTO far",
        cluster.data_dir().display()
    ));
    let join = "SELECT x.id, c.g FROM far.a x JOIN far.b y ON y.id = x.v JOIN a c ON c.v = x.id WHERE x.g < 50";
    let plan = session
        .run(DEAR_HASHING)
        .assert_new_plan_and_stock_rows(join);
    assert!(plan.contains("Relations: (a x) INNER JOIN (b y)"), "{plan}");
    assert!(session.notes(join).contains("foreign table"));
    for ending in [
        "AND now() < '2001-01-01'",
        "AND now() > '2001-01-01'",
        "FOR UPDATE OF c",
    ] {
        session.assert_stock_rows(&format!("{join} {ending}"));
    }
}

#[test]
fn other_extensions_work_in_either_load_order() {
    for libraries in [
        "cvmtune,custom_paths,pg_stat_statements,auto_explain",
        "auto_explain,pg_stat_statements,custom_paths,cvmtune",
    ] {
        let builder = support::preloaded()
            .setting("shared_preload_libraries", libraries)
            .with_stand_in();
        let builder = builder
            .setting("pg_stat_statements.track_planning", "on")
            .setting("auto_explain.log_min_duration", "0");
        let Some((cluster, mut session)) = session::start_with(builder) else {
            return;
        };
        session
            .run("CREATE EXTENSION pg_stat_statements")
            .run(DEAR_HASHING)
            .run(JOIN);
        assert_eq!(
            session
                .text("SELECT calls FROM pg_stat_statements WHERE query LIKE 'SELECT sum(a.v)%'"),
            "1"
        );
        wait_for("auto_explain to log the plan", PATIENCE, || {
            cluster.log().contains("Merge Join").then_some(())
        });

        for query in [
            "SELECT sum(custom.g) FROM a custom JOIN b USING (v) WHERE custom.g > 3",
            "SELECT sum(joined.g) FROM a JOIN b joined USING (v) JOIN a c USING (v)",
        ] {
            session.run("SET cvmtune.eta_rmp = 1e-4");
            assert!(
                session.shape(query).contains("Custom Scan (PassThrough)"),
                "{libraries}: {query}"
            );
            assert!(session.notes(query).contains("custom path"));
            session.assert_stock_rows(query);
            session.run(DEAR_HASHING).assert_stock_rows(query);
        }
        cluster.assert_no_crash();
    }
}
