//! A workload with no log at all: the statements that the extension has sampled.

use cvmtune_testkit::{PATIENCE, skip_even_in_ci, wait_for};
use cvmtune_workload::evaluate::Evaluation;
use cvmtune_workload::sources::Weights;
use cvmtune_workload::tune::Tuning;
use postgres::{Client, NoTls};

use crate::support::{Place, slow_under_stock};

const APPLICATION: &str = "
    CREATE ROLE app LOGIN; CREATE ROLE dba LOGIN IN ROLE pg_read_all_stats;
    CREATE ROLE app_replay LOGIN IN ROLE app;
    GRANT SELECT ON few TO app;
    ALTER TABLE few ENABLE ROW LEVEL SECURITY;
    CREATE POLICY tenant ON few USING (kind = current_setting('app.tenant')::int);
    CREATE FUNCTION tagged(unused int, tag char(3)) RETURNS int8 LANGUAGE plpgsql
        AS 'BEGIN RETURN (SELECT count(kind) FROM few WHERE nap(id) AND tag = ''abc'' AND id < 21); END';
    ALTER ROLE app SET cvmtune.mode = recommend;
    ALTER ROLE app SET plpgsql.variable_conflict = use_column";
const SAMPLED: &str = "SELECT count(DISTINCT queryid) FROM cvmtune.samples()";
const SLOW: &str = "SELECT id FROM few WHERE nap(id) AND id > (SELECT 0) AND id < (SELECT $1::int)";

#[test]
fn samples_are_replayed_with_their_types_role_and_settings() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    place.cluster.psql(APPLICATION);
    place.cluster.psql("ALTER FUNCTION nap LEAKPROOF");
    place.publish(0.0, false);
    assert!(
        place
            .run("evaluate --samples")
            .unwrap_err()
            .contains("set cvmtune.mode = recommend")
    );

    let mut app = Client::connect(&(place.cluster.dsn() + " user=app"), NoTls).unwrap();
    app.batch_execute("SET app.tenant = 1; SET app.key = 'hunter2'")
        .unwrap();
    wait_for("a sample of each", PATIENCE, || {
        app.query(SLOW, &[&6]).unwrap();
        app.batch_execute("SELECT tagged(0, 'abc')").unwrap();
        (place.cluster.psql(SAMPLED) == "2").then_some(())
    });

    // The settings may hold secrets, so even a statement's own role needs a grant.
    for role in ["app", "dba"] {
        assert!(
            place
                .run_as(role, "evaluate --samples")
                .unwrap_err()
                .contains("GRANT EXECUTE ON FUNCTION cvmtune.samples")
        );
    }
    place
        .cluster
        .psql("CREATE ROLE other; GRANT EXECUTE ON FUNCTION cvmtune.samples TO dba, other");
    assert_eq!(
        place.cluster.psql(&format!("SET ROLE other; {SAMPLED}")),
        "0"
    );

    let samples = format!("--samples {}", place.admin("dba"));
    let printed = place
        .run_as(
            "app_replay",
            &format!("evaluate {samples} --arms guarded --runs 2 --json"),
        )
        .unwrap();
    let evaluation: Evaluation = serde_json::from_str(&printed).unwrap();
    assert_eq!(evaluation.failed, [], "{printed}");
    let with = |word| {
        evaluation
            .queries
            .iter()
            .find(|it| it.query.sql.contains(word))
            .unwrap()
    };
    assert_eq!(with("count(").query.values, [Some("abc".into())]);
    assert!(with("count(").query.sql.contains("$1::bpchar"), "{printed}");
    assert_eq!(with("$1::integer").row_count, Some(3), "{printed}");
    assert!(!printed.contains("hunter2"), "{printed}");
    let answer = evaluation.answer.unwrap();
    assert!(
        answer.weights == Weights::Extension && answer.saving > Some(0.0),
        "{printed}"
    );

    let for_the_wrong_role = place.run("tune --samples --no-search --apply").unwrap_err();
    assert!(for_the_wrong_role.contains("as in --role app"));
    place
        .cluster
        .psql("GRANT EXECUTE ON FUNCTION cvmtune.search, cvmtune.apply TO dba");
    let tuning: Tuning = place.json_as(
        "app_replay",
        &format!("tune {samples} --no-search --apply --role app"),
    );
    assert_ne!(tuning.applied.unwrap().adopted, [""; 0]);
    let plan = app.query(&format!("EXPLAIN {SLOW}"), &[&6]).unwrap();
    assert!(plan[0].get::<_, &str>(0).contains("Index Scan"), "{plan:?}");
}

#[test]
fn pg_stat_statements_weighs_the_samples_where_it_has_them_all() {
    let Some(mut place) = Place::with_extension(true) else {
        return;
    };
    if place
        .cluster
        .psql("SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_stat_statements'")
        == "0"
    {
        return skip_even_in_ci(
            "pg_stat_statements_weighs_the_samples",
            "this PostgreSQL lacks pg_stat_statements",
        );
    }
    place
        .cluster
        .set("shared_preload_libraries", "cvmtune, pg_stat_statements");
    place.cluster.restart();
    place.cluster.psql(APPLICATION);
    place
        .cluster
        .psql("ALTER TABLE few DISABLE ROW LEVEL SECURITY; CREATE EXTENSION pg_stat_statements");
    let mut app = Client::connect(&(place.cluster.dsn() + " user=app"), NoTls).unwrap();
    let cases = [
        (slow_under_stock("id", 5), Weights::PgStatStatements),
        ("SELECT tagged(0, 'abc')".into(), Weights::Extension),
    ];
    for (count, (sql, weights)) in (1..).zip(cases) {
        wait_for("a sample", PATIENCE, || {
            app.batch_execute(&sql).unwrap();
            (place.cluster.psql(SAMPLED) == count.to_string()).then_some(())
        });
        let answer = place
            .json_as::<Evaluation>(
                "app",
                &format!(
                    "evaluate --samples --arms pgtune --runs 1 {}",
                    place.admin("postgres")
                ),
            )
            .answer
            .unwrap();
        assert_eq!(
            (answer.weights, answer.coverage.is_some()),
            (weights, count == 1)
        );
        assert!(
            answer
                .statements
                .iter()
                .all(|statement| statement.calls > 0)
        );
    }
}
