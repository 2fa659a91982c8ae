//! What the guard and `tune` make of three workloads, on fresh runs after learning.
//!
//! `BENCH_WORKLOAD` names one workload, `BENCH_SCALE` multiplies its size, `BENCH_BUDGET` gives
//! `tune` that time and its search for parameters, and `BENCH_ABOVE_COST` sets `cvmtune.above_cost`.

#[path = "../common/mod.rs"]
mod common;
mod fresh;
mod learning;
mod report;

use std::env;

use anyhow::Result;

use common::stage::Stage;
use common::workload::{self, JOINS, TPCH, UNCACHED, Workload};
use fresh::Runner;

fn main() -> Result<()> {
    workload::run_each(&[TPCH, JOINS, UNCACHED], run)
}

fn run(workload: &Workload, scale: f64) -> Result<()> {
    let stage = Stage::set(workload, scale)?;
    stage.measure()?;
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
