//! Makes the scratch tables for the fit. None outlives the connection, however that ends.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::connection::Client;
use crate::units::queries::{SCATTER, SCRATCH_SETTINGS, timeout_at};

/// The rows of the tables `plain_N` and `indexed_N`. A hash table of them has 0.2 to 60 MB.
pub const FIT_ROWS: [u32; 5] = [4_000, 20_000, 80_000, 320_000, 1_280_000];
/// The rows of the tables `other_N`, which have other types and widths.
pub const CHECK_ROWS: [u32; 2] = [9_000, 150_000];
/// The rows of the tables `named_N`, which have text in the database's own collation.
pub const NAMED_ROWS: [u32; 2] = [10_000, 120_000];
/// Column `few` has this many values.
pub const FEW: u32 = 1_000;
/// Each value of column `shared` is in this many rows, which lie on different pages.
pub const SHARERS: u32 = 4;
/// The indexed tables take 230 MB, which may displace under a quarter of the shared buffers.
const LEAST_SHARED_BUFFERS: &str = "1GB";
const SCHEMA: &str = "cvmtune_scratch";

/// Where the indexes were probed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Buffers {
    Shared,
    /// A backend's own buffers take no locks, and are never on the reserved huge pages.
    Temporary,
}

fn run_each(client: &mut Client, deadline: Instant, statements: &[String]) -> Result<()> {
    for statement in statements {
        client.batch_execute(&timeout_at(deadline))?;
        client.batch_execute(statement)?;
    }
    Ok(())
}

/// A value below `rows` that looks random, and is the same in every measurement.
fn drawn(rows: u32) -> String {
    format!("(hashint4(key) & 2147483647) % {rows}")
}

/// These are frozen, as most of a real table is, which cannot be done inside a transaction.
pub fn make_temporary(client: &mut Client, deadline: Instant) -> Result<()> {
    client.batch_execute(SCRATCH_SETTINGS)?;
    client
        .batch_execute("SET maintenance_work_mem = '64MB'; SET default_statistics_target = 30")?;
    for rows in FIT_ROWS {
        let create = format!(
            "CREATE TEMP TABLE plain_{rows} AS
             SELECT key, {drawn} AS drawn, {drawn} % {FEW} AS few FROM (SELECT generate_series(0, {rows} - 1) AS key) keys",
            drawn = drawn(rows)
        );
        let vacuum = format!("VACUUM (FREEZE, ANALYZE) pg_temp.plain_{rows}");
        run_each(client, deadline, &[create, vacuum])?;
    }
    Ok(())
}

pub fn drop_temporary(client: &mut Client) -> Result<()> {
    let tables = FIT_ROWS.map(|rows| format!("pg_temp.plain_{rows}"));
    Ok(client.batch_execute(&format!(
        "SET statement_timeout = '10s'; DROP TABLE IF EXISTS {}",
        tables.join(", ")
    ))?)
}

/// Makes the tables whose indexes are probed, in a transaction that the caller rolls back.
///
/// Users' indexes are in the shared buffers, so these are too if there is room and the role may
/// create a schema. No other session ever sees that schema.
pub fn make_indexed(run: &mut Client, deadline: Instant) -> Result<Buffers> {
    let facts = run.query_one(
        "SELECT has_database_privilege(current_database(), 'CREATE')
                AND pg_size_bytes(current_setting('shared_buffers')) >= pg_size_bytes($1),
                pg_backend_pid()",
        &[&LEAST_SHARED_BUFFERS],
    )?;
    let (buffers, kind) = match facts.try_get(0)? {
        true => (Buffers::Shared, "UNLOGGED"),
        false => (Buffers::Temporary, "TEMP"),
    };
    let mut schema = "pg_temp".to_owned();
    if buffers == Buffers::Shared {
        schema = format!("{SCHEMA}_{}", facts.try_get::<i32>(1)?);
        run.batch_execute(&format!(
            "CREATE SCHEMA {schema}; SET LOCAL search_path = pg_catalog, {schema}, pg_temp"
        ))?;
    }
    run.batch_execute("SET LOCAL max_parallel_maintenance_workers = 0")?;
    let mut make = |name: String, rows: u32, columns: &str, indexed: &[&str]| {
        // An INSERT leaves its pages in the buffers, where CREATE TABLE AS would use a small ring.
        let select = format!(
            "SELECT {columns} FROM (SELECT (generate_series(0, {rows} - 1)::int8 * {SCATTER} % {rows})::int AS key) keys"
        );
        let mut statements = vec![
            format!("CREATE {kind} TABLE {schema}.{name} AS {select} WITH NO DATA"),
            format!("INSERT INTO {name} {select}"),
        ];
        statements
            .extend((indexed.iter()).map(|column| format!("CREATE INDEX ON {name} ({column})")));
        statements.push(format!("ANALYZE {name}"));
        run_each(run, deadline, &statements)
    };
    for rows in FIT_ROWS {
        let columns = format!("key, key / {SHARERS} AS shared, repeat('x', 50) AS pad");
        make(
            format!("indexed_{rows}"),
            rows,
            &columns,
            &["key", "shared"],
        )?;
    }
    for rows in NAMED_ROWS {
        let columns = format!("key, 'No. ' || {} AS name", drawn(1_000_000_000));
        make(format!("named_{rows}"), rows, &columns, &[])?;
    }
    for rows in CHECK_ROWS {
        let columns = format!(
            "key::int8, ({drawn})::int8 AS drawn, 'key ' || key AS label, 'key ' || {drawn} AS drawn_label,
             md5(key::text)::uuid AS uuid, md5(({drawn})::text)::uuid AS drawn_uuid",
            drawn = drawn(rows)
        );
        make(format!("other_{rows}"), rows, &columns, &["key", "uuid"])?;
    }
    Ok(buffers)
}

/// The pages of each indexed table and of each of its indexes, by name.
pub fn pages(run: &mut Client) -> Result<BTreeMap<String, f64>> {
    let rows = run.query(
        "SELECT relname::text, relpages::float8 FROM pg_class
         WHERE relname ~ '^(indexed|other)_' AND pg_table_is_visible(oid)",
        &[],
    )?;
    (rows.iter())
        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
        .collect()
}
