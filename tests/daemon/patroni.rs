//! A real Patroni cluster, with a daemon for each member.

use std::fs;
use std::process::Command;

use cvmtune_client::connection;
use cvmtune_client::facts::ServerFacts;
use cvmtune_testkit::costly_pages::SETTINGS;
use cvmtune_testkit::{Member, PATIENCE, Patroni, extension_is_built, skip, wait_for};

use crate::harness::{BINARY, Daemon, finding, recorded_profile, refusal};
use crate::units::{prove_for, store_units};

const DATA: &str = "
    CREATE EXTENSION cvmtune;
    CREATE TABLE item AS SELECT generate_series(1, 20000) AS id;
    CREATE INDEX ON item (id);
    ANALYZE item;
    CREATE ROLE app; GRANT SELECT ON item TO app";
const ADOPTED: &str = "SELECT count(*) FROM item WHERE id = 7";
const PINNED: &str = "SELECT max(id + 1) FROM item WHERE id = 7";
const VERDICTS: &str = "cvmtune_task_up{task=\"verdicts\"}";

fn start() -> Option<Patroni> {
    if !extension_is_built() {
        skip(std::thread::current().name()?, "the extension is not built");
        return None;
    }
    Patroni::start()
}

/// It connects as a role with no privileges, and has units, so it does not measure.
fn daemon_of(member: &Member, more_config: &str) -> Daemon {
    let config = format!(
        "[postgres]\ndsn = {:?}\n{more_config}",
        member.dsn("watcher")
    );
    let mut daemon = Daemon::prepare(&config).with_profile(&recorded_profile());
    daemon.segment = member.segment.clone();
    store_units(&daemon);
    daemon.start().wait_until_healthy();
    daemon
}

/// Hands the guard a plan without the index, which stock would never choose.
fn adopt(member: &Member, sql: &str) {
    let (sender, notices) = std::sync::mpsc::channel();
    let mut config: postgres::Config = member.dsn("postgres").parse().unwrap();
    config.notice_callback(move |notice| _ = sender.send(format!("{}\n", notice.message())));
    let mut session = config.connect(postgres::NoTls).unwrap();
    session
        .batch_execute(&format!(
            "SET cvmtune.mode = always; SET cvmtune.above_cost = 0; SET cvmtune.disable = 'indexscan, bitmapscan';
             SET client_min_messages = debug1; {sql}"
        ))
        .unwrap();
    let messages = String::from_iter(notices.try_iter());
    let import = cvmtune_testkit::import_of_the_last_plan(&messages, "app", [1_000_000, 100_000]);
    session.batch_execute(&import.unwrap()).unwrap();
}

fn runs_the_adopted_plan(member: &Member, sql: &str) -> bool {
    let mut session = member.connect();
    session.batch_execute("SET ROLE app").unwrap();
    let plan = session.query(&format!("EXPLAIN {sql}"), &[]).unwrap();
    plan.iter()
        .any(|line| line.get::<_, &str>(0).contains("Seq Scan"))
}

