//! Transactions that are rolled back when they are dropped, or when this process dies.

use std::ops::{Deref, DerefMut};

use super::{Client, Error};

/// cvmtune's own SQL runs under these settings. The path keeps users' functions and operators out.
pub(super) const OWN_SETTINGS: [&str; 2] = [
    "search_path = pg_catalog, pg_temp",
    "statement_timeout = '10s'",
];

pub struct Transaction<'a> {
    client: &'a mut Client,
    is_open: bool,
}

impl Client {
    /// Begins a transaction. `modes` is what follows `BEGIN`.
    pub fn begin(&mut self, modes: &str) -> Result<Transaction<'_>, Error> {
        self.batch_execute(&format!("BEGIN {modes}"))?;
        Ok(Transaction {
            client: self,
            is_open: true,
        })
    }

    /// Begins a read-only transaction for cvmtune's own SQL. Its settings are local, because a
    /// transaction pooler gives the backend to another client afterwards.
    pub fn begin_read(&mut self) -> Result<Transaction<'_>, Error> {
        let mut transaction = self.begin("ISOLATION LEVEL READ COMMITTED, READ ONLY")?;
        // The timeout frees a pool's backend if this process is stopped.
        let more = ["idle_in_transaction_session_timeout = '10s'", "jit = off"];
        transaction.set_local(&[OWN_SETTINGS, more].concat())?;
        Ok(transaction)
    }

    /// Has a SQL_ASCII database send its bytes as they are, until the transaction or the session
    /// ends. It holds any bytes, and would otherwise refuse a result with one that is not UTF-8.
    pub(crate) fn accept_any_bytes(&mut self, is_local: bool) -> Result<(), Error> {
        self.batch_execute(&format!(
            "SELECT set_config('client_encoding', 'SQL_ASCII', {is_local}) WHERE getdatabaseencoding() = 'SQL_ASCII'"
        ))
    }
}

impl Transaction<'_> {
    /// Each setting is what follows `SET LOCAL`.
    pub fn set_local(&mut self, settings: &[impl AsRef<str>]) -> Result<(), Error> {
        let statements =
            (settings.iter()).map(|setting| format!("SET LOCAL {};", setting.as_ref()));
        self.batch_execute(&statements.collect::<String>())
    }

    pub fn commit(mut self) -> Result<(), Error> {
        self.is_open = false;
        self.batch_execute("COMMIT")
    }
}

impl Deref for Transaction<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.client
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Client {
        self.client
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.is_open {
            let _ = self.batch_execute("ROLLBACK");
        }
    }
}
