//! A server for analytic workloads, on which only the plan decides a statement's time.

use std::fs::File;
use std::time::Instant;

use anyhow::Result;
use cvmtune_model::experiment::Rounds;
use cvmtune_telemetry::platform::Hardware;
use cvmtune_testkit::{Cluster, ClusterBuilder};
use postgres::Client;
use postgres::error::SqlState;

use super::turns;
use super::workload::Statement;

/// Enough for TPC-H at scale 1, with its indexes.
pub const AMPLE_BUFFERS: &str = "3GB";
pub const ALWAYS: &str = "SET cvmtune.mode = always";
pub const UNITS_ALONE: &str = "SET cvmtune.mode = always; SET cvmtune.penalty_scale = 0";

pub fn server(shared_buffers: &str) -> ClusterBuilder {
    default_server(shared_buffers)
        .setting("work_mem", "64MB")
        .setting("jit", "off")
        .setting("max_parallel_workers_per_gather", "0")
}

/// Besides its buffers, this server differs from a default one only in how it loads data.
pub fn default_server(shared_buffers: &str) -> ClusterBuilder {
    let settings = [
        ("shared_buffers", shared_buffers),
        ("maintenance_work_mem", "512MB"),
        ("autovacuum", "off"),
        ("wal_level", "minimal"),
        ("max_wal_senders", "0"),
    ];
    (settings.iter()).fold(Cluster::builder(), |builder, (name, value)| {
        builder.setting(name, value)
    })
}

pub fn session(cluster: &Cluster, schema: &str, settings: &str) -> Result<Client> {
    let mut session = cluster.connect();
    session.batch_execute(&format!("SET search_path = {schema}; {settings}"))?;
    Ok(session)
}

/// The two of its settings that move plans here, as it gives them for an SSD.
pub fn pgtune_settings() -> String {
    let cache_kib = Hardware::here().memory_bytes / 1024 * 3 / 4;
    format!("SET random_page_cost = 1.1; SET effective_cache_size = '{cache_kib}kB'")
}

/// Brings all the data into PostgreSQL's buffers, and then gives it a history of cached reads,
/// from the schema's table `orders`.
pub fn warm(cluster: &Cluster, schema: &str) -> Result<()> {
    let mut session = session(cluster, schema, "")?;
    session.batch_execute("CREATE EXTENSION pg_prewarm; SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = current_schema::regnamespace AND relkind IN ('r', 'i')")?;
    session.batch_execute("SELECT pg_stat_force_next_flush()")?;
    session.batch_execute("SELECT pg_stat_reset()")?;
    Ok(session.batch_execute("SELECT count(*) FROM orders; SELECT pg_stat_force_next_flush()")?)
}

pub fn explain(session: &mut Client, options: &str, sql: &str) -> Result<Vec<String>> {
    let lines = session.query(&format!("EXPLAIN ({options}) {sql}"), &[])?;
    Ok(lines.iter().map(|line| line.get(0)).collect())
}

/// Equal for equal plans, whatever their costs. Two that differ only in JIT are not equal.
pub fn plan(session: &mut Client, sql: &str) -> Result<String> {
    // EXPLAIN shows JIT only with the costs.
    let with_costs = explain(session, "COSTS ON", sql)?;
    let jit = String::from_iter(with_costs.into_iter().skip_while(|line| line != "JIT:"));
    Ok(explain(session, "COSTS OFF", sql)?.concat() + &jit)
}

/// A statement that times out counts for the time until then.
pub fn seconds(session: &mut Client, sql: &str) -> Result<f64> {
    let start = Instant::now();
    match session.batch_execute(sql) {
        Err(error) if error.code() == Some(&SqlState::QUERY_CANCELED) => {
            println!("A statement timed out, and counts for the time until then.");
        }
        ran => ran?,
    }
    Ok(start.elapsed().as_secs_f64())
}

/// The fastest of `runs` for each of `arms`, which number the sessions, taken in turns.
///
/// Sessions with the same plan share its runs, so that noise cannot tell them apart. An arm that
/// is listed again gets runs of its own, which show that noise.
pub fn fastest_seconds(
    sessions: &mut [Client],
    arms: &[usize],
    sql: &str,
    runs: usize,
) -> Result<Vec<f64>> {
    let (mut plans, mut timed, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (at, &arm) in arms.iter().enumerate() {
        let is_repeated = arms[..at].contains(&arm);
        let plan = (!is_repeated).then(|| plan(&mut sessions[arm], sql));
        let plan = plan.transpose()?;
        let alike = plans.iter().position(|it| !is_repeated && *it == plan);
        places.push(alike.unwrap_or(timed.len()));
        if alike.is_none() {
            plans.push(plan);
            timed.push(arm);
        }
    }
    let fastest = fastest_runs(sessions, &timed, sql, runs)?;
    Ok(places.into_iter().map(|place| fastest[place]).collect())
}

/// Each arm's fastest run, whatever its plan.
pub fn fastest_runs(
    sessions: &mut [Client],
    arms: &[usize],
    sql: &str,
    runs: usize,
) -> Result<Vec<f64>> {
    let mut fastest = vec![f64::INFINITY; arms.len()];
    for at in turns(arms.len(), runs) {
        fastest[at] = fastest[at].min(seconds(&mut sessions[arms[at]], sql)?);
    }
    Ok(fastest)
}

/// Whether the second arm is over 10% slower than the first, beyond noise. Each comes with its seconds.
/// The further runs are in no total: to retime just the unlucky would flatter it.
pub fn is_slower(
    sessions: &mut [Client],
    statement: &Statement,
    arms: [(usize, f64); 2],
) -> Result<bool> {
    const MOST_ROUNDS: u32 = 10;
    let mut again = Rounds::default();
    if Rounds::from_iter([arms.map(|it| it.1 * 1e3).into()]).looks_slower() {
        while again.count() < MOST_ROUNDS && !again.is_slower(1) {
            let round = fastest_runs(sessions, &arms.map(|it| it.0), &statement.sql, 1)?;
            again.push(round[0] * 1e3, round[1] * 1e3);
        }
        let (name, rounds, ratio) = (&statement.name, again.count(), again.ratio());
        println!(
            "{name} looked slower. In {rounds} more rounds it took {ratio:.2} of stock's time."
        );
    }
    Ok(again.is_slower(1))
}

/// Takes a file's clean pages out of the kernel's cache.
pub fn evict(file: &File) -> Result<()> {
    Ok(rustix::fs::fadvise(
        file,
        0,
        None,
        rustix::fs::Advice::DontNeed,
    )?)
}