#[test]
fn after_a_switchover_the_new_primary_is_live_and_has_the_plans_and_pins() {
    let Some(patroni) = start() else { return };
    let [a, b] = &patroni.members;
    let run = |member: &Member, sql: &str| member.connect().batch_execute(sql).unwrap();
    run(a, DATA);
    run(
        a,
        &format!("CREATE ROLE watcher LOGIN PASSWORD '{}'", Member::PASSWORD),
    );
    patroni.control(&[
        "edit-config",
        "--force",
        "--quiet",
        "--pg",
        "cvmtune.mode=recommend",
    ]);
    b.wait_until("current_setting('cvmtune.mode') = 'recommend' AND EXISTS (SELECT FROM pg_roles WHERE rolname = 'watcher')");
    // The advice depends on this, and a role without privileges can tell it on each member.
    for member in [a, b] {
        let mut server = connection::connect(&member.dsn("watcher").into()).unwrap();
        assert!(ServerFacts::read(&mut server).unwrap().is_under_patroni);
    }

    let both = format!(
        "{} host=127.0.0.1,127.0.0.1 port={},{} target_session_attrs=primary",
        a.dsn("watcher"),
        a.port,
        b.port
    );
    let primary_dsn = format!("primary_dsn = {both:?}\n");
    let (of_a, mut of_b) = (daemon_of(a, &primary_dsn), daemon_of(b, ""));
    let config = fs::read_to_string(of_b.path("config.toml")).unwrap() + &primary_dsn;
    let wait_for_cause = |daemon: &Daemon, cause| {
        wait_for(cause, PATIENCE, || {
            daemon.status()["tasks"]["verdicts"]
                .to_string()
                .contains(cause)
                .then_some(())
        });
    };
    wait_for_cause(&of_b, "set postgres.primary_dsn");
    of_b.reload(&config);
    wait_for_cause(
        &of_b,
        "GRANT EXECUTE ON FUNCTION cvmtune.export_verdicts, cvmtune.follow_verdicts",
    );
    assert_eq!(
        finding(&of_b.json("doctor", &[]).1, "daemon_verdicts")["state"],
        "warning"
    );
    run(
        a,
        "GRANT EXECUTE ON FUNCTION cvmtune.export_verdicts, cvmtune.follow_verdicts TO watcher",
    );

    a.wait_until("SELECT state = 'live' FROM cvmtune.status");
    assert!(!runs_the_adopted_plan(b, ADOPTED));
    adopt(a, PINNED);
    run(
        a,
        "SELECT cvmtune.pin(queryid) FROM cvmtune.statements WHERE verdict = 'adopted'",
    );
    adopt(a, ADOPTED);
    let has_both = "SELECT (adopted, pinned) = (2, 1) FROM cvmtune.guard";
    b.wait_until(has_both);
    of_b.wait_for_metric(VERDICTS, 1.0);
    assert_eq!(of_a.metric(VERDICTS), None);

    patroni.switch_over_to(b);
    assert!(b.holds("SELECT state = 'live' FROM cvmtune.status") && b.holds(has_both));
    assert!(runs_the_adopted_plan(b, ADOPTED) && runs_the_adopted_plan(b, PINNED));
    let on_a_primary = b
        .connect()
        .batch_execute("SELECT cvmtune.follow_verdicts(cvmtune.export_verdicts())");
    assert!(format!("{on_a_primary:?}").contains("not a standby"));

    // The old primary now follows, also in what is taken back.
    of_a.wait_for_metric(VERDICTS, 1.0);
    run(
        b,
        "SELECT cvmtune.reset(queryid) FROM cvmtune.statements WHERE pinned",
    );
    a.wait_until("SELECT (adopted, pinned) = (1, 0) FROM cvmtune.guard");
    assert!(runs_the_adopted_plan(a, ADOPTED) && !runs_the_adopted_plan(a, PINNED));
    assert!(
        ![of_a.log(), of_b.log(), of_b.get("/status.json").1]
            .concat()
            .contains(Member::PASSWORD)
    );
}

