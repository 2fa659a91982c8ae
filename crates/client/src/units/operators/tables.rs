//! Makes the scratch tables for the fit. None outlives the connection, however that ends.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::connection::{Client, Row};
use crate::units::queries::{SCATTER, SCRATCH_SETTINGS, timeout_at};

/// The rows of the narrow tables `plain_N`. A hash table of them has 0.2 to 60 MB.
pub const PLAIN_ROWS: [u32; 5] = [4_000, 20_000, 80_000, 320_000, 1_280_000];
/// The rows of the wide tables `fact_N`, which have 0.5 to 115 MB.
pub const FACT_ROWS: [u32; 5] = [2_400, 10_000, 40_000, 150_000, 600_000];
/// The rows of the tables `other_N`, which have other types and widths.
pub const CHECK_ROWS: [u32; 2] = [9_000, 150_000];
/// The rows of the tables `named_N`, which have text in the database's own collation.
pub const NAMED_ROWS: [u32; 2] = [10_000, 120_000];
/// Column `few` has this many values.
pub const FEW: u32 = 1_000;
/// Each value of column `shared` is in this many rows, which lie on different pages.
pub const SHARERS: u32 = 4;
/// Each value of column `document` is in this many rows, which lie side by side.
pub const LINES: u32 = 10;
/// Four in five values of column `popular` are among this many.
pub const POPULAR: u32 = 20;
/// The indexed tables take 250 MB, which may displace under a quarter of the shared buffers.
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

/// What the catalog says of a scratch table or index.
#[derive(Clone, Default)]
pub struct Relation {
    pub pages: f64,
    pub columns: Vec<String>,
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
    for rows in PLAIN_ROWS {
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
    let tables = PLAIN_ROWS.map(|rows| format!("pg_temp.plain_{rows}"));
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
            "SELECT {columns} FROM (SELECT serial, key, hashint4(-1 - key) & 2147483647 AS chance
             FROM (SELECT serial, (serial::int8 * {SCATTER} % {rows})::int AS key
                   FROM (SELECT generate_series(0, {rows} - 1) AS serial) serials) keys OFFSET 0) drawn"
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
    // Nulls and text of many lengths make rows differ in size, as real ones do.
    let amount = |cents: u32| format!("(chance % {cents} * 0.01)::numeric(9, 2)");
    let note = |longest: u32| format!("repeat('x', chance / 7 % {longest})");
    for rows in FACT_ROWS {
        let columns = format!(
            "key, key / {SHARERS} AS shared, nullif(chance % 9, 0) AS shop, date '2020-01-01' + chance % 999 AS day,
             {} AS status, chance % 50 AS quantity, {} AS price, nullif({}, 0) AS rebate, chance::int8 AS reference,
             {} AS tax, nullif(chance % 3, 0) AS promotion, {} AS note, chance % 13 AS channel, {} AS net, chance % 77 AS last",
            note(12),
            amount(999_983),
            amount(4),
            amount(9973),
            note(150),
            amount(99_991),
        );
        make(format!("fact_{rows}"), rows, &columns, &["key", "shared"])?;
    }
    for rows in NAMED_ROWS {
        let columns = format!("key, 'No. ' || {} AS name", drawn(1_000_000_000));
        make(format!("named_{rows}"), rows, &columns, &[])?;
    }
    for rows in CHECK_ROWS {
        let columns = format!(
            "key::int8, ({drawn})::int8 AS drawn, serial, (serial::int8 / {LINES} * {SCATTER} % ({rows} / {LINES}))::int AS document,
             CASE WHEN chance % 5 > 0 THEN chance / 5 % {POPULAR} ELSE {drawn} END::int8 AS popular,
             'key ' || key AS label, 'key ' || {drawn} AS drawn_label,
             md5(key::text)::uuid AS uuid, md5(({drawn})::text)::uuid AS drawn_uuid,
             nullif({}, 0) AS fee, {} AS remark, {} AS total",
            amount(3),
            note(240),
            amount(899_981),
            drawn = drawn(rows)
        );
        let indexed = ["key", "serial", "document", "uuid"];
        let count = if rows == CHECK_ROWS[0] { 4 } else { 3 };
        make(format!("other_{rows}"), rows, &columns, &indexed[..count])?;
    }
    Ok(buffers)
}

/// Each scratch table and index, by name.
pub fn describe(run: &mut Client) -> Result<BTreeMap<String, Relation>> {
    let rows = run.query(
        "SELECT relname::text, relpages::float8, string_agg(attname, ' ' ORDER BY attnum)
         FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum > 0
         WHERE relname ~ '^(plain|fact|named|other)_' AND pg_table_is_visible(oid) GROUP BY 1, 2",
        &[],
    )?;
    let relation = |row: &Row| {
        let columns = row.try_get::<&str>(2)?.split(' ').map(Into::into).collect();
        let pages = row.try_get(1)?;
        Ok((row.try_get(0)?, Relation { pages, columns }))
    };
    rows.iter().map(relation).collect()
}
