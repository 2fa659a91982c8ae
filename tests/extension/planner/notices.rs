//! A function that runs in planning runs again in the second one, and the client must not hear it.

use super::session::{self, Session};

#[test]
fn a_client_gets_the_notices_of_one_planning() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session.run(
        "CREATE FUNCTION loud(fails bool) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             RAISE WARNING 'warning'; RAISE INFO 'info';
             IF fails AND NOT current_setting('enable_hashjoin')::bool THEN RAISE 'in the second planning'; END IF;
             RETURN (SELECT min(id) FROM b);
         END $$",
    );
    let (mut session, notices) = Session::with_notices(&cluster);
    session.run(session::ZERO).run(session::ALWAYS);
    session.run("SET cvmtune.disable = hashjoin; SET cvmtune.debug_observe_all = on");
    for (mode, fails, counter) in [
        ("always", false, "calibrated"),
        ("always", true, "fallbacks"),
        ("observe", false, "observed"),
    ] {
        let before = session.counter(counter);
        session.run(&format!(
            "SET cvmtune.mode = {mode}; SELECT * FROM a WHERE id = loud({fails})"
        ));
        assert!(session.counter(counter) > before, "{counter}");
        session.run("DO $$ BEGIN RAISE NOTICE 'later'; END $$");
        assert_eq!(
            Vec::from_iter(notices.try_iter()),
            ["warning", "info", "later"],
            "{counter}"
        );
    }
}

#[test]
fn explain_says_when_the_prices_chose_the_plan_and_nothing_else_does() {
    use super::session::{ALWAYS, DEAR_HASHING, JOIN, ZERO};
    let Some((cluster, _)) = super::session::start() else {
        return;
    };
    let (mut session, notices) = Session::with_notices(&cluster);
    let explain = format!("EXPLAIN {JOIN}");
    session.run(ZERO).run(ALWAYS).run(&explain);
    session.run(DEAR_HASHING).run(JOIN);
    assert_eq!(notices.try_iter().count(), 0);
    session.run(&format!("PREPARE it AS {JOIN}; EXECUTE it"));
    for sql in [&explain, "EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE it"] {
        session.run(sql);
        let said = Vec::from_iter(notices.try_iter());
        assert!(
            matches!(&said[..], [one] if one.starts_with("cvmtune chose this plan, by its prices")),
            "{said:?}"
        );
    }
}
