//! TPC-H's total time under stock, pgtune's two settings and the measured ones.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use cvmtune::postgres::settings::{changes, in_force};
use cvmtune::postgres::units::Measurement;
use cvmtune::workload::tpch;
use cvmtune_testkit::Cluster;
use postgres::Client;

use crate::SCALE;
use crate::common::table::{Figure, Target};

const RUNS: usize = 2;

fn session(cluster: &Cluster, settings: &str) -> Result<Client> {
    let mut session = cluster.connect();
    session.batch_execute(&format!("SET search_path = tpch; {settings}"))?;
    Ok(session)
}

/// Brings all the data into PostgreSQL's buffers, and then gives it a history of cached reads.
pub fn warm(cluster: &Cluster) -> Result<()> {
    let mut session = session(cluster, "")?;
    session.batch_execute("CREATE EXTENSION pg_prewarm; SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'tpch'::regnamespace AND relkind IN ('r', 'i')")?;
    session.batch_execute("SELECT pg_stat_force_next_flush()")?;
    session.batch_execute("SELECT pg_stat_reset()")?;
    Ok(session.batch_execute("SELECT count(*) FROM orders; SELECT pg_stat_force_next_flush()")?)
}

pub fn figures(cluster: &Cluster, measurement: &Measurement) -> Result<[Figure; 3]> {
    let recommended = changes(measurement.units(), &in_force(&mut cluster.connect())?);
    let measured: String = recommended
        .iter()
        .map(|change| change.statement().replace("ALTER SYSTEM ", "") + "; ")
        .collect();
    println!("{measured}");
    let memory_kib = cvmtune::platform::Hardware::here().memory_bytes / 1024;
    let pgtune = format!(
        "SET random_page_cost = 1.1; SET effective_cache_size = '{}kB'",
        memory_kib * 3 / 4
    );
    let mut sessions = [
        session(cluster, "")?,
        session(cluster, &pgtune)?,
        session(cluster, &measured)?,
    ];

    // Stock, pgtune, measured, and stock again.
    let mut totals = [0.0; 4];
    for query in tpch::queries(SCALE) {
        // Settings that give the same plan share its times, so that noise cannot tell them apart.
        let mut sides = Vec::new();
        for session in &mut sessions {
            let lines = session.query(&format!("EXPLAIN (COSTS OFF) {}", query.sql), &[])?;
            sides.push(
                lines
                    .iter()
                    .map(|line| line.get::<_, &str>(0))
                    .collect::<String>(),
            );
        }
        sides.push("stock again".into());
        let distinct: BTreeMap<_, _> = sides.iter().zip([0, 1, 2, 0]).collect();
        let mut runs: Vec<_> = distinct
            .iter()
            .cycle()
            .take(RUNS * distinct.len())
            .collect();
        fastrand::shuffle(&mut runs);
        let mut fastest = BTreeMap::new();
        for (&plan, &session) in runs {
            let start = Instant::now();
            sessions[session].batch_execute(&query.sql)?;
            let seconds = fastest.entry(plan).or_insert(f64::INFINITY);
            *seconds = start.elapsed().as_secs_f64().min(*seconds);
        }
        let seconds: Vec<_> = sides.iter().map(|plan| fastest[plan]).collect();
        eprintln!("Q{}: {seconds:.2?}", query.number);
        totals
            .iter_mut()
            .zip(seconds)
            .for_each(|(total, seconds)| *total += seconds);
    }
    let [stock, pgtune, measured, again] = totals;
    let figure = |name: &str, ours, peer, target| Figure {
        name: name.into(),
        unit: "s",
        ours,
        peer: Some(peer),
        target,
    };
    Ok([
        figure(
            "TPC-H, measured settings",
            measured,
            ("stock", stock),
            Target::RatioAtMost(0.9),
        ),
        figure(
            "TPC-H, measured settings",
            measured,
            ("pgtune", pgtune),
            Target::RatioAtMost(((1.0 + (again / stock - 1.0).abs()) * 1e3).round() / 1e3),
        ),
        figure(
            "TPC-H, the noise: stock again",
            again,
            ("stock", stock),
            Target::Within(0.05),
        ),
    ])
}
