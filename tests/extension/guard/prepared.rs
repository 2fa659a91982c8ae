//! Plans that are cached: prepared statements, PL/pgSQL and SQL functions.

use cvmtune_testkit::{PATIENCE, wait_for};

use super::stage::{CANDIDATE, STOCK, Stage, discards_caches, keeps_plans, query, usual};

const DROP: &str = "SELECT cvmtune.pin(queryid, 'stock') FROM cvmtune.queries";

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
fn a_cached_plan_takes_part_and_stops_when_another_session_drops_it() {
    let Some(stage) = Stage::start() else { return };
    stage.favour_the_candidate();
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
        assert!(
            discards_caches() || learner.counter("copied") <= 2.0,
            "{call} is planned for each run"
        );

        // A session that has the stock plan cached learns of the verdict by running it once more.
        assert_eq!([(); 2].map(|()| other.text(call))[1], CANDIDATE, "{call}");
        stage.cluster.psql(DROP);
        assert_eq!(other.text(call), STOCK, "{call}");
    }
}

#[test]
fn a_generic_plan_stops_even_inside_an_open_transaction() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    let [_, (definition, call), ..] = cached_ways();
    session
        .run("SET plan_cache_mode = force_generic_plan")
        .run(&definition);
    stage.favour_the_candidate().adopt(&mut session, call);
    assert_eq!(session.run(call).run("BEGIN").text(call), CANDIDATE);
    stage.cluster.psql(DROP);
    assert_eq!(session.text(call), STOCK);
}

#[test]
fn a_sql_function_that_keeps_its_plan_runs_a_slow_trial_once() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    session.run(&format!(
        "CREATE FUNCTION s(int) RETURNS text LANGUAGE sql AS $$ {} $$",
        query("2000 AND id <> $1")
    ));
    session.run("SET plan_cache_mode = force_generic_plan");
    stage.naps(100, 2000);
    session.run("SELECT s(0) FROM generate_series(1, 3)");
    let ran = session.lines("SELECT s(0) FROM generate_series(1, 6)");
    assert_eq!(
        ran.iter().filter(|plan| *plan == CANDIDATE).count(),
        1,
        "{ran:?}"
    );
}

#[test]
fn bound_parameters_keep_their_own_values_through_trials() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    let statement = session
        .0
        .prepare("SELECT count(pad) FROM a WHERE v <= $1")
        .unwrap();
    for mode in ["force_custom_plan", "auto", "force_generic_plan"] {
        session.run(&format!(
            "SELECT cvmtune.reset(); SET plan_cache_mode = {mode}"
        ));
        for limit in 2000..2030 {
            let count: i64 = session.0.query_one(&statement, &[&limit]).unwrap().get(0);
            assert_eq!(count, i64::from(limit) - 1);
        }
    }
    assert_ne!(stage.cluster.psql("SELECT trials FROM cvmtune.guard"), "0");
}

#[test]
fn dropping_the_index_of_a_plan_on_trial_is_safe() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    stage.favour_the_candidate();
    session.run(&format!("PREPARE p AS {}", usual()));
    assert!((0..6).any(|_| session.text("EXECUTE p") == CANDIDATE));
    stage.cluster.psql("DROP INDEX a_v");
    assert!((0..4).all(|_| session.text("EXECUTE p") == STOCK));
    stage.cluster.assert_no_crash();
}

#[test]
fn a_turn_comes_back_from_a_session_that_is_ended_while_its_executor_starts() {
    if !keeps_plans("a_turn_comes_back") {
        return;
    }
    let Some(stage) = Stage::start() else { return };
    let (mut session, mut holder) = (stage.session(), stage.session());
    stage.favour_the_candidate();
    session.run(&format!("PREPARE p AS {}", usual()));
    assert!((0..6).any(|_| session.text("EXECUTE p") == CANDIDATE));
    holder.run("BEGIN; REINDEX INDEX a_v");
    let turns = |count| {
        wait_for("turns", PATIENCE, || {
            (stage
                .cluster
                .psql("SELECT trials_running FROM cvmtune.guard")
                == count)
                .then_some(())
        })
    };
    std::thread::scope(|scope| {
        scope.spawn(|| session.0.batch_execute("EXECUTE p").unwrap_err());
        turns("1");
        holder.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query = 'EXECUTE p'",
        );
    });
    turns("0");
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
    stage
        .favour_the_candidate()
        .adopt(&mut session, "SELECT s(0)");
    stage.naps(0, 0);
    let sizes = session.lines(
        "SELECT size FROM (SELECT n, s(0), CASE n WHEN 2 THEN cvmtune.reset() END,
             CASE WHEN n IN (100, 600) THEN (SELECT sum(total_bytes) + n FROM pg_backend_memory_contexts) END size
         FROM generate_series(1, 600) n OFFSET 0) calls WHERE size > 0",
    );
    let [early, late] = [0, 1].map(|at| sizes[at].parse::<f64>().unwrap());
    assert!(late - early < 1e6, "{sizes:?}");
    assert!(!stage.cluster.log().contains("CONTEXT"));
}
