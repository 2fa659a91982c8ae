//! Every command through PgBouncer, whose backends the application uses next.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use cvmtune_client::connection::connect_alone;
use cvmtune_testkit::{Cluster, PATIENCE, Pooler, is_installed, killed_at, wait_for};
use postgres::{Client, SimpleQueryMessage};

use crate::guard::{preloaded, with_extension};
use crate::harness::{BINARY, Daemon, finding, recorded_profile};

const ONE_BACKEND: &str = "pool_mode = transaction\ndefault_pool_size = 1";
const REFUSAL: &str = "needs one backend to itself";
const UNITS: &str = include_str!("../fixtures/formats/units-v1.json");

/// These keep nothing between transactions.
const SHARING: [&str; 4] = [
    "settings show",
    "settings apply --dry-run",
    "settings apply --unproved",
    "settings revert",
];
const ALONE: [&str; 8] = [
    "evaluate q.sql --runs 1",
    "profile --query q.sql",
    "settings function-cost --function abs(int) --samples SELECT(1)",
    "settings measure --no-fit",
    "evaluate --tpch 0.01",
    "tune q.sql",
    "tune q.sql --apply",
    "settings apply q.sql",
];

/// All that a client can have left in the backend. The pooler itself sets the excluded names.
fn state(client: &mut Client) -> Vec<String> {
    let sql = "
        SELECT name || '=' || setting FROM pg_settings
        WHERE source = 'session' AND name NOT IN ('client_encoding', 'application_name') OR name LIKE 'cvmtune.%'
        UNION ALL SELECT 'application_name=' || current_setting('application_name')
        UNION ALL SELECT 'placeholder=' || coalesce(current_setting('cvmtune.mode', true), 'none')
        UNION ALL SELECT statement FROM pg_prepared_statements
        UNION ALL SELECT statement FROM pg_cursors
        UNION ALL SELECT 'temporary schema' WHERE pg_my_temp_schema() <> 0
        UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory'
        UNION ALL SELECT nspname FROM pg_namespace WHERE nspname = 'cvmtune_tpch'";
    let text = |message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
        _ => None,
    };
    let messages = client.simple_query(sql).unwrap();
    messages.into_iter().filter_map(text).collect()
}

/// Named as an application is, because PgBouncer keeps the last name for a client that has none.
fn application(pooler: &Pooler) -> Client {
    Client::connect(&(pooler.dsn() + " application_name=shop"), postgres::NoTls).unwrap()
}

fn place() -> Daemon {
    let place = Daemon::prepare("").with_profile(&recorded_profile());
    fs::write(place.path("state/units.json"), UNITS).unwrap();
    fs::write(place.path("q.sql"), "SET work_mem = '5MB'; SELECT 1").unwrap();
    place
}

fn command(place: &Daemon, words: &str, dsn: &str) -> Command {
    let mut command = Command::new(BINARY);
    let in_place = |word| match word {
        "q.sql" => place.path(word),
        _ => word.into(),
    };
    command.args(words.split(' ').map(in_place));
    command.args(["--dsn", dsn, "--config"]);
    command.arg(place.path("config.toml"));
    if words.starts_with("settings") || words.starts_with("tune") {
        command.arg("--state-dir").arg(place.path("state"));
    }
    command
}

#[test]
fn in_transaction_mode_a_command_works_or_refuses_and_leaves_nothing() {
    let Some(cluster) = preloaded() else { return };
    let Some(pooler) = Pooler::start(&cluster, ONE_BACKEND) else {
        return;
    };
    let (place, mut application) = (place(), application(&pooler));
    let before = state(&mut application);
    for words in SHARING.into_iter().chain(ALONE) {
        let output = command(&place, words, &pooler.dsn()).output().unwrap();
        let has_refused = String::from_utf8_lossy(&output.stderr).contains(REFUSAL);
        assert_eq!(
            (output.status.success(), has_refused),
            (SHARING.contains(&words), ALONE.contains(&words)),
            "{words}: {output:?}"
        );
        assert_eq!(state(&mut application), before, "{words}");
    }
}

#[test]
fn doctor_the_poll_and_the_feed_work_in_transaction_mode() {
    let Some(cluster) = preloaded() else { return };
    let Some(pooler) = Pooler::start(&cluster, ONE_BACKEND) else {
        return;
    };
    cluster.set("cvmtune.mode", "recommend");
    cluster.reload();
    let mut application = application(&pooler);
    let before = state(&mut application);
    let dsn = pooler.dsn();
    let mut daemon = Daemon::prepare(&format!(
        "[postgres]\ndsn = {dsn:?}\n[settings]\nfeed = true\n"
    ))
    .with_profile(&recorded_profile());
    crate::units::store_units(&daemon);
    daemon.segment = cluster.segment();
    daemon.start().wait_until_healthy();
    daemon.wait_for_metric("cvmtune_extension_enabled", 1.0);
    wait_for("the feed to ask for a proof", PATIENCE, || {
        (cluster.psql("SELECT cvmtune._proof() ->> 'stage'") == "counting").then_some(())
    });
    wait_for("PostgreSQL to follow", PATIENCE, || {
        (cluster.psql("SELECT state FROM cvmtune.status") == "live").then_some(())
    });
    let (_, report) = daemon.json("doctor", &["--dsn", &dsn]);
    for link in ["postgres", "preload", "extension"] {
        assert_eq!(finding(&report, link)["state"], "ok", "{report:#}");
    }
    assert_eq!(state(&mut application), before);
}

