//! Takes on another role for each transaction, so that its row security and its settings apply.

use anyhow::{Context, Result};
use cvmtune_client::connection::{Client, Error};
use cvmtune_client::statements::INSUFFICIENT_PRIVILEGE;

/// `SET ROLE` does not apply what `ALTER ROLE ... SET` has stored. Of that, whatever would change
/// how a query is run or timed here is left out. The database's own value comes last, and so wins.
const SETTINGS: &str = r"
    SELECT key, substr(pair, length(key) + 2)
    FROM pg_db_role_setting JOIN pg_roles r ON r.oid = setrole, unnest(setconfig) pair, split_part(pair, '=', 1) key
    WHERE rolname = $1::text
      AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
      AND key !~* '^(cvmtune[.]|session_|client_|idle_|(default_)?transaction_)'
      AND (key <> 'role' OR EXISTS (
          SELECT FROM pg_roles t WHERE pair = 'role=' || t.rolname AND pg_has_role(r.oid, t.oid, 'MEMBER')))
      AND NOT EXISTS (SELECT FROM pg_settings WHERE lower(name) = lower(key) AND context <> 'user')
    ORDER BY setdatabase <> 0";

/// The settings that make a transaction run as the role. The default has none.
#[derive(Default)]
pub struct Role {
    name: Option<String>,
    settings: Vec<(String, String)>,
}

impl Role {
    pub const UNKNOWN: &str = "--role names no role; write it as pg_roles does, without quotes";

    pub fn without_settings(name: &str) -> Self {
        Self {
            name: Some(name.into()),
            settings: Vec::new(),
        }
    }

    /// For a login that stands in for a role which it cannot become, such as a superuser.
    pub fn only_settings(client: &mut Client, name: &str) -> Result<Self> {
        let mut role = Self::default();
        for row in client.query(SETTINGS, &[&name])? {
            role.settings.push((row.try_get(0)?, row.try_get(1)?));
        }
        Ok(role)
    }

    pub fn read(client: &mut Client, name: &str) -> Result<Self> {
        (client.query_opt("SELECT FROM pg_roles WHERE rolname = $1::text", &[&name])?)
            .context(Self::UNKNOWN)?;
        let role = Self {
            name: Some(name.into()),
            ..Self::only_settings(client, name)?
        };
        role.take_on(&mut *client.begin("READ ONLY")?)
            .with_context(|| {
                format!("cannot run queries as {name}; connect as it, or as a member of it")
            })?;
        Ok(role)
    }

    pub fn is_taken_on(&self) -> bool {
        self.name.is_some() || self.settings.iter().any(|(name, _)| name == "role")
    }

    pub fn take_on(&self, transaction: &mut Client) -> Result<(), Error> {
        if let Some(name) = &self.name {
            set_locally(transaction, &("role".into(), name.clone()))?;
        }
        set_where_allowed(transaction, &self.settings)
    }

    /// A logged `SET ROLE NONE` meant the log's login, and has led to ours.
    pub fn take_on_again_if_reset(&self, transaction: &mut Client) -> Result<(), Error> {
        let Some(name) = &self.name else {
            return Ok(());
        };
        let sql = "SELECT pg_catalog.set_config('role', $1::pg_catalog.text, true)
                   WHERE current_user OPERATOR(pg_catalog.=) session_user";
        transaction.query(sql, &[name]).map(drop)
    }
}

/// Passes over a setting that takes privileges, such as an audit log's. Only trying tells which
/// those are, as the library that defines one may not be loaded yet.
pub fn set_where_allowed(
    transaction: &mut Client,
    settings: &[(String, String)],
) -> Result<(), Error> {
    for setting in settings {
        transaction.batch_execute("SAVEPOINT setting")?;
        match set_locally(transaction, setting) {
            Err(error) if error.is(INSUFFICIENT_PRIVILEGE) => {
                transaction.batch_execute("ROLLBACK TO setting")?
            }
            set => set?,
        }
        transaction.batch_execute("RELEASE setting")?;
    }
    Ok(())
}

/// The value goes as a parameter, and so stays out of pg_stat_activity.
fn set_locally(transaction: &mut Client, (name, value): &(String, String)) -> Result<(), Error> {
    let sql = "SELECT pg_catalog.set_config($1::pg_catalog.text, $2::pg_catalog.text, true)";
    transaction.query_one(sql, &[name, value]).map(drop)
}
