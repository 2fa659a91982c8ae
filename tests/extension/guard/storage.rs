//! Verdicts outlive a restart, and travel.

use std::fs;
use std::time::Duration;

use cvmtune_testkit::{ChildGuard, Cluster, PATIENCE, is_installed, kill_at, skip, wait_for};

use procfs::process::Process;

use super::stage::{self, CANDIDATE, Heart, STOCK, Stage, usual};
use crate::planner::session::Session;
use crate::support;

const FILE: &str = "pg_stat/cvmtune_verdicts.json";

fn saved(stage: &Stage, words: &str) -> String {
    let read = || fs::read_to_string(stage.cluster.data_dir().join(FILE)).ok();
    wait_for("a save", PATIENCE, || {
        read().filter(|json| json.contains(words))
    })
}

#[test]
fn they_survive_a_restart_and_a_damaged_or_foreign_file_costs_only_them() {
    let Some((mut stage, _)) = Stage::adopted() else {
        return;
    };
    let path = stage.cluster.data_dir().join(FILE);
    saved(&stage, "tuned");
    let before = stage.latest("*");
    stage.cluster.restart();
    assert_eq!(stage.latest("*"), before);
    support::wait_for_state(&mut stage.cluster.connect(), "live");
    assert_eq!(stage.session().text(&usual()), CANDIDATE);

    let whole = fs::read_to_string(&path).unwrap();
    for (damaged, words) in [
        (whole[..whole.len() - 2].to_owned(), "EOF"),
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

    // A replay finds this statement volatile at once, unless something holds it back.
    let slow = "SELECT pg_sleep(0.1), sum(v) FROM a";
    let age = "SELECT floor(extract(epoch FROM now() - pg_postmaster_start_time())) - 1";
    std::thread::sleep(Duration::from_secs(20));
    standby.set("cvmtune.trial_delay", &session.text(age));
    standby.reload();
    standby.psql("SELECT pg_promote()");
    let mut session = stage::guarded(&standby);
    session.run("SET debug_discard_caches = 0");
    (0..3).for_each(|_| _ = session.run(slow));
    let reason = || standby.psql("SELECT reason FROM cvmtune.statements WHERE query ~ 'pg_sleep'");
    assert!(reason().contains("promotion"), "{}", reason());
    wait_for("a replay", PATIENCE, || {
        reason().contains("volatile").then_some(())
    });
}

#[test]
fn a_base_backup_carries_them_through_a_promotion() {
    let Some((stage, _)) = Stage::adopted() else {
        return;
    };
    saved(&stage, "tuned");
    let copy = Cluster::builder()
        .with_extension()
        .start_as_standby_of(&stage.cluster);
    let _heart = Heart::beat_for(&copy);
    let mut session = stage::guarded(&copy);
    assert_eq!(session.text(&usual()), CANDIDATE);
    assert_eq!(session.run("SELECT pg_promote()").text(&usual()), CANDIDATE);
    copy.assert_no_crash();
}

#[test]
fn a_kill_at_any_step_of_a_save_leaves_the_last_one() {
    if !rustix::process::geteuid().is_root() {
        return skip(
            "a_kill_at_any_step_of_a_save",
            "it needs root, to trace the server",
        );
    }
    let Some((stage, _)) = is_installed("strace").then(Stage::adopted).flatten() else {
        return;
    };
    let before = saved(&stage, "tuned");
    for (restarts, step) in (2..).zip(["write", "fsync", "/^rename"]) {
        support::wait_for_log(&stage.cluster, "cvmtune: state live", restarts - 1);
        let mut dba = Session(stage.cluster.connect());
        let backend = Process::new(dba.number("SELECT pg_backend_pid()") as i32).unwrap();
        let _strace = ChildGuard::spawn(kill_at(step, 1).args([
            "--quiet",
            "--attach",
            &backend.pid.to_string(),
        ]));
        wait_for("strace", PATIENCE, || {
            (backend.status().unwrap().tracerpid != 0).then_some(())
        });
        assert!(dba.0.batch_execute("SELECT cvmtune.reset()").is_err());
        support::wait_for_log(&stage.cluster, "ready to accept connections", restarts);
        assert_eq!(saved(&stage, ""), before, "{step}");
        assert_eq!(stage.latest("verdict"), "adopted", "{step}");
    }
    stage.cluster.psql("SELECT cvmtune.reset()");
    saved(&stage, r#""verdicts":[]"#);
}

#[test]
fn the_dba_s_word_is_saved_when_it_returns_or_fails_and_tune_does_not_overrule_an_undo() {
    let Some((stage, mut client)) = Stage::adopted() else {
        return;
    };
    let (mut dba, path) = (
        Session(stage.cluster.connect()),
        stage.cluster.data_dir().join(FILE),
    );
    // A folder in the temporary file's place stands in for a full disk.
    let obstacle = path.with_extension("new");
    for (function, words) in [
        ("undo", "declined"),
        ("accept", "accepted"),
        ("pin", r#""pinned":true"#),
        ("unpin", r#""pinned":false"#),
        ("undo", "declined"),
    ] {
        let call = format!("SELECT cvmtune.{function}(queryid) FROM cvmtune.bands");
        wait_for("no save", PATIENCE, || fs::create_dir(&obstacle).ok());
        assert!(
            dba.error(&call)
                .message()
                .contains("a restart would lose it"),
            "{function}"
        );
        assert!(!fs::read_to_string(&path).unwrap().contains(words));
        fs::remove_dir(&obstacle).unwrap();
        dba.run(&call);
        assert!(
            fs::read_to_string(&path).unwrap().contains(words),
            "{function}"
        );
    }
    assert_eq!(
        dba.text("SELECT cvmtune.apply(queryid) FROM cvmtune.bands"),
        "0"
    );
    assert_eq!(client.text(&usual()), STOCK);
}

#[test]
fn the_first_releases_export_is_imported() {
    let Some(stage) = Stage::start() else { return };
    let mut session = stage.session();
    let major = session.text("SELECT current_setting('server_version_num')::int / 10000");
    let mut sample: serde_json::Value =
        serde_json::from_str(include_str!("../../fixtures/formats/verdicts-v1.json")).unwrap();
    sample["postgres_major"] = major.parse().unwrap();
    session.run(&format!("SELECT cvmtune.import_verdicts('{sample}')"));
    let verdicts = "SELECT verdict, pinned FROM cvmtune.bands ORDER BY 1";
    assert_eq!(session.lines(verdicts), ["adopted|f", "stock|t"]);
}
