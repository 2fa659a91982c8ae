//! Cheap statements, on a server with the extension and on one without.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use cvmtune_testkit::Cluster;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::common::in_turns;
use crate::common::table::{Figure, Target};

const PGBENCH_ROUNDS: usize = 121;
const PLANNING_ROUNDS: usize = 201;

/// Plans a statement again and again inside the server, and gives the microseconds for one.
const PLANNING: &str = "
    CREATE FUNCTION planning_us() RETURNS float8 LANGUAGE plpgsql AS $$
    DECLARE total float8 := 0; plan json;
    BEGIN
        FOR i IN 1..500 LOOP
            EXECUTE 'EXPLAIN (SUMMARY, FORMAT JSON) SELECT abalance FROM pgbench_accounts WHERE aid = ' || i INTO plan;
            total := total + (plan->0->>'Planning Time')::float8;
        END LOOP;
        RETURN total * 1000 / 500;
    END $$";

pub fn figures(loaded: &Cluster, stock: &Cluster) -> Result<Vec<Figure>> {
    let servers = [loaded, stock];
    for server in servers {
        output(server.pgbench().args(["--initialize", "--quiet"]))?;
        server.psql(PLANNING);
    }
    let everywhere = sched_getaffinity(None)?;
    // Waking a process on another core is slower, and far noisier, than all that is measured here.
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    pin(servers, &one)?;

    let mut figures = Vec::new();
    for protocol in ["simple", "prepared"] {
        eprintln!("pgbench -S, {protocol}");
        let [ours, peer] = in_turns(PGBENCH_ROUNDS, |side| {
            transactions_per_second(servers[side], protocol)
        })?;
        figures.push(Figure {
            name: format!("pgbench -S, {protocol}"),
            unit: "tps",
            ours,
            peer: Some(("not loaded", peer)),
            target: Target::RatioAtLeast(0.99),
        });
    }
    for mode in ["observe", "always"] {
        eprintln!("Planning a cheap statement, {mode}");
        let script = format!("SET cvmtune.mode = {mode}; SELECT planning_us() * 0 + planning_us()");
        let [ours, peer] = in_turns(PLANNING_ROUNDS, |side| {
            Ok(servers[side].psql(&script).parse()?)
        })?;
        figures.push(Figure {
            name: format!("Planning a repeated cheap statement, {mode}"),
            unit: "µs",
            ours,
            peer: Some(("not loaded", peer)),
            target: Target::RatioAtMost(1.03),
        });
    }
    pin(servers, &everywhere)?;
    Ok(figures)
}

/// This program and the servers, and so all that they start from now on.
fn pin(servers: [&Cluster; 2], cpus: &CpuSet) -> Result<()> {
    for server in servers {
        sched_setaffinity(
            rustix::process::Pid::from_raw(server.postmaster_pid() as i32),
            cpus,
        )?;
    }
    Ok(sched_setaffinity(None, cpus)?)
}

fn transactions_per_second(server: &Cluster, protocol: &str) -> Result<f64> {
    let printed = output(server.pgbench().args([
        "--select-only",
        "--no-vacuum",
        "--transactions=5000",
        "--protocol",
        protocol,
    ]))?;
    let rate = printed
        .split_once("tps = ")
        .and_then(|(_, rest)| rest.split(' ').next());
    Ok(rate.context("pgbench printed no rate")?.parse()?)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}
