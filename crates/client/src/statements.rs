//! Reads `cvmtune.statements` and its history, and accepts or undoes what it recommends.

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::connection::{Client, Error, Row, Transaction};

pub const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// A row of `cvmtune.statements`, whose columns `docs/sql.md` describes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub queryid: i64,
    pub role: String,
    pub query: Option<String>,
    pub verdict: String,
    pub reason: String,
    pub calls: u64,
    pub total_ms: f64,
    pub before_ms: Option<f64>,
    pub after_ms: Option<f64>,
    pub saved_ms: Option<f64>,
    pub replay_ms: f64,
    pub stock_ms: Option<f64>,
    pub winner_ms: Option<f64>,
    pub settings: Option<String>,
    pub winners: u64,
    pub stock_plan: Option<String>,
    pub winning_plan: Option<String>,
    pub finding: Option<String>,
    pub queryids: Vec<i64>,
    pub pinned: bool,
    pub searching: bool,
    pub queue_place: Option<u64>,
    pub queue_ms: Option<f64>,
}

/// What the guard has seen of the whole server since that started, from `cvmtune.counters`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub session_cpu_us: u64,
    pub listed_cpu_us: u64,
    pub quick_runs: u64,
}

/// A row of `cvmtune.history`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub role: String,
    pub happened_at: jiff::Timestamp,
    pub event: String,
    pub cause: String,
    pub stock_cost: f64,
    pub settings: Option<String>,
    pub stock_ms: Option<f64>,
    pub winner_ms: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    Accept,
    Undo,
}

/// The connected database's statements that this role may see, with the slowest in total first.
pub fn read(client: &mut Client) -> Result<Vec<Statement>> {
    rows(client, "statements", "true", "total_ms DESC")
}

/// Those of them that have run under this query id.
pub fn named(client: &mut Client, queryid: i64) -> Result<Vec<Statement>> {
    rows(
        client,
        "statements",
        &format!("'{queryid}' = ANY (queryids)"),
        "total_ms DESC",
    )
}

pub fn coverage(client: &mut Client) -> Result<Coverage> {
    let sql = "SELECT json_object_agg(name, server)::text FROM cvmtune.counters";
    let json: String = begin(client)?.query_one(sql, &[])?.try_get(0)?;
    serde_json::from_str(&json).context("cvmtune.counters has an unknown form")
}

/// The oldest event comes first.
pub fn history(client: &mut Client, queryids: &[i64]) -> Result<Vec<Event>> {
    let list = Vec::from_iter(queryids.iter().map(i64::to_string)).join(",");
    rows(
        client,
        "history",
        &format!("queryid = ANY ('{{{list}}}')"),
        "happened_at",
    )
}

fn rows<T: DeserializeOwned>(
    client: &mut Client,
    view: &str,
    condition: &str,
    order: &str,
) -> Result<Vec<T>> {
    let sql = format!(
        "SELECT row_to_json(one)::text FROM (
             SELECT *, pg_get_userbyid(userid) AS role FROM cvmtune.{view}
             WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND {condition}
         ) one ORDER BY {order}"
    );
    let parse = |row: &Row| {
        serde_json::from_str(&String::from_utf8_lossy(row.bytes(0).unwrap_or_default()))
            .with_context(|| format!("cvmtune.{view} has an unknown form"))
    };
    begin(client)?.query(&sql, &[])?.iter().map(parse).collect()
}

/// Returns the number of bands that it changed. Without a `role`, every role's are meant.
pub fn answer(
    client: &mut Client,
    answer: Answer,
    queryid: i64,
    role: Option<&str>,
) -> Result<i64> {
    let function = match answer {
        Answer::Accept => "accept",
        Answer::Undo => "undo",
    };
    let sql = format!(
        "SELECT cvmtune.{function}($1::text::int8, quote_ident(nullif($2::text, ''))::regrole)"
    );
    let changed =
        begin(client)?.query_one(&sql, &[&queryid.to_string(), &role.unwrap_or_default()]);
    let changed = changed.map_err(with_fix_if_denied(&format!(
        "connect as a superuser, or GRANT EXECUTE on cvmtune.{function}"
    )))?;
    Ok(changed.try_get(0)?)
}

/// Adds `fix` to an error for lack of privileges, and leaves any other as it is.
pub(crate) fn with_fix_if_denied(fix: &str) -> impl FnOnce(Error) -> anyhow::Error {
    move |error| match error.is(INSUFFICIENT_PRIVILEGE) {
        true => anyhow::anyhow!("{error}; {fix}"),
        false => error.into(),
    }
}

/// Begins a transaction on this release's SQL objects, or says what the server lacks.
pub fn begin(client: &mut Client) -> Result<Transaction<'_>> {
    let mut transaction = client.begin_read()?;
    let facts = transaction.query_one(
        "SELECT EXISTS (SELECT FROM pg_settings WHERE name = 'cvmtune.replay_memory_limit'),
                EXISTS (SELECT FROM pg_extension WHERE extname = 'cvmtune'),
                to_regclass('cvmtune.history') IS NOT NULL",
        &[],
    )?;
    for (at, fault) in (0..).zip([
        "the server has not preloaded this release of cvmtune; add it at the end of shared_preload_libraries, and restart PostgreSQL",
        "this database lacks the extension; run CREATE EXTENSION cvmtune",
        "this database has an older release of the extension; run ALTER EXTENSION cvmtune UPDATE",
    ]) {
        ensure!(facts.try_get::<bool>(at)?, fault);
    }
    transaction.accept_any_bytes(true)?;
    Ok(transaction)
}
