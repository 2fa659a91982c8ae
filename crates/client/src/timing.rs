//! Times a query on the server's own clock, so that the network adds nothing.

use anyhow::{Context, Result};

use crate::connection::Client;

/// Nothing but the executor may be in the times, and the plans must be the ones intended.
pub const PLAIN_EXECUTION: &str = "SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL cvmtune.mode = off";

pub struct Timing {
    pub ns: f64,
    pub node_type: String,
}

pub fn time(client: &mut Client, query: &str) -> Result<Timing> {
    let row = client.query_one(
        &format!("EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {query}"),
        &[],
    )?;
    let plans: serde_json::Value =
        serde_json::from_slice(row.bytes(0).context("EXPLAIN gave no plan")?)?;
    Ok(Timing {
        ns: plans[0]["Execution Time"]
            .as_f64()
            .context("EXPLAIN gave no time")?
            * 1e6,
        node_type: plans[0]["Plan"]["Node Type"]
            .as_str()
            .unwrap_or_default()
            .into(),
    })
}

/// [`longer_filter`] has this many more operators than [`FILTER`].
pub const MORE_OPERATORS: f64 = 12.0;
/// This filter applies one operator to the `int` column `a`, and no row passes it.
pub const FILTER: &str = "a < 0";

pub fn longer_filter() -> String {
    format!("a{} < 0", " + 1".repeat(MORE_OPERATORS as usize))
}
