//! Whether measured cost units are steady, tell cached from uncached data, and make TPC-H faster.

#[path = "../common/mod.rs"]
mod common;
mod workload;

use std::fs::File;

use anyhow::{Context, Result};
use common::analytics;
use common::table::{self, Figure, Target};
use cvmtune_client::connection::connect;
use cvmtune_client::units::{Extras, Measurement, measure_or_import};
use cvmtune_model::Setting;
use cvmtune_testkit::Cluster;
use cvmtune_workload::tpch;

const SCALE: f64 = 1.0;

fn measure(cluster: &Cluster, previous: Option<&Measurement>) -> Result<Measurement> {
    measure_or_import(
        &mut connect(&cluster.dsn().into())?,
        None,
        Extras {
            scratch_dir: Some(cluster.directory()),
            fits_prices: false,
            is_unattended: false,
        },
        previous,
    )
}

fn ratio(measurement: &Measurement, setting: Setting) -> f64 {
    measurement
        .estimates
        .get(&setting)
        .map_or(f64::NAN, |estimate| estimate.measured.median)
}

fn main() -> Result<()> {
    let mut cluster = analytics::server(analytics::AMPLE_BUFFERS).start();
    println!("PostgreSQL {}", cluster.psql("SHOW server_version"));
    eprintln!("Loading TPC-H at scale {SCALE}");
    tpch::load(&mut connect(&cluster.dsn().into())?.client, "tpch", SCALE)?;
    rustix::fs::sync();
    analytics::warm(&cluster, "tpch")?;

    let mut measurements = Vec::new();
    for number in 1..=5 {
        eprintln!("Measurement {number} of 5");
        measurements.push(measure(&cluster, None)?);
    }
    let spread = |setting: Setting| {
        let ratios = || {
            measurements
                .iter()
                .map(|measurement| ratio(measurement, setting))
        };
        Figure {
            name: format!("{}, highest of five", setting.as_str()),
            unit: "tuples",
            ours: ratios().fold(0.0, f64::max),
            peer: Some(("lowest", ratios().fold(f64::INFINITY, f64::min))),
            target: Target::RatioAtMost(1.25),
        }
    };
    let mut figures: Vec<_> = Setting::ALL.into_iter().take(4).map(spread).collect();
    let cached = measurements.last().context("no measurement")?;
    figures.extend(workload::figures(&cluster, cached)?);

    eprintln!("Uncached data");
    let before = measure(&cluster, None)?;
    cluster.restart();
    for file in std::fs::read_dir(cluster.data_dir().join("base/5"))? {
        let file = File::open(file?.path())?;
        file.sync_all()?;
        analytics::evict(&file)?;
    }
    cluster.psql("SELECT count(o_comment) FROM tpch.orders");
    let uncached = measure(&cluster, Some(&before))?;
    figures.extend(
        [Setting::SeqPageCost, Setting::RandomPageCost].map(|setting| Figure {
            name: format!("{}, uncached", setting.as_str()),
            unit: "tuples",
            ours: ratio(&uncached, setting),
            peer: Some(("cached", ratio(cached, setting))),
            target: Target::RatioAtLeast(1.25),
        }),
    );
    table::print(&figures);
    Ok(())
}
