//! The extension and its guard, as the metrics, `status` and `doctor` show them.

use cvmtune_client::connection::connect;
use cvmtune_client::extension::{Extension, ExtensionState};
use cvmtune_testkit::{Cluster, ClusterBuilder, PATIENCE, extension_is_built, skip, wait_for};

use crate::harness::{Daemon, finding, open_to_the_daemon, recorded_profile};
use crate::lifecycle::helper_of;

const LIVE: &str = "cvmtune_extension_state{state=\"live\"}";

pub fn with_extension(builder: ClusterBuilder) -> Option<Cluster> {
    if !extension_is_built() {
        let test = std::thread::current();
        skip(test.name().unwrap(), "the extension is not built");
        return None;
    }
    Some(open_to_the_daemon(builder.with_extension().start()))
}

pub fn preloaded() -> Option<Cluster> {
    let cluster =
        with_extension(Cluster::builder().setting("shared_preload_libraries", "cvmtune"))?;
    cluster.psql("CREATE EXTENSION cvmtune; CREATE ROLE app LOGIN; CREATE ROLE watcher LOGIN");
    cluster.psql("ALTER ROLE app SET cvmtune.mode = 'Guarded'");
    Some(cluster)
}

/// As a role with no privileges. The window keeps the daemon from measuring.
fn config(cluster: &Cluster) -> String {
    let hour = (jiff::ZonedDateTime::now().hour() + 12) % 24;
    let dsn = cluster.dsn() + " user=watcher";
    format!("[postgres]\ndsn = {dsn:?}\n[probes]\nwindow = \"{hour:02}:00-{hour:02}:01\"\n")
}

fn watching(cluster: &Cluster, more_config: &str) -> Daemon {
    let mut daemon =
        Daemon::prepare(&(config(cluster) + more_config)).with_profile(&recorded_profile());
    daemon.segment = cluster.segment();
    daemon.start().wait_until_healthy();
    daemon
}

fn guard_line(daemon: &Daemon) -> String {
    let printed = String::from_utf8(daemon.command("status").output().unwrap().stdout).unwrap();
    let line = printed
        .lines()
        .find_map(|line| line.strip_prefix("guard: "));
    line.unwrap_or_else(|| panic!("{printed}")).to_owned()
}

fn read(cluster: &Cluster) -> Extension {
    Extension::read(&mut connect(&cluster.dsn().into()).unwrap().client).unwrap()
}

#[test]
fn the_series_follow_the_guard_and_go_with_the_server() {
    let Some(mut cluster) = preloaded() else {
        return;
    };
    cluster.psql("CREATE TABLE secret_ledger AS SELECT generate_series(1, 1000) n; GRANT SELECT ON secret_ledger TO app");
    let mut daemon = watching(&cluster, "");
    wait_for("the parameters", PATIENCE, || {
        (read(&cluster).state == ExtensionState::Live).then_some(())
    });
    daemon.wait_for_metric("cvmtune_server_setting{setting=\"random_page_cost\"}", 4.0);
    let mut app =
        postgres::Client::connect(&(cluster.dsn() + " user=app"), postgres::NoTls).unwrap();
    for _ in 0..6 {
        app.batch_execute("SELECT sum(n), pg_sleep(0.05) FROM secret_ledger")
            .unwrap();
    }
    let row = cluster.psql("SELECT verdict, queryid FROM cvmtune.statements");
    let (verdict, queryid) = row.split_once('|').unwrap();

    // With no reload, so this is the daemon's own period.
    daemon.wait_for_metric(
        &format!("cvmtune_guard_statements{{verdict=\"{verdict}\"}}"),
        1.0,
    );
    for (series, value) in [
        (LIVE, 1.0),
        ("cvmtune_extension_state{state=\"holding\"}", 0.0),
        ("cvmtune_extension_enabled", 1.0),
        ("cvmtune_extension_mode{mode=\"guarded\"}", 1.0),
        ("cvmtune_extension_mode{mode=\"always\"}", 0.0),
        ("cvmtune_guard_statements{verdict=\"adopted\"}", 0.0),
        ("cvmtune_guard_lost_seconds_total", 0.0),
    ] {
        assert_eq!(daemon.metric(series), Some(value), "{series}");
    }
    assert!(guard_line(&daemon).starts_with(&format!("1 {verdict}; ")));
    let shown = [
        daemon.get("/metrics").1,
        daemon.get("/status.json").1,
        daemon.log(),
    ]
    .concat();
    assert!(!shown.contains("secret_ledger") && !shown.contains(queryid));

    cluster.stop();
    daemon.reload(&config(&cluster));
    daemon.wait_for_metric("cvmtune_task_up{task=\"postgres\"}", 0.0);
    let scrape = daemon.get("/metrics").1;
    assert!(!scrape.contains("cvmtune_extension") && !scrape.contains("cvmtune_guard"));
    assert!(guard_line(&daemon).starts_with("unknown: cannot connect"));

    cluster.set("cvmtune.enabled", "off");
    cluster.resume();
    daemon.reload(&config(&cluster));
    daemon.wait_for_metric("cvmtune_extension_enabled", 0.0);
    assert_eq!(
        finding(&daemon.json("doctor", &[]).1, "enabled")["state"],
        "warning"
    );

    daemon.reload("");
    wait_for("the series to go", PATIENCE, || {
        daemon.metric(LIVE).is_none().then_some(())
    });
    assert_eq!(daemon.metric("cvmtune_task_up{task=\"postgres\"}"), None);
    assert!(guard_line(&daemon).contains("postgres.dsn"));
}

