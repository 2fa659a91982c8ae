//! What the guard makes of four workloads, on fresh runs after its search.
//!
//! `BENCH_WORKLOAD` names one workload, and `BENCH_SCALE` multiplies its size. With `BENCH_BUDGET`,
//! `cvmtune tune` gets that time to find the plans, in the worker's place.

#[path = "../common/mod.rs"]
mod common;
mod fresh;
mod learning;
mod report;

use std::env;

use anyhow::Result;

use common::stage::Stage;
use common::workload::{self, JOINS, STAR, TPCH, UNCACHED, Workload};
use fresh::Runner;

fn main() -> Result<()> {
    workload::run_each(&[TPCH, JOINS, UNCACHED, STAR], run)
}

fn run(workload: &Workload, scale: f64) -> Result<()> {
    let stage = Stage::set(workload, scale)?;
    stage.measure()?;
    let mut runner = Runner::new(&stage, workload.runs)?;

    stage.cluster.set("cvmtune.max_trials", "0");
    stage.cluster.reload();
    let learning = match env::var("BENCH_BUDGET") {
        Ok(budget) => stage
            .tune(&["--apply", "--budget", &budget])
            .map(|()| None)?,
        Err(_) => Some(learning::learn(&stage, &mut runner)?),
    };
    let fresh = (stage.statements.iter())
        .map(|statement| runner.beside_stock_and_pgtune(statement))
        .collect::<Result<Vec<_>>>()?;
    let planning_ms = runner.planning_ms_of_stock_verdicts(&stage.statements)?;
    report::print(workload, &stage.statements, learning, &fresh, planning_ms);
    println!("{}", runner.describe_reads()?);
    stage.cluster.assert_no_crash();
    Ok(())
}
