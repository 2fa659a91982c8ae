//! Reading from a backend that other clients may share.

use postgres::types::{ToSql, Type};
use postgres::{Client, Error, IsolationLevel, Row, Transaction};

/// What cvmtune's own SQL runs under. The path keeps users' functions and operators out of it.
pub(super) const OWN_SETTINGS: [&str; 2] = [
    "search_path = pg_catalog, pg_temp",
    "statement_timeout = '10s'",
];

type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// A read-only transaction that is rolled back when it is dropped, or when this process dies.
///
/// A transaction pooler gives the backend to another client afterwards. So its settings are local,
/// and its statements have no names: a named one would outlive the rollback.
pub struct ReadTransaction<'a>(Transaction<'a>);

impl<'a> ReadTransaction<'a> {
    pub fn begin(client: &'a mut Client) -> Result<Self, Error> {
        let builder = client.build_transaction().read_only(true);
        let mut transaction = Self(
            builder
                .isolation_level(IsolationLevel::ReadCommitted)
                .start()?,
        );
        // The timeout frees a pool's backend if this process is stopped.
        let more = ["idle_in_transaction_session_timeout = '10s'", "jit = off"];
        transaction.set_local(&[OWN_SETTINGS, more].concat())?;
        Ok(transaction)
    }

    /// Each is what follows `SET LOCAL`.
    pub fn set_local(&mut self, settings: &[&str]) -> Result<(), Error> {
        let set = |setting| format!("SET LOCAL {setting};");
        self.0
            .batch_execute(&settings.iter().map(set).collect::<String>())
    }

    pub fn query(&mut self, sql: &str, parameters: Parameters) -> Result<Vec<Row>, Error> {
        self.0.query_typed(sql, parameters)
    }

    pub fn query_one(&mut self, sql: &str, parameters: Parameters) -> Result<Row, Error> {
        self.0.query_typed_one(sql, parameters)
    }

    pub fn query_opt(&mut self, sql: &str, parameters: Parameters) -> Result<Option<Row>, Error> {
        self.0.query_typed_opt(sql, parameters)
    }
}
