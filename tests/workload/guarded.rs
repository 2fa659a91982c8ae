//! The arms that need the extension.

use cvmtune_testkit::{PATIENCE, wait_for};
use cvmtune_workload::evaluate::{Arm, Evaluation};
use cvmtune_workload::runner::Agreement;

use crate::support::{Place, slow_under_stock, ties_under_a_limit};

#[test]
fn the_guard_learns_in_private_for_a_role_without_privileges() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    place.publish(1e-9, true);
    place
        .cluster
        .psql("CREATE ROLE reader LOGIN; GRANT SELECT ON few TO reader");
    place.write(
        "q.sql",
        &(slow_under_stock("kind", 5) + "SELECT pg_sleep(0.3)"),
    );
    let printed = place
        .run_as(
            "reader",
            "evaluate q.sql --memory 32GiB --runs 2 --details --save result.json",
        )
        .unwrap();
    for words in [
        "Noise floor",
        "Always on",
        "After learning",
        "Hindsight",
        "adopted measured units",
        "Learning took",
    ] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    let evaluation: Evaluation = serde_json::from_str(&place.read("result.json")).unwrap();
    assert!(evaluation.unavailable.is_empty());

    let [changed, cheap] = &evaluation.queries[..] else {
        panic!("{evaluation:?}")
    };
    let plans: Vec<_> = changed.arms.values().map(|times| times.plan).collect();
    assert_eq!(plans, [0, 0, 1, 1, 1, 0, 1, 1]);
    assert_eq!(changed.rows, Agreement::Agree);
    assert_eq!(cheap.learning.as_ref().unwrap().verdict, None);
    let is_shared = |arm| cheap.arms[&arm].shared_with.is_some();
    assert!(
        [Arm::Pgtune, Arm::Units, Arm::Penalties, Arm::Both]
            .into_iter()
            .any(is_shared)
    );
    assert!(![Arm::StockAgain, Arm::Guarded].into_iter().any(is_shared));
    let learning = evaluation.totals.learning.unwrap();
    assert_eq!((learning.adopted, learning.unsettled), (1, 0));
    assert!(learning.executions > 3 && evaluation.totals.hindsight.is_some());
    assert_eq!(
        place
            .cluster
            .psql("SELECT count(*) FROM cvmtune.statements WHERE verdict <> 'observed'"),
        "0"
    );
}

#[test]
fn each_missing_piece_costs_only_the_arms_that_need_it() {
    let Some(place) = Place::with_extension(false) else {
        return;
    };
    place.write("q.sql", &slow_under_stock("kind", 5));
    let evaluate = || place.json::<Evaluation>("evaluate q.sql --memory 32GiB --runs 1");
    let unavailable = evaluate().unavailable;
    assert_eq!(unavailable.len(), 4);
    assert!(unavailable[&Arm::Guarded].contains("start the daemon"));

    place.publish(1e-2, false);
    let evaluation = evaluate();
    assert_eq!(
        evaluation.unavailable.keys().collect::<Vec<_>>(),
        [&Arm::Units, &Arm::Both]
    );
    assert!(evaluation.unavailable[&Arm::Units].contains("cvmtune settings measure"));
    assert_eq!(
        evaluation.queries[0]
            .learning
            .as_ref()
            .unwrap()
            .verdict
            .as_deref(),
        Some("adopted")
    );

    place.publish(1e-2, true);
    place
        .cluster
        .psql("ALTER DATABASE postgres SET random_page_cost = 5");
    let evaluation: Evaluation = place.json("evaluate q.sql --runs 1 --arms units");
    assert!(evaluation.unavailable[&Arm::Units].starts_with("random_page_cost is set"));
}

#[test]
fn a_statement_inside_a_function_is_searched_too_and_a_fast_one_is_left_alone() {
    let Some(place) = Place::with_extension(false) else {
        return;
    };
    place.publish(1e-9, true);
    place.cluster.psql(&format!(
        "CREATE FUNCTION kinds() RETURNS SETOF int STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY {} END $$",
        slow_under_stock("kind", 5)
    ));
    place.write("q.sql", "SELECT * FROM kinds()");
    let verdict = || {
        let evaluation: Evaluation = place.json("evaluate q.sql --arms guarded --runs 1");
        evaluation.queries[0].learning.clone().unwrap().verdict
    };
    assert_eq!(verdict().as_deref(), Some("adopted"));
    place
        .cluster
        .psql("ALTER ROLE postgres SET cvmtune.sample_min_time = '1min'");
    assert_eq!(verdict(), None);
}

#[test]
fn the_guard_delivers_what_evaluate_has_promised() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    for (name, value) in [("trial_delay", "0"), ("replay_cpu_share", "1")] {
        place.cluster.set(&format!("cvmtune.{name}"), value);
    }
    place.cluster.reload();
    place.publish(1e-9, true);
    let with_a_list = |length: usize| {
        let list = Vec::from_iter((0..length).map(|at| format!("-{at}"))).join(", ");
        slow_under_stock("kind", 5).replace(';', &format!(" AND id + 0 NOT IN ({list});"))
    };
    let queries = [
        with_a_list(2),
        with_a_list(3),
        ties_under_a_limit(),
        "SELECT count(*) FROM few WHERE nap(id);".into(),
        slow_under_stock("random() < 2", 5),
    ];
    place.write("q.sql", &queries.concat());
    let evaluation: Evaluation = place.json("evaluate q.sql --arms guarded --runs 3");
    let promised = Vec::from_iter(
        (evaluation.queries.iter()).map(|it| it.learning.clone().unwrap().verdict.unwrap()),
    );
    assert_eq!(
        promised,
        ["adopted", "adopted", "recommended", "stock", "skipped"]
    );
    for (query, verdict) in evaluation.queries.iter().zip(&promised) {
        let is_counted_as_a_gain = query.arms[&Arm::Guarded].plan != query.arms[&Arm::Stock].plan;
        assert_eq!(is_counted_as_a_gain, verdict == "adopted");
    }

    let mut app = place.cluster.connect();
    app.batch_execute("SET cvmtune.mode = guarded").unwrap();
    let verdicts = "SELECT string_agg(verdict, ' ' ORDER BY verdict) FROM cvmtune.statements WHERE query ~ 'nap'";
    wait_for("the same verdicts", PATIENCE, || {
        app.batch_execute(&queries.concat()).unwrap();
        (place.cluster.psql(verdicts) == "adopted recommended skipped stock").then_some(())
    });
    let unseen_length = app
        .query(&format!("EXPLAIN {}", with_a_list(4)), &[])
        .unwrap();
    assert!(unseen_length[0].get::<_, &str>(0).starts_with("Index Scan"));
}
