//! Whether the fitted prices predict the executor, make plans faster, stay still, and follow the
//! machine.
//!
//! `BENCH_WORKLOAD` names one workload, and `BENCH_SCALE` multiplies its size.

mod busy;
#[path = "../common/mod.rs"]
mod common;
mod huge_pages;
mod plans;
mod predictions;

use anyhow::Result;

use common::stage::Stage;
use common::workload::{self, JOINS, KEYS, STAR, TPCH, UNCACHED, WAREHOUSE, Workload};

fn main() -> Result<()> {
    workload::run_each(&[KEYS, STAR, TPCH, JOINS, UNCACHED, WAREHOUSE], run)
}

fn run(workload: &Workload, scale: f64) -> Result<()> {
    let mut stage = Stage::set(workload, scale)?;
    if workload.name == KEYS.name {
        stage.measure()?;
        predictions::run(&stage)?;
        huge_pages::run(&stage)?;
        return busy::run(&mut stage);
    }
    plans::under_the_probes_alone(&stage, workload.runs)?;
    stage.measure()?;
    plans::under_the_fit(&stage, workload)?;
    if workload.is_cached {
        plans::beside_bounces(&stage)?;
    }
    if workload.name == STAR.name {
        plans::after_fresh_calibrations(&mut stage, workload.runs)?;
    }
    stage.cluster.assert_no_crash();
    Ok(())
}