#[test]
fn a_view_that_is_closed_to_the_daemon_is_a_fault_of_its_own() {
    let Some(cluster) = preloaded() else { return };
    cluster.psql("REVOKE SELECT ON cvmtune.guard FROM PUBLIC");
    let daemon = watching(&cluster, "");
    daemon.wait_for_metric("cvmtune_task_up{task=\"extension\"}", 0.0);
    assert_eq!(
        daemon.metric("cvmtune_task_up{task=\"postgres\"}"),
        Some(1.0)
    );
    assert!(guard_line(&daemon).contains("permission denied"));
}

#[test]
fn doctor_finds_query_ids_off() {
    let Some(cluster) = preloaded() else { return };
    cluster.psql("ALTER ROLE app SET compute_query_id = off");
    let daemon = watching(&cluster, "");
    daemon.wait_for_metric("cvmtune_extension_query_ids", 0.0);
    let dsn = cluster.dsn();
    for arguments in [vec![], vec!["--dsn", &dsn]] {
        let report = daemon.json("doctor", &arguments).1;
        let guard = finding(&report, "guard");
        assert_eq!(guard["state"], "failed");
        assert!(
            guard["detail"]
                .as_str()
                .unwrap()
                .contains("compute_query_id")
        );
    }

    // The role's own setting wins over the server's.
    cluster.set("compute_query_id", "off");
    cluster.reload();
    cluster.psql("ALTER ROLE app SET compute_query_id = on");
    let guard_state =
        || finding(&daemon.json("doctor", &["--dsn", &dsn]).1, "guard")["state"].clone();
    assert_eq!(guard_state(), "ok");
    cluster.psql("ALTER ROLE app RESET ALL");
    assert_eq!(guard_state(), "warning");
}

#[test]
fn each_step_of_the_set_up_has_its_state() {
    assert_eq!(
        read(&Cluster::builder().start()).state,
        ExtensionState::NotInstalled
    );
    let Some(cluster) = with_extension(Cluster::builder().setting("cvmtune.mode", "guarded"))
    else {
        return;
    };
    let doctor = Daemon::prepare("");
    let obstacle = || {
        let report = doctor.json("doctor", &["--dsn", &cluster.dsn()]).1;
        assert_eq!(finding(&report, "guard")["state"], "failed");
        finding(&report, "guard")["detail"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    cluster.psql("CREATE EXTENSION cvmtune");
    assert_eq!(read(&cluster).state, ExtensionState::NotPreloaded);
    assert!(obstacle().contains("not preloaded"));

    cluster.psql("ALTER ROLE postgres SET session_preload_libraries = cvmtune");
    assert_eq!(
        (read(&cluster).state, read(&cluster).guard),
        (ExtensionState::None, None)
    );
    assert!(obstacle().contains("by each session"));

    cluster.psql("DROP EXTENSION cvmtune");
    assert_eq!(read(&cluster).state, ExtensionState::NotCreated);
}

#[test]
fn neither_the_daemon_nor_the_helper_maps_libpq() {
    let cluster = open_to_the_daemon(Cluster::builder().start());
    cluster.psql("CREATE ROLE watcher LOGIN");
    let mut daemon = Daemon::prepare(&config(&cluster)).with_profile(&recorded_profile());
    daemon.start().wait_until_healthy();
    daemon.wait_for_metric("cvmtune_server_setting{setting=\"random_page_cost\"}", 4.0);
    let maps_libpq = |pid: i32| {
        let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        assert!(maps.contains("libc.so"), "{maps}");
        maps.contains("libpq.so")
    };
    assert!(!maps_libpq(daemon.pid()) && !maps_libpq(helper_of(daemon.pid(), 0)));
    // A process that has connected does show it.
    read(&cluster);
    assert!(maps_libpq(std::process::id() as i32));
}