#[test]
fn settings_go_through_its_configuration_to_every_member_and_back() {
    let Some(patroni) = start() else { return };
    let [a, b] = &patroni.members;
    let state = Daemon::prepare("");
    store_units(&state);
    let on = |member: &Member, subcommand: &str, config_file: Option<&std::path::Path>| {
        let mut command = Command::new(BINARY);
        command.args(["settings", subcommand, "--dsn", &member.dsn("postgres")]);
        command.args((subcommand == "apply").then_some("--unproved"));
        command
            .arg("--config")
            .arg(state.path("config.toml"))
            .arg("--state-dir")
            .arg(state.path("state"));
        command.args(config_file.map(|file| format!("--patroni={}", file.display())));
        command.output().unwrap()
    };
    let settings =
        |subcommand, config_file: Option<&std::path::Path>| on(a, subcommand, config_file);
    let (before, file) = (
        patroni.control(&["show-config"]),
        Some(a.config_file.as_path()),
    );
    assert!(refusal(&settings("apply", None)).contains("Patroni manages this cluster"));
    assert!(
        refusal(&settings("apply", Some(&state.path("absent.yml"))))
            .contains("absent.yml is its file")
    );

    let local = fs::read_to_string(&a.config_file).unwrap();
    fs::write(
        state.path("local.yml"),
        local.replace(
            "unix_socket_directories",
            "seq_page_cost: 2, unix_socket_directories",
        ),
    )
    .unwrap();
    assert!(
        refusal(&settings("apply", Some(&state.path("local.yml"))))
            .contains("sets seq_page_cost for this member")
    );
    a.connect()
        .batch_execute("ALTER SYSTEM SET seq_page_cost = 2")
        .unwrap();
    assert!(refusal(&settings("apply", file)).contains("ALTER SYSTEM RESET seq_page_cost"));
    a.connect().batch_execute("ALTER SYSTEM RESET ALL").unwrap();
    assert_eq!(patroni.control(&["show-config"]), before);

    // A second apply must not take the first one's values for the originals.
    for _ in 0..2 {
        let applied = settings("apply", file);
        assert!(applied.status.success(), "{applied:?}");
    }
    let are_applied = "SELECT count(*) = 5 AND bool_and(sourcefile LIKE '%/postgresql.conf') AND current_setting('random_page_cost') <> '3.5'
                       FROM pg_settings WHERE name ~ '_page_cost$|^cpu_(index|operator)|^effective_cache' AND source <> 'default'";
    assert!(a.holds(are_applied));
    b.wait_until(are_applied);

    patroni.switch_over_to(b);
    assert!(a.holds(are_applied) && b.holds(are_applied));
    // The new primary's machine has none of the old one's files.
    fs::remove_dir_all(state.path("state")).unwrap();
    assert!(on(b, "revert", Some(&b.config_file)).status.success());
    assert_eq!(patroni.control(&["show-config"]), before);
    b.wait_until(
        "current_setting('random_page_cost') = '3.5' AND current_setting('seq_page_cost') = '1'",
    );
}

#[test]
fn the_feed_goes_through_its_configuration_and_names_a_member_that_lacks_the_costs() {
    let Some(patroni) = start() else { return };
    let [a, b] = &patroni.members;
    let eager = [
        ("cvmtune.replay_cpu_share", "1"),
        ("cvmtune.replay_nice", "0"),
    ];
    let settings = SETTINGS
        .iter()
        .chain(&eager)
        .map(|(name, value)| format!("--pg={name}={value}"));
    let words = Vec::from_iter(
        ["edit-config", "--force", "--quiet"]
            .map(String::from)
            .into_iter()
            .chain(settings),
    );
    patroni.control(&Vec::from_iter(words.iter().map(String::as_str)));
    let is_as_before = "current_setting('random_page_cost') = '40'";
    [a, b]
        .iter()
        .for_each(|member| member.wait_until(is_as_before));
    a.connect()
        .batch_execute("CREATE EXTENSION cvmtune")
        .unwrap();
    for sql in [
        "ALTER SYSTEM SET random_page_cost = 40",
        "SELECT pg_reload_conf()",
    ] {
        b.connect().batch_execute(sql).unwrap();
    }

    let config = format!(
        "[postgres]\ndsn = {:?}\npatroni = {:?}\n[settings]\nfeed = true\n",
        a.dsn("postgres"),
        a.config_file
    );
    let mut daemon = Daemon::prepare(&config).with_profile(&recorded_profile());
    store_units(&daemon);
    prove_for(&daemon, &a.dsn("postgres"), Some(&a.config_file));
    daemon
        .start()
        .wait_for_metric("cvmtune_task_up{task=\"feed\"}", 0.0);
    assert!(
        daemon.log().contains("not confirmed on the member b"),
        "{}",
        daemon.log()
    );
    assert!(!a.holds(is_as_before) && patroni.control(&["show-config"]).contains("originals"));

    for sql in ["ALTER SYSTEM RESET ALL", "SELECT pg_reload_conf()"] {
        b.connect().batch_execute(sql).unwrap();
    }
    daemon.reload(&config);
    daemon.wait_for_metric("cvmtune_task_up{task=\"feed\"}", 1.0);
    assert!(!b.holds(is_as_before));
}
