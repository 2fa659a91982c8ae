//! The whole chain: the daemon, the segment and a real PostgreSQL.

use cvmtune_testkit::{Cluster, PATIENCE, Signal, extension_is_built, skip, wait_for};

use crate::harness::{Daemon, finding, recorded_profile};

fn beside(cluster: &Cluster) -> Daemon {
    let pid_file = cluster.data_dir().join("postmaster.pid");
    Daemon::prepare(&format!("[postgres]\npid_file = {pid_file:?}\n"))
        .with_profile(&recorded_profile())
}

#[test]
fn an_open_session_follows_the_daemon_and_outlives_it() {
    if !extension_is_built() {
        return skip(
            "an_open_session_follows_the_daemon_and_outlives_it",
            "the extension is not built",
        );
    }
    let cluster = Cluster::builder()
        .with_extension()
        .setting("shared_preload_libraries", "cvmtune")
        .start();
    cluster.psql("CREATE EXTENSION cvmtune");
    let mut daemon = beside(&cluster);
    daemon.segment = cluster.segment();
    daemon.start().wait_until_healthy();
    let mut session = cluster.connect();
    let mut shows = |eta_dm: f64| {
        wait_for(&format!("eta_dm = {eta_dm} in SQL"), PATIENCE, || {
            session
                .query_opt(
                    "SELECT FROM cvmtune.parameters WHERE name = 'eta_dm' AND value = $1",
                    &[&eta_dm],
                )
                .unwrap()
        });
    };
    shows(recorded_profile().eta_dm);

    for arguments in [vec![], vec!["--dsn", &cluster.dsn()]] {
        let (is_ok, report) = daemon.json("doctor", &arguments);
        assert!(
            is_ok && finding(&report, "preload")["state"] == "ok",
            "{report:#}"
        );
    }

    daemon.reload("[parameters]\neta_dm = 1e-4\n");
    shows(1e-4);
    daemon.stop(Signal::KILL);
    shows(1e-4);
    cluster.assert_no_crash();
}

#[test]
fn doctor_says_what_is_left_to_do_in_postgresql() {
    let cluster = Cluster::builder().start();
    let mut daemon = beside(&cluster);
    daemon.start().wait_until_healthy();
    for arguments in [vec![], vec!["--dsn", &cluster.dsn()]] {
        let (is_ok, report) = daemon.json("doctor", &arguments);
        let fix = finding(&report, "preload")["fix"].as_str().unwrap();
        assert!(
            !is_ok && fix.contains("at the end of shared_preload_libraries"),
            "{report:#}"
        );
    }
}
