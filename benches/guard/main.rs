//! What the guard makes of five workloads, on fresh runs after its search.
//!
//! `BENCH_WORKLOAD` names one workload, and `BENCH_SCALE` multiplies its size. With `BENCH_BUDGET`,
//! `cvmtune tune` gets that time to find the plans, in the worker's place.

#[path = "../common/mod.rs"]
mod common;
mod fresh;
mod learning;
mod parts;
mod report;

use std::env;

use anyhow::Result;

use common::stage::Stage;
use common::workload::{self, JOINS, STAR, Statement, TPCH, UNCACHED, WAREHOUSE, Workload};
use fresh::{Arm, Runner};

fn main() -> Result<()> {
    workload::run_each(&[TPCH, JOINS, UNCACHED, STAR, WAREHOUSE], run)
}

fn run(workload: &Workload, scale: f64) -> Result<()> {
    let mut stage = Stage::set(workload, scale)?;
    stage
        .statements
        .extend(Statement::all_in(workload.unfinished));
    stage.measure()?;
    let mut runner = Runner::new(&stage, workload)?;

    stage.cluster.set("cvmtune.max_trials", "0");
    stage.cluster.reload();
    let learning = match env::var("BENCH_BUDGET") {
        Ok(budget) => stage
            .tune(&["--apply", "--budget", &budget])
            .map(|()| None)?,
        Err(_) => Some(learning::learn(&stage, &mut runner)?),
    };
    let peers: &[Arm] = match workload.has_default_settings {
        true => &[Arm::Pgtune, Arm::Units, Arm::UnitsAndPenalties],
        false => &[Arm::Pgtune],
    };
    let fresh = (stage.statements.iter())
        .map(|statement| runner.compare(statement, peers))
        .collect::<Result<Vec<_>>>()?;
    let planning_ms = runner.planning_ms_of_stock_verdicts(&stage.statements)?;
    report::print(workload, &stage.statements, learning, &fresh, planning_ms);
    if workload.has_default_settings {
        parts::print_and_draw(&fresh)?;
    }
    println!("{}", runner.describe_reads()?);
    stage.cluster.assert_no_crash();
    Ok(())
}
