//! What the extension costs: in throughput, in planning time and in memory.

#[path = "../common/mod.rs"]
mod common;
mod joins;
mod oltp;

use anyhow::Result;
use cvmtune_testkit::Cluster;

fn main() -> Result<()> {
    let quiet = [("autovacuum", "off"), ("jit", "off")];
    let settings = common::PARAMETERS.iter().chain(&quiet);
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
