//! Finds out whether a connection keeps one backend to itself, by reading alone.
//!
//! Nothing in the protocol announces a pooler or its mode. But a transaction pooler hands an idle
//! backend either to whoever asks next, or to its clients in turn. So it shows in one of two ways:
//! a second connection gets our backend, or two statements of ours get different ones.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Client, Target, is_over_limit};

/// A busy pool can hide in one round, when other clients come between the statements.
const ROUNDS: usize = 5;
/// A session pool that has no other backend keeps the second connection waiting.
const WAIT_FOR_A_BACKEND: Duration = Duration::from_millis(500);

pub fn is_backend_shared(client: &mut Client, target: &Target) -> Result<bool> {
    let own = backend_identity(client)?;
    let mut second = Client(target.open()?);
    match second.0.check().or_else(|_| second.0.reset()) {
        // Only PostgreSQL itself refuses in this way, as for a role with CONNECTION LIMIT 1.
        Err(error) if is_over_limit(&error) => return Ok(backend_identity(client)? != own),
        opened => (opened.map_err(|error| target.redact(error)))
            .context("cannot open a second connection, which looks for a pooler")?,
    }
    let ((ask, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        asked
            .iter()
            .try_for_each(|()| answer.send(backend_identity(&mut second).ok()))
    })?;
    for _ in 0..ROUNDS {
        ask.send(())?;
        let other = answers.recv_timeout(WAIT_FOR_A_BACKEND);
        if backend_identity(client)? != own || backend_identity(client)? != own {
            return Ok(true);
        }
        // A transaction pooler serves in order, so by now it has served the second connection too.
        match other.or_else(|_| answers.recv_timeout(WAIT_FOR_A_BACKEND)) {
            Ok(Some(other)) if other == own => return Ok(true),
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => break,
        }
    }
    Ok(false)
}

/// Identifies the backend by its process id and its server's start, as one address can hide two servers.
fn backend_identity(client: &mut Client) -> Result<String> {
    let sql = "SELECT (pg_catalog.pg_backend_pid(), pg_catalog.pg_postmaster_start_time())::pg_catalog.text";
    Ok(client.query_one(sql, &[])?.try_get(0)?)
}
