//! What `guarded` does for four kinds of slow plan, and what it costs the statements around them.

#[path = "../common/mod.rs"]
mod common;
mod crowds;
mod one_core;
mod overhead;
mod slow_plans;
mod watching;

use anyhow::Result;
use cvmtune_testkit::Cluster;

fn main() -> Result<()> {
    let server = Cluster::builder()
        .with_extension()
        .setting("shared_preload_libraries", "cvmtune")
        .setting("autovacuum", "off")
        // The benchmark does not wait out the ten minutes after a start.
        .setting("cvmtune.trial_delay", "0")
        .start();
    server.psql("CREATE EXTENSION cvmtune");
    server.connect().batch_execute(include_str!("data.sql"))?;
    server.psql("VACUUM ANALYZE");
    println!("PostgreSQL {}", server.psql("SHOW server_version"));
    let mut figures = slow_plans::figures(&server)?;
    figures.extend(overhead::of_cheap_statements(&server)?);
    figures.push(overhead::of_a_search(&server)?);
    figures.extend(crowds::figures()?);
    common::table::print(&figures);
    server.assert_no_crash();
    Ok(())
}
