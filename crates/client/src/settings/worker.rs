//! Has the server's worker prove cost settings, and reads how far it has come.

use anyhow::{Context, Result, ensure};
use cvmtune_model::proof::{Costs, Progress, Refusal, Request};

use super::server;
use crate::connection::Client;

const FUNCTIONS: [&str; 3] = [
    "cvmtune._prove(jsonb)",
    "cvmtune._protect(int8)",
    "cvmtune._proof()",
];

/// Whether this database has the extension, at a version that can prove.
pub fn is_there(client: &mut Client) -> Result<bool> {
    let sql = "SELECT to_regprocedure($1::text) IS NOT NULL";
    Ok(client
        .begin_read()?
        .query_one(sql, &[&FUNCTIONS[0]])?
        .try_get(0)?)
}

pub fn check_grants(client: &mut Client) -> Result<()> {
    server::check_grants(&mut *client.begin_read()?, &[], &FUNCTIONS)
}

/// The worker has the last word, as this session may have a mode of its own.
pub fn check_mode(client: &mut Client) -> Result<()> {
    let sql = "SELECT EXISTS (SELECT FROM pg_settings WHERE name = 'cvmtune.mode' AND setting NOT IN ('recommend', 'guarded')
                              AND source IN ('default', 'configuration file', 'command line')),
                      current_setting('cvmtune.enabled', true) = 'off' OR current_setting('cvmtune.max_trials', true) = '0'";
    let row = client.begin_read()?.query_one(sql, &[])?;
    for (column, refusal) in [(1, Refusal::Stopped), (0, Refusal::Mode)] {
        ensure!(
            row.try_get::<Option<bool>>(column)? != Some(true),
            "no setting is changed, as {}",
            refusal.as_str()
        );
    }
    Ok(())
}

pub fn progress(client: &mut Client) -> Result<Progress> {
    let json: String = client
        .begin_read()?
        .query_one("SELECT cvmtune._proof()::text", &[])?
        .try_get(0)?;
    serde_json::from_str(&json)
        .context("PostgreSQL runs another release of the extension; restart it")
}

/// Returns what tells this proof from others. `request` gives all but the candidates.
pub fn request(client: &mut Client, candidates: &[Costs], mut request: Request) -> Result<i64> {
    request.candidates = std::array::from_fn(|at| candidates.get(at).copied());
    let json = serde_json::to_string(&request)?;
    Ok(client
        .begin_read()?
        .query_one("SELECT cvmtune._prove($1::text::jsonb)", &[&json])?
        .try_get(0)?)
}

pub fn cancel(client: &mut Client) -> Result<()> {
    Ok(client
        .begin_read()?
        .batch_execute("SELECT cvmtune._prove(NULL)")?)
}

/// Call it just before the proved settings are applied.
pub fn protect(client: &mut Client, proof: i64) -> Result<()> {
    let sql = "SELECT cvmtune._protect($1::text::int8)";
    let is_protected: bool = client
        .begin_read()?
        .query_one(sql, &[&proof.to_string()])?
        .try_get(0)?;
    ensure!(
        is_protected,
        "no setting is changed, as {}",
        (progress(client)?.refusal).map_or(
            "another proof has begun, or PostgreSQL has restarted",
            |it| it.as_str()
        )
    );
    Ok(())
}
