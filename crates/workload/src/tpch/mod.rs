//! Provides a workload derived from TPC-H, with the data and query templates of the `tpchgen` crate.
//! Its results are not comparable with published TPC-H results.

mod queries;
pub mod schema;

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use cvmtune_client::connection::Client;
use tpchgen::generators as data;

pub use queries::{Query, queries};

/// Below this range the generator repeats keys, and above it order keys outgrow `int`.
const SCALES: RangeInclusive<f64> = 0.01..=300.0;
const TABLES: &str = "region, nation, part, supplier, partsupp, customer, orders, lineitem";

/// Makes the schema, which must not exist, and fills it. A failure leaves nothing behind.
pub fn load(client: &mut Client, schema: &str, scale: f64) -> Result<()> {
    ensure!(
        SCALES.contains(&scale),
        "the scale must be from {} to {}",
        SCALES.start(),
        SCALES.end()
    );
    let quoted: String = client
        .query_one("SELECT pg_catalog.quote_ident($1)", &[&schema])?
        .try_get(0)?;
    let mut loading = client.begin("")?;
    (loading.batch_execute(&format!(
        "CREATE SCHEMA {quoted}; SET LOCAL search_path = {quoted}"
    )))
    .with_context(|| format!("cannot make the schema {quoted}; drop it, or name another"))?;
    loading.batch_execute(include_str!("tables.sql"))?;
    let to = &mut loading;
    copy(to, "region", data::RegionGenerator::new(scale, 1, 1))?;
    copy(to, "nation", data::NationGenerator::new(scale, 1, 1))?;
    copy(to, "part", data::PartGenerator::new(scale, 1, 1))?;
    copy(to, "supplier", data::SupplierGenerator::new(scale, 1, 1))?;
    copy(to, "partsupp", data::PartSuppGenerator::new(scale, 1, 1))?;
    copy(to, "customer", data::CustomerGenerator::new(scale, 1, 1))?;
    copy(to, "orders", data::OrderGenerator::new(scale, 1, 1))?;
    copy(to, "lineitem", data::LineItemGenerator::new(scale, 1, 1))?;
    loading.batch_execute(include_str!("keys.sql"))?;
    loading.batch_execute(&format!("ANALYZE {TABLES}"))?;
    Ok(loading.commit()?)
}

/// Loads a table frozen, so that index-only scans work at once and autovacuum has nothing to change.
fn copy(loading: &mut Client, table: &str, rows: impl IntoIterator<Item: Display>) -> Result<()> {
    let lines = rows.into_iter().map(|row| {
        // The generator ends each field with the delimiter, even the last.
        let row = row.to_string();
        format!("{}\n", row.strip_suffix('|').unwrap_or(&row))
    });
    let sql = format!("COPY {table} FROM STDIN (DELIMITER '|', FREEZE)");
    (loading.copy_in(&sql, lines)).with_context(|| format!("cannot load {table}"))
}
