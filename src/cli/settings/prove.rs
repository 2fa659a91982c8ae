//! The proof that `cvmtune settings apply` makes before it changes anything.

use std::time::Duration;

use anyhow::{Result, ensure};
use cvmtune_client::connection::Server;
use cvmtune_client::settings::InForce;
use cvmtune_model::Units;
use cvmtune_model::proof::candidates;
use cvmtune_report::text::count;
use cvmtune_telemetry::platform::Hardware;
use cvmtune_workload::proof::{self, CostProof, Options};
use cvmtune_workload::runner::Runner;
use cvmtune_workload::sources::Workload;

use crate::cli::workload;

pub const HOW_TO_GET_ONE: &str = "no setting is changed, as there is nothing to prove new costs on, and they can make a query many times slower.
  Give the server's log or SQL files with your queries, as in: cvmtune settings apply postgresql.log
  Or give --samples for the extension's samples, or --unproved to apply the measured units unchecked";

/// A winner runs in place of one stock plan at one cost, so new costs end it until it is found again.
pub fn check_no_winner_is_lost(server: &mut Server) -> Result<()> {
    let client = &mut server.client.begin_read()?;
    if client
        .query_one("SELECT to_regclass('cvmtune.guard') IS NULL", &[])?
        .try_get(0)?
    {
        return Ok(());
    }
    let winners: i64 = client
        .query_one(
            "SELECT coalesce(max(adopted), 0)::int8 FROM cvmtune.guard",
            &[],
        )?
        .try_get(0)?;
    ensure!(
        winners == 0,
        "no setting is changed, because the guard has winners for {}, and new costs would end them until they are found again; \
         undo them first, or pass --unproved",
        count(winners as usize, "statement", "statements")
    );
    Ok(())
}

/// Returns what was found, and the units that are proved.
pub fn prove(
    runner: &mut Runner,
    queries: Workload,
    measured: Units,
    in_force: &InForce,
    budget: Duration,
) -> Result<(CostProof, Option<Units>)> {
    let memory_bytes = runner.is_near.then(|| Hardware::here().memory_bytes);
    let options = Options {
        candidates: &candidates(in_force.units(), measured, memory_bytes),
        cpu_tuple_cost: in_force.cpu_tuple_cost,
        budget,
    };
    Ok(proof::prove(
        runner,
        queries,
        &options,
        &workload::spinner("Proving"),
    ))
}
