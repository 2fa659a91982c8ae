//! Plans that are cached: prepared statements, PL/pgSQL and SQL functions.

use super::stage::{CANDIDATE, STOCK, Stage, keeps_plans, query, usual};

const DROP: &str = "SELECT cvmtune.pin(queryid, 'stock') FROM cvmtune.statements";

/// The usual query, with a plan that is cached in each of the ways that there are.
fn cached_ways() -> [(String, &'static str); 4] {
    let generic = query("2000 AND id <> $1");
    [
        (format!("PREPARE p AS {}", usual()), "EXECUTE p"),
        (format!("PREPARE g (int) AS {generic}"), "EXECUTE g (0)"),
        (
            format!(
                "CREATE OR REPLACE FUNCTION f(int) RETURNS text LANGUAGE plpgsql AS $$ DECLARE ran text; BEGIN {generic} INTO ran; RETURN ran; END $$"
            ),
            "SELECT f(0)",
        ),
        (
            format!(
                "CREATE OR REPLACE FUNCTION l(int) RETURNS text LANGUAGE plpgsql AS $$ DECLARE ran text; BEGIN FOR ran IN {generic} LOOP END LOOP; RETURN ran; END $$"
            ),
            "SELECT l(0)",
        ),
    ]
}

#[test]
fn a_cached_plan_follows_an_adoption_and_stops_when_another_session_drops_it() {
    let Some(stage) = Stage::start() else { return };
    for (definition, call) in cached_ways() {
        stage.cluster.psql("SELECT cvmtune.reset()");
        let [mut learner, mut other] = [(); 2].map(|()| stage.session());
        for session in [&mut learner, &mut other] {
            session
                .run("SET plan_cache_mode = force_generic_plan")
                .run(&definition);
        }
        assert_eq!(other.text(call), STOCK);
        stage.adopt(&mut learner, call);
        assert_eq!(other.text(call), CANDIDATE, "{call}");
        stage.cluster.psql(DROP);
        assert_eq!(other.text(call), STOCK, "{call}");
    }
}

#[test]
fn inside_an_open_transaction_a_dropped_plan_runs_at_most_once_more() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    let [_, (definition, call), ..] = cached_ways();
    session
        .run("SET plan_cache_mode = force_generic_plan")
        .run(&definition);
    stage.adopt(&mut session, call);
    assert_eq!(session.run(call).run("BEGIN").text(call), CANDIDATE);
    stage.cluster.psql(DROP);
    assert_eq!(session.run(call).text(call), STOCK);
}

#[test]
fn dropping_the_index_of_a_winner_is_safe() {
    let Some((stage, mut session)) = Stage::adopted() else {
        return;
    };
    session.run(&format!("PREPARE p AS {}", usual()));
    assert_eq!(session.text("EXECUTE p"), CANDIDATE);
    stage.cluster.psql("DROP INDEX a_v");
    assert_eq!(session.text("EXECUTE p"), STOCK);
    stage.cluster.assert_no_crash();
}

#[test]
fn a_function_whose_plan_is_dropped_does_not_grow_and_its_text_is_not_logged() {
    if !keeps_plans("a_function_whose_plan_is_dropped") {
        return;
    }
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    session.run(&format!(
        "CREATE FUNCTION s(int) RETURNS text LANGUAGE sql AS $$ {} $$",
        query("2000 AND id <> $1")
    ));
    session.run("SET plan_cache_mode = force_generic_plan");
    stage.adopt(&mut session, "SELECT s(0)");
    let known = stage.cluster.log().len();
    let sizes = session.lines(
        "SELECT size FROM (SELECT n, s(0), CASE n WHEN 2 THEN cvmtune.reset() END,
             CASE WHEN n IN (100, 600) THEN (SELECT sum(total_bytes) + n FROM pg_backend_memory_contexts) END size
         FROM generate_series(1, 600) n OFFSET 0) calls WHERE size > 0",
    );
    let [early, late] = [0, 1].map(|at| sizes[at].parse::<f64>().unwrap());
    assert!(late - early < 1e6, "{sizes:?}");
    assert!(!stage.cluster.log()[known..].contains("CONTEXT"));
}
