//! `cvmtune queries`.

use cvmtune_client::connection;
use cvmtune_client::extension::Extension;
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
        list.contains(&queryid.to_string()) && list.contains("SELECT … FROM (public.visit v"),
        "{list}"
    );
    assert!(
        list.starts_with("Since the server started, slow statements have taken"),
        "{list}"
    );
    assert!(list.contains("CREATE STATISTICS"), "{list}");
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
    let full = place.run(&format!("queries {queryid}")).unwrap();
    for event in ["Z recommended, as", "Z accepted, as", "Z undone, as"] {
        assert!(full.contains(event), "{full}");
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

#[test]
fn a_byte_that_is_not_utf_8_costs_only_its_own_sample() {
    let Some(place) = Place::with_extension(true) else {
        return;
    };
    place
        .cluster
        .psql("CREATE DATABASE old ENCODING SQL_ASCII TEMPLATE template0");
    let dsn = format!("{} dbname=old", place.cluster.dsn());
    // The synthetic statements have LATIN1's ö in a name and in a constant, and the last only in its rows.
    let script = [
        &b"CREATE EXTENSION cvmtune; CREATE ROLE app LOGIN IN ROLE pg_read_all_stats;
           GRANT EXECUTE ON FUNCTION cvmtune.samples TO app;
           CREATE TABLE town AS SELECT g AS id, 1 AS \"malm\xF6\", '\xF6' AS name FROM generate_series(1, 300000) g;
           GRANT SELECT ON town TO app; ANALYZE town;
           SET SESSION AUTHORIZATION app; SET cvmtune.mode = recommend;"[..],
        &b"SELECT sum(\"malm\xF6\") FROM town; SELECT max(id) FROM town WHERE name <> 'Malm\xF6';
           SELECT min(name) FROM town WHERE name <> 'Malm\xC3\xB6';".repeat(30),
    ];
    std::fs::write(place.path("old.sql"), script.concat()).unwrap();
    let mut psql = place.cluster.program("psql");
    psql.args([&dsn, "--set=ON_ERROR_STOP=1"])
        .env("PGCLIENTENCODING", "SQL_ASCII");
    let output = psql
        .stdin(std::fs::File::open(place.path("old.sql")).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");

    let run = |arguments: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_cvmtune"));
        command
            .args(arguments.split(' '))
            .args(["--json", "--dsn", &format!("{dsn} user=app")]);
        let output = command
            .arg("--config")
            .arg(place.path("config.toml"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let listed = run("queries")["statements"].to_string();
    assert!(
        listed.contains("malm\u{FFFD}") && listed.contains("max(id)"),
        "{listed}"
    );

    let evaluation = run("evaluate --samples --arms pgtune --runs 1");
    let all = |key: &str| evaluation[key].as_array().unwrap();
    let has = |item: &Value, words| item.to_string().contains(words);
    assert!(
        all("failed").is_empty() && all("queries").iter().all(|it| has(it, "Malmö")),
        "{evaluation}"
    );
    assert_eq!(
        all("skipped")
            .iter()
            .filter(|it| has(it, "not UTF-8"))
            .count(),
        2,
        "{evaluation}"
    );

    // This is what the daemon polls.
    let mut server = connection::connect(&dsn.into()).unwrap();
    assert!(Extension::read(&mut server.client).unwrap().guard.is_some());
}

#[test]
fn evaluate_has_the_same_findings_without_the_extension() {
    let place = Place::without_extension();
    place.cluster.psql(DATA);
    place.write("one.sql", "SELECT * FROM visit WHERE id = 7");
    place.cluster.psql(
        "INSERT INTO visit SELECT g, 0, 0, 0 FROM generate_series(40001, 400000) g; ANALYZE visit",
    );
    let index = "CREATE INDEX CONCURRENTLY ON public.visit (id);";
    let printed = place.run("evaluate one.sql --runs 1").unwrap();
    assert!(
        printed
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(index),
        "{printed}"
    );
    let stored: Value = place.json("evaluate one.sql --runs 1");
    assert!(
        stored["queries"][0]["finding"]
            .as_str()
            .unwrap()
            .ends_with(index),
        "{stored}"
    );
}
