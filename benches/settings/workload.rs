//! TPC-H's total time under stock, pgtune's two settings and the measured ones.

use anyhow::Result;
use cvmtune_client::connection::connect;
use cvmtune_client::settings::{changes, in_force};
use cvmtune_client::units::Measurement;
use cvmtune_testkit::Cluster;
use cvmtune_workload::tpch;

use crate::SCALE;
use crate::common::analytics;
use crate::common::table::{Figure, Target};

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
        let seconds = analytics::fastest_seconds(&mut sessions, &[0, 1, 2, 0], &query.sql, RUNS)?;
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
