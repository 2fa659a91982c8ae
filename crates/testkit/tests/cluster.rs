//! What the other tests take on trust from a `Cluster`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use cvmtune_testkit::{Cluster, PATIENCE, Signal, wait_for};
use rustix::process::{Pid, kill_process};

#[test]
fn a_cluster_is_private_takes_settings_and_has_contrib() {
    let mut cluster = Cluster::builder().setting("work_mem", "7MB").start();
    let share = cluster.psql("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'");
    assert!(Path::new(&share).starts_with(cluster.directory()));
    cluster.psql("CREATE EXTENSION postgres_fdw");
    assert_eq!(cluster.psql("SHOW work_mem"), "7MB");

    cluster.set("work_mem", "9MB");
    cluster.reload();
    assert_eq!(cluster.psql("SHOW work_mem"), "9MB");

    cluster.set("cluster_name", r"it's \n");
    cluster.restart();
    assert_eq!(cluster.psql("SHOW cluster_name"), r"it's \n");
    cluster.assert_no_crash();
}

#[test]
fn a_crash_is_noticed_and_the_panic_leaves_nothing_behind() {
    let cluster = Cluster::builder().start();
    let directory = cluster.directory().to_owned();
    let postmaster = format!("/proc/{}", cluster.postmaster_pid());
    let mut session = cluster.connect();
    let row = session.query_one("SELECT pg_backend_pid()", &[]).unwrap();
    kill_process(Pid::from_raw(row.get(0)).unwrap(), Signal::KILL).unwrap();
    wait_for("recovery", PATIENCE, || {
        (cluster.log().matches("ready to accept").count() == 2).then_some(())
    });

    assert!(catch_unwind(AssertUnwindSafe(move || cluster.assert_no_crash())).is_err());
    assert!(!directory.exists());
    assert!(!Path::new(&postmaster).exists());
}
