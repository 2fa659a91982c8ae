//! What the guard and `tune` make of three workloads, on fresh runs after learning.
//!
//! `BENCH_WORKLOAD` names one workload, `BENCH_SCALE` multiplies its size, `BENCH_BUDGET` gives
//! `tune` that time and its search for parameters, and `BENCH_ABOVE_COST` sets `cvmtune.above_cost`.

#[path = "../common/mod.rs"]
mod common;
mod eviction;
mod fresh;
mod learning;
mod report;
mod stage;
mod workload;

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cvmtune_report::text;

use fresh::Runner;
use stage::Stage;
use workload::{WORKLOADS, Workload};

fn main() -> Result<()> {
    let scale = (env::var("BENCH_SCALE")
        .map_or(Ok(1.0), |text| text.parse::<f64>())
        .ok())
    .filter(|scale| (0.01..=10.0).contains(scale))
    .context("BENCH_SCALE must be a number from 0.01 to 10")?;
    let only = env::var("BENCH_WORKLOAD").ok();
    let chosen: Vec<_> = (WORKLOADS.iter())
        .filter(|workload| {
            only.as_ref()
                .is_none_or(|name| name.eq_ignore_ascii_case(workload.name))
        })
        .collect();
    let names = WORKLOADS.map(|workload| workload.name).join(", ");
    ensure!(!chosen.is_empty(), "BENCH_WORKLOAD must be one of {names}");

    let mut has_failed = false;
    for workload in chosen {
        let start = Instant::now();
        if let Err(error) = run(workload, scale) {
            println!("{} failed: {error:#}", workload.name);
            has_failed = true;
        }
        println!("\n{} took {}.", workload.name, text::age(start.elapsed()));
    }
    ensure!(!has_failed, "a workload failed");
    Ok(())
}

fn run(workload: &Workload, scale: f64) -> Result<()> {
    println!("\n== {}: {}", workload.name, workload.about);
    if scale != 1.0 {
        println!("At {scale} of its size: these figures do not count.");
    }
    let stage = Stage::set(workload, scale)?;
    let mut runner = Runner::new(&stage, workload.runs)?;

    let learning = learning::learn(&stage, &mut runner)?;
    let guarded = (stage.statements.iter())
        .map(|statement| runner.beside_stock_and_pgtune(statement))
        .collect::<Result<Vec<_>>>()?;
    let planning_ms = runner.planning_ms_of_stock_verdicts(&stage.statements)?;
    report::print_guarded(&stage.statements, &learning, &guarded, planning_ms);

    let budget = env::var("BENCH_BUDGET");
    let options = match &budget {
        Ok(budget) => vec!["--apply", "--budget", budget],
        // The search for parameters would take two fifths of the budget.
        Err(_) => vec!["--apply", "--budget", workload.tune_budget, "--no-search"],
    };
    stage.tune(&options)?;
    let tuned = (stage.statements.iter().zip(&guarded))
        .map(|(statement, earlier)| runner.beside_stock(statement, earlier))
        .collect::<Result<Vec<_>>>()?;
    report::print_tuned(&stage.statements, &options.join(" "), &tuned);
    println!("{}", runner.describe_reads()?);
    stage.cluster.assert_no_crash();
    Ok(())
}
