//! `cvmtune queries`.

use cvmtune_testkit::{PATIENCE, wait_for};
use serde_json::Value;

use crate::support::Place;

/// The planner takes the three columns to be independent, and so expects one row on each side.
const DATA: &str = "
    CREATE TABLE visit AS SELECT g AS id, g % 40 AS a, g % 40 AS b, g % 40 AS c FROM generate_series(1, 40000) g;
    CREATE INDEX ON visit (a, b, c);
    ANALYZE visit;
    CREATE ROLE clerk LOGIN";
const SLOW: &str = "SELECT count(*), '\u{1b}[2J' FROM visit v JOIN visit w ON w.id = v.id + 40
    WHERE (v.a, v.b, v.c, w.a, w.b, w.c) = (7, 7, 7, 7, 7, 7)";

#[test]
fn a_recommendation_is_listed_shown_accepted_and_undone() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    assert!(
        place
            .run("queries")
            .unwrap()
            .starts_with("No statement has been slow")
    );
    for (name, value) in [
        ("trial_delay", "0"),
        ("replay_cpu_share", "1"),
        ("replay_nice", "0"),
    ] {
        place.cluster.set(&format!("cvmtune.{name}"), value);
    }
    place.cluster.reload();
    place.cluster.psql(DATA);
    let mut client = place.cluster.connect();
    client
        .batch_execute("SET cvmtune.mode = recommend")
        .unwrap();
    let first = || place.json::<Value>("queries")["statements"][0].clone();
    let queryid = wait_for("a recommendation", PATIENCE, || {
        client.batch_execute(SLOW).unwrap();
        let first = first();
        first["queryid"]
            .as_i64()
            .filter(|_| first["verdict"] == "recommended")
    });

    let (list, full) = (
        place.run("queries").unwrap(),
        place.run(&format!("queries {queryid}")).unwrap(),
    );
    assert!(
        list.contains(&queryid.to_string()) && list.contains("SELECT count(*)"),
        "{list}"
    );
    for part in ["jit = off", "Nested Loop", "The winning plan:", "--accept"] {
        assert!(full.contains(part), "{full}");
    }
    assert!(!(list + &full).contains('\u{1b}'));

    let refusal = place
        .run_as("clerk", &format!("queries {queryid} --accept"))
        .unwrap_err();
    assert!(refusal.contains("GRANT EXECUTE"), "{refusal}");
    let refusal = place
        .run(&format!("queries {queryid} --accept --role clerk"))
        .unwrap_err();
    assert!(refusal.contains("has a recommended plan"), "{refusal}");
    for (flag, verdict) in [("--accept", "adopted"), ("--undo", "recommended")] {
        place.run(&format!("queries {queryid} {flag}")).unwrap();
        assert_eq!(first()["verdict"], verdict);
    }
    assert!(
        place
            .run("queries -5")
            .unwrap_err()
            .contains("no statement -5")
    );

    place
        .cluster
        .psql("DROP EXTENSION cvmtune; CREATE EXTENSION cvmtune VERSION '0.1.0'");
    assert!(
        place
            .run("queries")
            .unwrap_err()
            .contains("ALTER EXTENSION cvmtune UPDATE")
    );
}
