//! TPC-H's total time under stock, pgtune's two settings and the measured ones.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use cvmtune_client::connection::connect;
use cvmtune_client::settings::{changes, in_force};
use cvmtune_client::units::Measurement;
use cvmtune_testkit::Cluster;
use cvmtune_workload::tpch;

use crate::SCALE;
use crate::common::table::{Figure, Target};
use crate::common::{analytics, turns};

const RUNS: usize = 2;

pub fn figures(cluster: &Cluster, measurement: &Measurement) -> Result<[Figure; 3]> {
    let recommended = changes(
        measurement.units(),
        &in_force(&mut connect(&cluster.dsn().into())?.client)?,
    );
    let measured: String = recommended
        .iter()
        .map(|change| change.statement().replace("ALTER SYSTEM ", "") + "; ")
        .collect();
    println!("{measured}");
    let session = |settings: &str| analytics::session(cluster, "tpch", settings);
    let mut sessions = [
        session("")?,
        session(&analytics::pgtune_settings())?,
        session(&measured)?,
    ];

    // Stock, pgtune, measured, and stock again.
    let mut totals = [0.0; 4];
    for query in tpch::queries(SCALE) {
        // Settings that give the same plan share its times, so that noise cannot tell them apart.
        let mut sides = Vec::new();
        for session in &mut sessions {
            sides.push(analytics::plan(session, &query.sql)?);
        }
        sides.push("stock again".into());
        let distinct: BTreeMap<_, _> = sides.iter().zip([0, 1, 2, 0]).collect();
        let distinct: Vec<_> = distinct.into_iter().collect();
        let mut fastest = BTreeMap::new();
        for (plan, session) in turns(distinct.len(), RUNS).map(|at| distinct[at]) {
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
