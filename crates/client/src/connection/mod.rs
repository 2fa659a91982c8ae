//! Connects through libpq, so that a DSN means to cvmtune what it means to psql.
//!
//! A connection may lead through a transaction pooler, to backends that the application uses too. So
//! work either stays inside [`Client::begin_read`], or begins with [`Server::claim_backend`].

mod client;
mod error;
mod libpq;
mod pooler;
mod target;
mod transaction;

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use client::{Client, PreparedStatement, Row};
pub use error::Error;
pub use libpq::Canceller;
pub use postgres_types::Type;
use target::Target;
pub use transaction::Transaction;

/// A closed connection counts against a limit until its backend exits, which may take this long.
const BACKEND_EXIT: Duration = Duration::from_secs(5);

/// A connection string. It may hold a password, so it cannot be printed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Dsn(String);

impl fmt::Debug for Dsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Dsn(…)")
    }
}

impl From<String> for Dsn {
    fn from(text: String) -> Self {
        Self(text)
    }
}

pub struct Server {
    pub client: Client,
    /// Whether the server is on a unix socket or loopback, and so probably on this machine.
    pub is_near: bool,
    target: Target,
    has_claimed_backend: bool,
}

impl Server {
    /// Lets a job keep settings or temporary tables between transactions. A transaction pooler is
    /// refused before anything is changed.
    pub fn claim_backend(&mut self) -> Result<()> {
        ensure!(
            !pooler::is_backend_shared(&mut self.client, &self.target)?,
            "this job needs one backend to itself, and the connection shares its backend with other clients, \
             as through PgBouncer in transaction mode; connect to PostgreSQL directly, or through a pool in session mode"
        );
        self.has_claimed_backend = true;
        let settings = transaction::OWN_SETTINGS
            .map(|setting| format!("SET {setting}; "))
            .concat();
        (self.client).batch_execute(&format!(
            "{settings}SET default_transaction_read_only = off"
        ))?;
        Ok(self.client.accept_any_bytes(false)?)
    }

    /// The backend's pid, if the server is taken to be on this machine.
    pub fn local_backend_pid(&mut self) -> Result<Option<i32>> {
        let row = self
            .client
            .query_one("SELECT pg_catalog.pg_backend_pid()", &[])?;
        Ok(Some(row.try_get(0)?).filter(|_| self.is_near))
    }

    /// The postmaster's pid, if the server is on this machine and its processes are visible.
    pub fn local_postmaster_pid(&mut self) -> Result<Option<u32>> {
        let parent = self
            .local_backend_pid()?
            .and_then(crate::timing::postgres_parent);
        Ok(parent.and_then(|pid| pid.try_into().ok()))
    }

    /// The host, or the socket's folder, and the port that were asked for.
    pub fn address(&self) -> String {
        let mut options = self.client.0.options();
        ["host", "port"]
            .map(|key| options.remove(key).unwrap_or_default())
            .join(":")
    }

    /// A DSN that leads another user to this database. It has only keys that hold no secret.
    pub fn dsn_for(&self, user: &str) -> String {
        let database = self.client.0.options().remove("dbname");
        (self.target).dsn_for(&database.unwrap_or_default(), user)
    }

    /// Connects with the same login to another member of this cluster.
    pub fn connect_to(&self, host: &str, port: &str) -> Result<Self> {
        open(self.target.at(host, port))
    }

    pub fn canceller(&self) -> Canceller {
        self.client.0.canceller()
    }

    /// Closes the connection and then opens a new one, as a role or a pool may allow only one.
    pub fn reconnect(&mut self) -> Result<()> {
        self.retire_backend();
        let deadline = Instant::now() + BACKEND_EXIT;
        while let Err(error) = self.client.0.reset() {
            if !is_over_limit(&error) || Instant::now() > deadline {
                return Err(self.target.redact(error));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Leaves a claimed backend inside a transaction, so that a pooler closes it. The pooler's
    /// DISCARD ALL would leave temporary buffers, a loaded library and private verdicts behind.
    fn retire_backend(&mut self) {
        if std::mem::take(&mut self.has_claimed_backend) {
            let _ = self.client.batch_execute("BEGIN");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.retire_backend();
    }
}

/// Whether a reset failed with PostgreSQL's `too_many_connections`, in whatever language.
fn is_over_limit(error: &Error) -> bool {
    error.message.contains(" 53300: ")
}

/// Connects, and [claims the backend](Server::claim_backend).
pub fn connect_alone(dsn: &Dsn) -> Result<Server> {
    let mut server = connect(dsn)?;
    server.claim_backend()?;
    Ok(server)
}

/// Connects, and sends nothing.
pub fn connect(dsn: &Dsn) -> Result<Server> {
    open(Target::new(dsn)?)
}

fn open(target: Target) -> Result<Server> {
    let connection = target.open()?;
    connection.check().map_err(|error| target.redact(error))?;
    let address = connection.address();
    Ok(Server {
        client: Client(connection),
        is_near: address.is_empty() || address.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
        target,
        has_claimed_backend: false,
    })
}
