//! Verdicts outlive a restart, and travel.

use std::fs;
use std::time::Duration;

use cvmtune_testkit::{Cluster, PATIENCE, wait_for};

use super::stage::{self, CANDIDATE, Heart, STOCK, Stage, usual};
use crate::support;

const FILE: &str = "pg_stat/cvmtune_verdicts.json";

#[test]
fn they_survive_a_restart_and_a_damaged_or_foreign_file_costs_only_them() {
    let Some((mut stage, _)) = Stage::adopted() else {
        return;
    };
    let path = stage.cluster.data_dir().join(FILE);
    wait_for("a save", PATIENCE, || {
        fs::read_to_string(&path)
            .ok()
            .filter(|json| json.contains("faster"))
    });
    let before = stage.latest("*");
    stage.cluster.restart();
    assert_eq!(stage.latest("*"), before);
    support::wait_for_state(&mut stage.cluster.connect(), "live");
    assert_eq!(stage.session().text(&usual()), CANDIDATE);

    let whole = fs::read_to_string(&path).unwrap();
    for (damaged, words) in [
        (whole[..whole.len() / 2].to_owned(), "EOF"),
        ("\u{0}\u{e9}".repeat(999), "expected value"),
        ("[".repeat(100_000), "invalid type"),
        (
            whole.replace(r#""version":1"#, r#""version":2"#),
            "upgrade cvmtune",
        ),
        (
            whole.replace(r#"identifier":""#, r#"identifier":"9"#),
            "another cluster",
        ),
        (
            whole.replace(r#""stock_ms":"#, r#""stock_ms":-"#),
            "negative",
        ),
    ] {
        stage.cluster.stop();
        fs::write(&path, &damaged).unwrap();
        stage.cluster.resume();
        assert_eq!(stage.latest("*"), "");
        assert!(stage.cluster.log().contains(words), "{words}");
        assert_eq!(
            fs::read_to_string(path.with_extension("refused")).unwrap(),
            damaged
        );
    }
    assert_eq!(stage.session().text(&usual()), STOCK);
    stage.cluster.assert_no_crash();
}

#[test]
fn a_standby_imports_them_and_waits_with_trials_after_its_promotion() {
    let Some(stage) = Stage::start() else { return };
    stage.favour_the_candidate();
    let standby = Cluster::builder()
        .with_extension()
        .start_as_standby_of(&stage.cluster);
    let _heart = Heart::beat_for(&standby);
    stage.adopt(&mut stage.session(), &usual());
    let exported = stage.cluster.psql("SELECT cvmtune.export_verdicts()");

    let mut session = stage::guarded(&standby);
    assert_eq!(session.text(&usual()), STOCK);
    assert!(
        session
            .error("SELECT cvmtune.import_verdicts('{}')")
            .message()
            .contains("no verdict was imported")
    );
    assert_eq!(
        session.text(&format!("SELECT cvmtune.import_verdicts('{exported}')")),
        "1"
    );
    assert_eq!(session.text(&usual()), CANDIDATE);

    stage::learn(session.run("SELECT cvmtune.reset()"), &usual());
    let age = "SELECT floor(extract(epoch FROM now() - pg_postmaster_start_time())) - 1";
    std::thread::sleep(Duration::from_secs(10));
    let delay_seconds = session.text(age);
    session.run(&format!(
        "SET cvmtune.trial_delay = {delay_seconds}; SELECT pg_promote()"
    ));
    assert_eq!(session.text(&usual()), STOCK);
    assert!(
        session
            .text("SELECT reason FROM cvmtune.queries")
            .contains("promotion")
    );
    assert_eq!(
        session.run("SET cvmtune.trial_delay = 0").text(&usual()),
        CANDIDATE
    );
}
