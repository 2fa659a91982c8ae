//! What one of PostgreSQL's backends uses.

use anyhow::{Context, Result};
use postgres::Client;

pub fn pid(session: &mut Client) -> Result<i32> {
    Ok(session
        .query_one("SELECT pg_backend_pid()", &[])?
        .try_get(0)?)
}

/// Its peak resident memory, less the files and shared memory in it.
pub fn peak_mib(session: &mut Client) -> Result<f64> {
    let status = procfs::process::Process::new(pid(session)?)?.status()?;
    let private_kib = || {
        status
            .vmhwm?
            .checked_sub(status.rssfile? + status.rssshmem?)
    };
    Ok(private_kib().context("no peak memory")? as f64 / 1024.0)
}
