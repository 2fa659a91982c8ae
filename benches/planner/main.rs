//! What the extension costs: in throughput, in planning time and in memory.

#[path = "../common/mod.rs"]
mod common;
mod joins;
mod oltp;

use anyhow::Result;
use cvmtune_testkit::Cluster;

/// Typical of what the daemon measures.
const PARAMETERS: [(&str, &str); 4] = [
    ("cvmtune.eta_dm", "2e-5"),
    ("cvmtune.eta_rmp", "0.008"),
    ("cvmtune.alpha_rmp", "2.2"),
    ("cvmtune.cache_budget", "3MB"),
];

fn main() -> Result<()> {
    let quiet = [("autovacuum", "off"), ("jit", "off")];
    let settings = PARAMETERS.iter().chain(&quiet);
    let mut server = settings
        .fold(
            Cluster::builder().with_extension(),
            |builder, (name, value)| builder.setting(name, value),
        )
        .start();
    println!("PostgreSQL {}", server.psql("SHOW server_version"));
    let mut figures = oltp::figures(&mut server)?;
    figures.extend(joins::figures(&server)?);
    common::table::print(&figures);
    Ok(())
}
