//! The background worker, and shared memory.

use std::fs;

use cvmtune_testkit::{Cluster, PATIENCE, Signal, wait_for};
use rustix::process::{Pid, kill_process};

use crate::support::*;

/// It connects to no database, so `pg_stat_activity` does not list it.
fn worker_pid(cluster: &Cluster) -> Option<Pid> {
    let children = procfs::process::all_processes().unwrap().flatten();
    let postmaster = cluster.postmaster_pid() as i32;
    children
        .filter(|process| process.stat().is_ok_and(|stat| stat.ppid == postmaster))
        .find(|process| {
            process
                .cmdline()
                .is_ok_and(|words| words.concat().contains("segment reader"))
        })
        .and_then(|process| Pid::from_raw(process.pid))
}

fn running_worker(cluster: &Cluster) -> Pid {
    wait_for_log(cluster, "cvmtune: state", 1);
    wait_for("the worker", PATIENCE, || worker_pid(cluster))
}

struct Stopped(Pid);

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

#[test]
fn backends_stand_in_for_a_stopped_worker() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    let stopped = Stopped(running_worker(&cluster));
    kill_process(stopped.0, Signal::STOP).unwrap();
    assert_follows_within_two_seconds(&cluster.segment(), &mut cluster.connect());
}

#[test]
fn a_terminated_worker_comes_back_and_is_no_crash() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    kill_process(running_worker(&cluster), Signal::TERM).unwrap();
    wait_for_log(&cluster, "cvmtune: state none", 2);
    cluster.assert_no_crash();
}

#[test]
fn it_works_again_after_the_server_recovers_from_a_crash() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    publish(&cluster.segment(), 1.0);
    wait_for_log(&cluster, "cvmtune: state live", 1);
    kill_process(running_worker(&cluster), Signal::KILL).unwrap();
    wait_for_log(&cluster, "ready to accept", 2);
    wait_for_alpha_rmp(&mut cluster.connect(), 1.0);
}

#[test]
fn it_shares_memory_hooks_with_other_libraries_in_either_order() {
    let Some(mut cluster) = start(Cluster::builder()) else {
        return;
    };
    cluster.psql("CREATE EXTENSION pg_stat_statements");
    for libraries in ["cvmtune, pg_stat_statements", "pg_stat_statements, cvmtune"] {
        cluster.set("shared_preload_libraries", libraries);
        cluster.restart();
        publish(&cluster.segment(), 2.0);
        wait_for_alpha_rmp(&mut cluster.connect(), 2.0);
        fs::remove_file(cluster.segment()).unwrap();
        assert_eq!(alpha_rmp(&mut cluster.connect()), Some(2.0));
        assert_eq!(
            cluster.psql("SELECT count(*) > 0 FROM pg_stat_statements"),
            "t"
        );
    }
}

#[test]
fn it_runs_on_a_standby_and_does_not_hold_up_drop_database() {
    let Some(mut cluster) = start(preloaded()) else {
        return;
    };
    // This waits until every process that takes part in barriers has answered.
    cluster.psql("CREATE DATABASE scratch");
    let session = &mut cluster.connect();
    session
        .batch_execute("SET statement_timeout = '60s'")
        .unwrap();
    session.batch_execute("DROP DATABASE scratch").unwrap();

    cluster.stop();
    fs::write(cluster.data_dir().join("standby.signal"), "").unwrap();
    // The server opens it for writing, perhaps as another user.
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    fs::set_permissions(cluster.data_dir().join("standby.signal"), mode).unwrap();
    cluster.resume();
    publish(&cluster.segment(), 3.0);
    wait_for_log(&cluster, "cvmtune: state live", 1);
    assert_eq!(
        cluster.psql("SELECT pg_is_in_recovery(), state FROM cvmtune.status"),
        "t|live"
    );
}
