//! pgbench's select-only workload.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use cvmtune_testkit::Cluster;

pub fn initialize(server: &Cluster, scale: u32) -> Result<()> {
    output(
        server
            .pgbench()
            .args(["--initialize", "--quiet", &format!("--scale={scale}")]),
    )
    .map(drop)
}

pub fn selects_per_second(server: &Cluster, options: &[&str]) -> Result<f64> {
    per_second(server.pgbench().arg("--select-only").args(options))
}

pub fn per_second(pgbench: &mut Command) -> Result<f64> {
    let printed = output(pgbench.arg("--no-vacuum"))?;
    let rate = printed
        .split_once("tps = ")
        .and_then(|(_, rest)| rest.split(' ').next());
    Ok(rate.context("pgbench printed no rate")?.parse()?)
}

/// The rates of the first five seconds and of the five after them, on the same connections.
pub fn early_and_later_selects_per_second(server: &Cluster, options: &[&str]) -> Result<[f64; 2]> {
    let mut pgbench = server.pgbench();
    let output = pgbench
        .args(["--select-only", "--no-vacuum", "--time=10", "--progress=5"])
        .args(options)
        .output()?;
    let [progress, summary] =
        [&output.stderr, &output.stdout].map(|bytes| String::from_utf8_lossy(bytes));
    let number_after = |text: &str, start| {
        text.split_once(start)?
            .1
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    let rates = number_after(&progress, " s, ").zip(number_after(&summary, "tps = "));
    let (early, whole) = rates.with_context(|| format!("pgbench printed no rates: {progress}"))?;
    Ok([early, 2.0 * whole - early])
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
