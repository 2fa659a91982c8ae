//! Finds out whether a connection keeps one backend to itself, by reading alone.
//!
//! Nothing in the protocol announces a pooler or its mode. But a transaction pooler hands an idle
//! backend either to whoever asks next, or to its clients in turn. So it shows in one of two ways:
//! a second connection gets our backend, or two statements of ours get different ones.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::libpq::{Connection, Response};
use super::{Client, Target, is_over_limit};

/// A busy pool can hide in one round, when other clients come between the statements.
const ROUNDS: usize = 5;
/// A session pool that has no other backend keeps the second connection waiting.
const WAIT_FOR_A_BACKEND: Duration = Duration::from_millis(500);
/// A backend is known by its process id and its server's start, as one address can hide two servers.
const IDENTITY: &str =
    "SELECT (pg_catalog.pg_backend_pid(), pg_catalog.pg_postmaster_start_time())::pg_catalog.text";

pub fn is_backend_shared(client: &mut Client, target: &Target) -> Result<bool> {
    let own = backend_identity(client)?;
    let mut second = target.open()?;
    match second.check().or_else(|_| second.reset()) {
        // Only PostgreSQL itself refuses in this way, as for a role with CONNECTION LIMIT 1.
        Err(error) if is_over_limit(&error) => return Ok(backend_identity(client)? != own),
        opened => (opened.map_err(|error| target.redact(error)))
            .context("cannot open a second connection, which looks for a pooler")?,
    }
    for _ in 0..ROUNDS {
        let is_sent = second.send(IDENTITY).is_ok();
        answers_in_time(&mut second);
        if backend_identity(client)? != own || backend_identity(client)? != own {
            return Ok(true);
        }
        // A transaction pooler serves in order, so by now it has served the second connection too.
        let mut is_shared = false;
        let compare = |rows: Response| is_shared |= rows.value(0, 0) == Some(own.as_bytes());
        let has_answered = is_sent && answers_in_time(&mut second) && second.drain(compare).is_ok();
        if is_shared || !has_answered {
            return Ok(is_shared);
        }
    }
    Ok(false)
}

fn answers_in_time(connection: &mut Connection) -> bool {
    let deadline = Instant::now() + WAIT_FOR_A_BACKEND;
    while connection.is_busy() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    !connection.is_busy()
}

fn backend_identity(client: &mut Client) -> Result<String> {
    Ok(client.query_one(IDENTITY, &[])?.try_get(0)?)
}
