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

fn server(is_loaded: bool) -> Cluster {
    let mut builder = Cluster::builder()
        .setting("autovacuum", "off")
        .setting("jit", "off");
    if is_loaded {
        builder = builder
            .with_extension()
            .setting("shared_preload_libraries", "cvmtune");
        for (name, value) in PARAMETERS {
            builder = builder.setting(name, value);
        }
    }
    builder.start()
}

fn main() -> Result<()> {
    let (loaded, stock) = (server(true), server(false));
    println!("PostgreSQL {}", stock.psql("SHOW server_version"));
    let mut figures = oltp::figures(&loaded, &stock)?;
    figures.extend(joins::figures(&loaded)?);
    common::table::print(&figures);
    Ok(())
}
