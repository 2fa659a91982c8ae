//! Errors, nested planning, standbys and other extensions.

use cvmtune_testkit::{Cluster, PATIENCE, wait_for};
use postgres::error::SqlState;

use super::session::{self, DEAR_HASHING, JOIN, Session};
use crate::support;

const SWITCHES: &str = "SELECT string_agg(name, ',') FROM pg_settings WHERE name LIKE 'enable%' AND setting <> boot_val";

/// A function that runs whenever a path is made for `a.id = b.v` through the index, as a
/// function's selectivity is estimated each time. `test.act` is what it does in mid-pass.
const IN_A_PASS: &str = "
    CREATE FUNCTION spy() RETURNS int STABLE LANGUAGE plpgsql SET enable_sort = on AS $$
    BEGIN
        IF current_setting('enable_hashjoin') = 'off' THEN
            RAISE LOG 'in a pass';
            EXECUTE current_setting('test.act');
        END IF;
        RETURN 1;
    END $$";
const SPIED: &str = "SELECT count(*) FROM b JOIN a ON a.id = b.g + spy() WHERE a.pad <> b.pad";

fn start_spying(act: &str) -> Option<(Cluster, Session)> {
    let (cluster, mut session) = session::start()?;
    session
        .run(IN_A_PASS)
        .run(&format!("SET test.act = $act${act}$act$"))
        .run("SET cvmtune.eta_rmp = 0.01");
    Some((cluster, session))
}

#[test]
fn planning_in_mid_pass_sees_the_users_switches() {
    let act = format!(
        "DO $$ DECLARE plan text; BEGIN
        EXECUTE 'EXPLAIN (FORMAT JSON) {JOIN}' INTO plan; ASSERT plan ~ 'Hash Join';
        BEGIN PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN END; END $$"
    );
    let Some((cluster, mut session)) = start_spying(&act) else {
        return;
    };
    // Without statements of its own that a stable function may not run.
    session.run("CREATE FUNCTION act() RETURNS void VOLATILE LANGUAGE plpgsql AS $$ BEGIN EXECUTE current_setting('test.inner'); END $$");
    session.run(&format!(
        "SET test.inner = $act${act}$act$; SET test.act = 'SELECT act()'"
    ));
    let expected = session.stock(|session| session.text(SPIED));
    assert_eq!(session.text(SPIED), expected);
    assert!(cluster.log().contains("in a pass"));
    assert_eq!(
        (session.counter("fallbacks"), session.text(SWITCHES)),
        (0.0, String::new())
    );
}

#[test]
fn an_error_in_mid_pass_leaves_the_stock_plan_and_no_setting() {
    let Some((cluster, mut session)) = start_spying("SELECT fails()") else {
        return;
    };
    session.run("CREATE FUNCTION fails() RETURNS int LANGUAGE sql SET enable_hashjoin = on AS 'SELECT 1 / (random() * 0)::int'");
    let explain = format!("EXPLAIN {SPIED}");
    assert_eq!(
        session.run("BEGIN").text(&explain),
        session.stock(|session| session.text(&explain))
    );
    assert!(
        cluster
            .log()
            .contains("using the stock plan, as the calibrated planning failed (22012")
    );
    assert_eq!(
        (
            session.counter("fallbacks"),
            session.run("COMMIT").text(SWITCHES)
        ),
        (1.0, String::new())
    );
}

#[test]
fn a_timeout_in_mid_pass_ends_the_statement_and_leaves_no_setting() {
    let Some((cluster, mut session)) = start_spying("SELECT pg_sleep(600)") else {
        return;
    };
    let error = session.run("SET statement_timeout = '3s'").error(SPIED);
    assert_eq!(*error.code(), SqlState::QUERY_CANCELED);
    assert!(cluster.log().contains("in a pass"));
    assert_eq!(session.run("RESET statement_timeout").text(SWITCHES), "");
    session
        .run(DEAR_HASHING)
        .assert_new_plan_and_stock_rows(JOIN);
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
