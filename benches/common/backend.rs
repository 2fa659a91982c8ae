//! What one of PostgreSQL's backends uses.

use anyhow::{Context, Result};
use postgres::Client;

/// Its peak resident memory, less the files and shared memory in it.
pub fn peak_mib(session: &mut Client) -> Result<f64> {
    let pid: i32 = session
        .query_one("SELECT pg_backend_pid()", &[])?
        .try_get(0)?;
    let status = procfs::process::Process::new(pid)?.status()?;
    let private_kib = || {
        status
            .vmhwm?
            .checked_sub(status.rssfile? + status.rssshmem?)
    };
    Ok(private_kib().context("no peak memory")? as f64 / 1024.0)
}
