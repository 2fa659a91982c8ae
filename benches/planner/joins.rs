//! Planning many tables under `always`, against `off` on the same server.

use std::time::Instant;

use anyhow::Result;
use cvmtune_testkit::Cluster;
use postgres::Client;

use crate::common::backend::peak_mib;
use crate::common::in_turns;
use crate::common::table::{Figure, Target};

const ROUNDS: usize = 7;
const MODES: [&str; 2] = ["always", "off"];

/// Synthetic: from 2,000 rows to 400,000, so that some pass the cache budget and some do not.
fn create_tables(cluster: &Cluster) {
    for number in 0..16 {
        let rows = [400_000, 2_000, 50_000, 200_000][number % 4];
        let keys: String = (1..16)
            .map(|key| format!(", i * {} % 2000 + 1 k{key}", 2 * key + 5))
            .collect();
        cluster.psql(&format!(
            "CREATE TABLE t{number} AS SELECT i id, i % 50 g {keys} FROM generate_series(1, {rows}) i;
             ALTER TABLE t{number} ADD PRIMARY KEY (id); CREATE INDEX ON t{number} (k1); ANALYZE t{number}"
        ));
    }
}

/// A star joins each table to the first, and a snowflake each to one of a few before it.
fn query(shape: &str, tables: usize) -> String {
    let names: Vec<_> = (0..tables).map(|number| format!("t{number}")).collect();
    let join = |number: usize| {
        let parent = if shape == "star" { 0 } else { (number - 1) / 3 };
        format!(" AND t{number}.id = t{parent}.k{number}")
    };
    let joins: String = (1..tables).map(join).collect();
    format!(
        "EXPLAIN SELECT t1.g, sum(t0.g) FROM {} WHERE t2.g < 10 {joins} GROUP BY 1",
        names.join(", ")
    )
}

fn session(cluster: &Cluster, mode: &str, settings: &str) -> Result<Client> {
    let mut session = cluster.connect();
    session.batch_execute(&format!(
        "SET cvmtune.mode = {mode}; SET cvmtune.above_cost = 0; {settings}"
    ))?;
    Ok(session)
}

pub fn figures(cluster: &Cluster) -> Result<Vec<Figure>> {
    create_tables(cluster);
    let mut figures = Vec::new();
    // From 12 tables on, the planner uses GEQO unless that is switched off.
    for (shape, tables, search, settings) in [
        ("star", 8, "", ""),
        ("snowflake", 11, "", ""),
        ("star", 16, ", GEQO", ""),
        ("snowflake", 16, ", GEQO", ""),
        ("snowflake", 16, ", exhaustive", "SET geqo = off"),
    ] {
        let (name, query) = (
            format!("{tables} tables, {shape}{search}"),
            query(shape, tables),
        );
        figures.push(planning_time(cluster, &name, &query, settings)?);
        if tables == 16 {
            let [[ours, peer]] = in_turns(3, |side| {
                let mut session = session(cluster, MODES[side], settings)?;
                session.batch_execute(&query)?;
                Ok([peak_mib(&mut session)?])
            })?;
            figures.push(Figure {
                name: format!("Peak memory, {name}"),
                unit: "MiB",
                ours,
                peer: Some(("stock", peer)),
                target: Target::RatioAtMost(2.0),
            });
        }
    }
    figures.push(with_many_indexes(cluster)?);
    Ok(figures)
}

fn with_many_indexes(cluster: &Cluster) -> Result<Figure> {
    for number in 0..8 {
        let index = |key| format!("CREATE INDEX ON t{number} (id, k{key});");
        cluster.psql(&(1..=10).map(index).collect::<String>());
    }
    planning_time(
        cluster,
        "8 tables, snowflake, 12 indexes each",
        &query("snowflake", 8),
        "",
    )
}

fn planning_time(cluster: &Cluster, name: &str, query: &str, settings: &str) -> Result<Figure> {
    eprintln!("Planning {name}");
    let mut sessions = [
        session(cluster, MODES[0], settings)?,
        session(cluster, MODES[1], settings)?,
    ];
    let [[ours, peer]] = in_turns(ROUNDS, |side| {
        let start = Instant::now();
        sessions[side].batch_execute(query)?;
        Ok([start.elapsed().as_secs_f64() * 1e3])
    })?;
    Ok(Figure {
        name: format!("Planning {name}"),
        unit: "ms",
        ours,
        peer: Some(("stock", peer)),
        target: Target::RatioAtMost(4.0),
    })
}
