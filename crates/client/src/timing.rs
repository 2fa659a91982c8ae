//! Times a query on the server's own clock, so that the network adds nothing.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::Process;
use serde_json::Value;

use crate::connection::Client;

/// Nothing but the executor may be in the times, and the plans must be the ones intended.
pub const PLAIN_EXECUTION: &str = "SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL cvmtune.mode = off";

pub struct Timing {
    pub ns: f64,
    /// The plan's top node.
    pub plan: Value,
}

impl Timing {
    /// The first node of this type in the plan.
    pub fn find(&self, node_type: &str) -> Option<&Value> {
        let mut nodes = vec![&self.plan];
        while let Some(node) = nodes.pop() {
            if node["Node Type"] == node_type {
                return Some(node);
            }
            nodes.extend(node["Plans"].as_array().into_iter().flatten());
        }
        None
    }
}

pub fn time(client: &mut Client, query: &str) -> Result<Timing> {
    let row = client.query_one(
        &format!("EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {query}"),
        &[],
    )?;
    let plans: Value = serde_json::from_slice(row.bytes(0).context("EXPLAIN gave no plan")?)?;
    Ok(Timing {
        ns: plans[0]["Execution Time"]
            .as_f64()
            .context("EXPLAIN gave no time")?
            * 1e6,
        plan: plans[0]["Plan"].clone(),
    })
}

/// The backend's CPU clock, where the backend is a process of this machine.
#[derive(Clone, Copy)]
pub struct BackendClock(Option<ClockId>);

impl BackendClock {
    /// A process that ran for less of a query's time is not the one that ran the query.
    const LEAST_SHARE: f64 = 0.05;

    pub fn of(backend_pid: Option<i32>) -> Self {
        let pid = backend_pid.filter(|&pid| postgres_parent(pid).is_some());
        Self(pid.and_then(|pid| ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).ok()))
    }

    /// Times a query that waits for no I/O, and leaves out the time that other processes took.
    pub fn time(self, client: &mut Client, query: &str) -> Result<Timing> {
        let now = || Some(Duration::from(self.0?.now().ok()?));
        let began = now();
        let mut timing = time(client, query)?;
        let on_cpu = began.and_then(|began| now()?.checked_sub(began));
        let on_cpu_ns = (on_cpu.map(|time| time.as_nanos() as f64))
            .filter(|ns| (timing.ns * Self::LEAST_SHARE..timing.ns).contains(ns));
        timing.ns = on_cpu_ns.unwrap_or(timing.ns);
        Ok(timing)
    }
}

/// The postmaster's pid, if `pid` is one of PostgreSQL's processes. In a container it may not be.
pub fn postgres_parent(pid: i32) -> Option<i32> {
    let stat = Process::new(pid).ok()?.stat().ok()?;
    (["postgres", "postmaster"].contains(&stat.comm.as_str())).then_some(stat.ppid)
}

/// [`longer_filter`] has this many more operators than [`FILTER`].
pub const MORE_OPERATORS: f64 = 12.0;
/// This filter applies one operator to the `int` column `a`, and no row passes it.
pub const FILTER: &str = "a < 0";

pub fn longer_filter() -> String {
    format!("a{} < 0", " + 1".repeat(MORE_OPERATORS as usize))
}