#[test]
fn doctor_loads_no_library_into_a_shared_backend() {
    let Some(cluster) = with_extension(Cluster::builder()) else {
        return;
    };
    cluster.psql("CREATE EXTENSION cvmtune");
    let Some(pooler) = Pooler::start(&cluster, ONE_BACKEND) else {
        return;
    };
    let mut application = application(&pooler);
    let before = state(&mut application);
    let (_, report) = place().json("doctor", &["--dsn", &pooler.dsn()]);
    assert_eq!(finding(&report, "preload")["state"], "failed");
    assert_eq!(state(&mut application), before);
}

#[test]
fn a_kill_between_any_two_messages_leaves_nothing() {
    let Some(cluster) = preloaded().filter(|_| is_installed("strace")) else {
        return;
    };
    let Some(pooler) = Pooler::start(&cluster, ONE_BACKEND) else {
        return;
    };
    let (place, mut application) = (place(), application(&pooler));
    let before = state(&mut application);
    let apply = command(&place, "settings apply --unproved", &pooler.dsn());
    let kills = (1..).take_while(|&nth| {
        let was_killed = killed_at("sendto", nth, &apply);
        assert_eq!(state(&mut application), before, "message {nth}");
        was_killed
    });
    assert!(kills.count() > 10);
}

#[test]
fn a_shared_backend_is_noticed_however_the_pool_hands_them_out() {
    let cluster = Cluster::builder().start();
    for settings in [
        ONE_BACKEND,
        "pool_mode = statement",
        "pool_mode = transaction",
        "pool_mode = transaction\nserver_round_robin = 1",
    ] {
        let Some(pooler) = Pooler::start(&cluster, settings) else {
            return;
        };
        let refusals = || {
            let refusal = |_| connect_alone(&pooler.dsn().into()).err();
            let refusals = (0..10).filter_map(refusal);
            (refusals.filter(|error| error.to_string().contains(REFUSAL))).count()
        };
        assert_eq!(refusals(), 10, "idle, {settings}");
        let is_busy = AtomicBool::new(true);
        let beside_clients = std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let mut client = pooler.connect();
                    while is_busy.load(Ordering::Relaxed) {
                        client.batch_execute("SELECT pg_sleep(0.001)").unwrap();
                    }
                });
            }
            let refusals = refusals();
            is_busy.store(false, Ordering::Relaxed);
            refusals
        });
        assert_eq!(beside_clients, 10, "busy, {settings}");
        assert_eq!(refusals(), 10, "with idle backends, {settings}");
    }
}

#[test]
fn session_mode_works_and_leaves_nothing_even_with_one_backend() {
    let Some(cluster) = preloaded() else { return };
    for settings in ["default_pool_size = 1", "default_pool_size = 5"] {
        let Some(pooler) = Pooler::start(&cluster, settings) else {
            return;
        };
        let (place, before) = (place(), state(&mut application(&pooler)));
        for words in SHARING.iter().chain(&ALONE[..3]) {
            let output = command(&place, words, &pooler.dsn()).output().unwrap();
            assert!(output.status.success(), "{words}: {output:?}");
            assert_eq!(state(&mut application(&pooler)), before, "{words}");
        }
    }
}

/// `evaluate` takes a new connection after each hundred queries.
#[test]
fn a_job_that_reconnects_needs_no_second_backend() {
    let cluster = Cluster::builder().start();
    let Some(pooler) = Pooler::start(&cluster, "default_pool_size = 1\nquery_wait_timeout = 20")
    else {
        return;
    };
    let place = place();
    let queries: String = (0..=100).map(|at| format!("SELECT 1 AS c{at};")).collect();
    fs::write(place.path("q.sql"), queries).unwrap();
    let output = command(&place, ALONE[0], &pooler.dsn()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_role_that_may_connect_once_has_its_backend_to_itself() {
    let cluster = Cluster::builder().start();
    cluster.psql("CREATE ROLE once LOGIN CONNECTION LIMIT 1");
    let mut server = connect_alone(&(cluster.dsn() + " user=once").into()).unwrap();
    for _ in 0..5 {
        let row = server.client.query_one("SHOW search_path", &[]).unwrap();
        assert_eq!(row.try_get::<&str>(0).unwrap(), "pg_catalog, pg_temp");
        server.reconnect().unwrap();
        server.claim_backend().unwrap();
    }
}
