//! 32 clients of pgbench and TPC-H, while the daemon, its segment and PostgreSQL are mistreated.
//! `SOAK_SECONDS` makes it longer, as `make soak` does.
#![cfg(test)]

mod clients;
mod growth;
#[allow(dead_code)]
#[path = "../daemon/harness.rs"]
mod harness;
mod trouble;

use std::time::{Duration, Instant};

use cvmtune_client::connection::connect;
use cvmtune_testkit::{Cluster, PATIENCE, extension_is_built, skip, wait_for};
use cvmtune_workload::tpch;

use clients::Clients;
use growth::Sizes;
use harness::{Daemon, old_profile};
use trouble::{RESTARTS, Stage, WHILE_RUNNING};

const SCALE: f64 = 0.01;

fn set_stage() -> Stage {
    let settings = [
        ("shared_preload_libraries", "cvmtune"),
        ("search_path", "public, tpch"),
        ("jit", "off"),
        ("statement_timeout", "60s"),
        ("cvmtune.mode", "recommend"),
        ("cvmtune.trial_delay", "0"),
        // So that replays race the clients, however busy those keep the machine.
        ("cvmtune.replay_cpu_share", "0.5"),
        ("cvmtune.replay_nice", "0"),
    ];
    let builder = Cluster::builder().with_extension();
    let cluster = settings
        .iter()
        .fold(builder, |builder, (name, value)| {
            builder.setting(name, value)
        })
        .start();
    cluster.psql("CREATE EXTENSION cvmtune");
    tpch::load(
        &mut connect(&cluster.dsn().into()).unwrap().client,
        "tpch",
        SCALE,
    )
    .unwrap();
    assert!(
        cluster
            .pgbench()
            .args(["--initialize", "--scale=2"])
            .output()
            .unwrap()
            .status
            .success()
    );

    let mut daemon = Daemon::prepare(trouble::CONFIG).with_profile(&old_profile());
    std::fs::write(
        daemon.path("state/units.json"),
        include_str!("../fixtures/formats/units-v1.json"),
    )
    .unwrap();
    daemon.segment = cluster.segment();
    daemon.start().wait_until_healthy();
    Stage { daemon, cluster }
}

#[test]
fn nothing_crashes_stalls_or_grows_and_no_row_is_wrong() {
    if !extension_is_built() {
        return skip(
            "the soak",
            "the extension is not built; run scripts/build-extension",
        );
    }
    let length =
        Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(60, |text| text.parse().unwrap()));
    let mut stage = set_stage();
    let mut clients = Clients::start(&stage.cluster, tpch::queries(SCALE));
    let (started, mut troubles) = (Instant::now(), 0);
    let mut cause =
        |stage: &mut Stage, clients: &mut Clients, all: &[trouble::Trouble], until_share: f64| {
            // Each kind comes at least once, however slow the machine.
            for (done, trouble) in all.iter().cycle().enumerate() {
                if done >= all.len() && started.elapsed() > length.mul_f64(until_share) {
                    break;
                }
                trouble(stage);
                troubles += 1;
                clients.wait_for_progress(&stage.cluster);
            }
        };
    cause(
        &mut stage,
        &mut clients,
        &[&WHILE_RUNNING[..], &RESTARTS[..]].concat(),
        0.4,
    );
    // From here on every process lives, so that a leak would add up.
    cause(&mut stage, &mut clients, &WHILE_RUNNING, 0.55);
    clients.wait_until_warm();
    let early = Sizes::of(&stage);
    cause(&mut stage, &mut clients, &WHILE_RUNNING, 1.0);
    let late = Sizes::of(&stage);
    let (queries, seconds) = (clients.stop(), started.elapsed().as_secs());
    late.assert_no_growth_since(&early);

    let cluster = &stage.cluster;
    cluster.assert_no_crash();
    let log = cluster.log();
    let errors: Vec<_> = log
        .lines()
        .filter(|line| line.contains("ERROR:") || line.contains("WARNING:"))
        // A restart can end a parallel worker before its leader.
        .filter(|line| !line.contains("due to administrator command"))
        // A parallel worker that starts after its replay was cut off says one of these, as after any cancel.
        .filter(|line| !line.contains("could not map dynamic shared memory segment"))
        .filter(|line| !line.contains("could not attach to dynamic shared area"))
        .collect();
    assert!(errors.is_empty(), "{errors:#?}");
    let books = "SELECT (SELECT sum(abalance) FROM pgbench_accounts) = sum(delta) AND (SELECT sum(tbalance) FROM pgbench_tellers) = sum(delta)
                    AND (SELECT sum(bbalance) FROM pgbench_branches) = sum(delta) FROM pgbench_history";
    assert_eq!(
        cluster.psql(&format!("SET statement_timeout = 0; {books}")),
        "t"
    );
    wait_for("the state live", PATIENCE, || {
        (cluster.psql("SELECT state FROM cvmtune.status") == "live").then_some(())
    });
    let changed = cluster.psql("SELECT server FROM cvmtune.counters WHERE name = 'changed'");
    assert_ne!(
        changed, "0",
        "no plan was calibrated, so this showed nothing"
    );
    let trials = wait_for("a trial", PATIENCE, || {
        Some(cluster.psql("SELECT trials FROM cvmtune.guard")).filter(|trials| trials != "0")
    });
    println!(
        "{seconds} s, {troubles} troubles, {} pgbench transactions and {queries} TPC-H results; since the last restart {changed} changed plans and {trials} trials",
        cluster.psql("SELECT count(*) FROM pgbench_history"),
    );
}
