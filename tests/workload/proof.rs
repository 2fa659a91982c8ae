//! `cvmtune settings apply` proves costs before it sets them. The units are synthetic.

use serde_json::Value;

use crate::support::{Place, slow_under_stock};

/// The scan meets the wanted row first. The index, which cheap random pages favour, meets it last.
const LOSER: &str = "SELECT pad FROM falling WHERE nap(id) AND id + kind = 100 AND id > (SELECT 0) AND id < (SELECT 999) LIMIT (SELECT 1);\n";

fn with_units(place: Place) -> Place {
    place.write(
        "state/units.json",
        include_str!("../fixtures/formats/units-v1.json"),
    );
    place
}

fn gainers() -> String {
    (["kind", "pad", "kind, pad", "pad, kind"].map(|it| slow_under_stock(it, 3))).concat()
}

fn has_changed_nothing(place: &Place) -> bool {
    let altered = "SELECT count(*) FROM pg_file_settings WHERE sourcefile LIKE '%auto.conf'";
    place.cluster.psql(altered) == "0" && !place.path("state/settings-backup.json").exists()
}

/// The proof that ends in a refusal.
fn refused(place: &Place) -> Value {
    let output = (place
        .command("postgres", "settings apply q.sql --json")
        .output())
    .unwrap();
    assert!(
        output.status.code() == Some(1) && has_changed_nothing(place),
        "{output:?}"
    );
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["proof"].take()
}

#[test]
fn settings_that_win_on_the_other_half_are_applied_and_help_a_statement_never_seen() {
    let place = with_units(Place::without_extension());
    place.write("q.sql", &gainers());
    let unseen = || {
        place
            .cluster
            .psql(&format!("EXPLAIN {}", slow_under_stock("id, pad", 3)))
    };
    let printed = place.run("settings apply q.sql --dry-run").unwrap();
    assert!(printed.starts_with("-- Proved: "), "{printed}");
    assert!(has_changed_nothing(&place) && unseen().contains("Seq Scan"));

    let report: Value = place.json("settings apply q.sql");
    let proof = &report["proof"];
    let [chosen, confirmed] = ["chosen_on", "confirmed_on"].map(|it| proof[it].as_array().unwrap());
    assert!(
        chosen.len() == 2
            && confirmed.len() == 2
            && chosen.iter().all(|it| !confirmed.contains(it)),
        "{proof}"
    );
    assert!(proof["gain"]["interval"][0].as_f64() > Some(0.5), "{proof}");
    assert!(unseen().contains("Index Scan"));
    place.run("settings revert").unwrap();
    assert!(has_changed_nothing(&place));
}

#[test]
fn one_loser_keeps_the_settings_as_they_are_and_is_named() {
    let place = with_units(Place::without_extension());
    place.cluster.psql("CREATE TABLE falling AS SELECT * FROM few ORDER BY id DESC; CREATE INDEX ON falling (id); ANALYZE falling");
    place.write("q.sql", &(gainers() + LOSER));
    let proof = refused(&place);
    let losers = (proof["candidates"].as_array().unwrap().iter())
        .flat_map(|it| it["losers"].as_array().unwrap());
    let losers = Vec::from_iter(
        losers.map(|it| (it["name"].as_str().unwrap(), it["harm"].as_str().unwrap())),
    );
    assert!(
        !losers.is_empty() && losers.iter().all(|it| *it == ("q.sql:5", "slower")),
        "{proof}"
    );
}

#[test]
fn with_nothing_to_prove_on_it_changes_nothing_and_says_how_to_get_a_proof() {
    let place = with_units(Place::without_extension());
    let refusal = place.run("settings apply").unwrap_err();
    assert!(
        refusal.contains("settings apply postgresql.log") && has_changed_nothing(&place),
        "{refusal}"
    );
    for (sql, cause) in [
        (slow_under_stock("kind", 3), "two statements or more"),
        (
            gainers().replace("few", "absent") + "SELECT 1",
            "4 of the 5 queries failed",
        ),
        (
            "SELECT count(*) FROM few; SELECT max(kind) FROM few".into(),
            "none of the candidates",
        ),
    ] {
        place.write("q.sql", &sql);
        let proof = refused(&place);
        assert!(
            proof["refusal"].as_str().unwrap().contains(cause),
            "{proof}"
        );
    }
}

#[test]
fn ctrl_c_ends_the_proof_and_changes_nothing() {
    let place = with_units(Place::without_extension());
    place.write(
        "q.sql",
        &gainers().replace("nap(id)", "pg_sleep(600) IS NULL"),
    );
    let report: Value = place.interrupt("settings apply q.sql --allow-volatile pg_sleep");
    assert!(
        report["carried_out"] == false && has_changed_nothing(&place),
        "{report}"
    );
}
