//! Connecting as libpq does: a DSN, then the `PG*` variables, then `.pgpass`.
//!
//! A connection may lead through a transaction pooler, to backends that the application uses too. So
//! work either stays inside a [`ReadTransaction`], or begins with [`Server::claim_backend`].

mod dsn;
mod passfile;
mod pooler;
mod tls;
mod transaction;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use postgres::config::Host;
use postgres::{CancelToken, Client, Config};
use serde::{Deserialize, Serialize};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use transaction::ReadTransaction;

const VARIABLES: [(&str, &str); 14] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
/// To ignore these would connect elsewhere, or with less care, than psql does.
const UNSUPPORTED: [&str; 7] = [
    "PGSERVICE",
    "PGSSLCRL",
    "PGSSLCRLDIR",
    "PGREQUIREAUTH",
    "PGREQUIRESSL",
    "PGREQUIREPEER",
    "PGSSLMINPROTOCOLVERSION",
];
const PATIENCE: Duration = Duration::from_secs(10);

/// It may hold a password, so it cannot be printed.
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
    /// Reached by a unix socket or on loopback, so probably on this machine.
    pub is_near: bool,
    config: Config,
    connector: MakeRustlsConnect,
    has_claimed_backend: bool,
}

impl Server {
    /// For a job that keeps settings, prepared statements or temporary tables between transactions.
    /// It refuses a transaction pooler before anything is changed.
    pub fn claim_backend(&mut self) -> Result<()> {
        let connect_again = || self.config.connect(self.connector.clone());
        ensure!(
            !pooler::is_backend_shared(&mut self.client, connect_again)?,
            "this job needs one backend to itself, and the connection shares its backend with other clients, \
             as through PgBouncer in transaction mode; connect to PostgreSQL directly, or through a pool in session mode"
        );
        self.has_claimed_backend = true;
        let settings = transaction::OWN_SETTINGS
            .map(|setting| format!("SET {setting}; "))
            .concat();
        Ok((self.client).batch_execute(&format!(
            "{settings}SET default_transaction_read_only = off"
        ))?)
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(self.client.cancel_token(), self.connector.clone())
    }
}

impl Drop for Server {
    /// A session pooler's DISCARD ALL would leave temporary buffers, a loaded library and private
    /// verdicts to the next client. But a pooler closes a backend that is left inside a transaction.
    fn drop(&mut self) {
        if self.has_claimed_backend {
            let _ = self.client.batch_execute("BEGIN");
        }
    }
}

/// Cancels, from any thread, what one connection is running.
pub struct Canceller(CancelToken, MakeRustlsConnect);

impl Canceller {
    pub fn cancel(&self) -> Result<()> {
        Ok(self.0.cancel_query(self.1.clone())?)
    }
}

/// Connects, and [claims the backend](Server::claim_backend).
pub fn connect_alone(dsn: &Dsn) -> Result<Server> {
    let mut server = connect(dsn)?;
    server.claim_backend()?;
    Ok(server)
}

/// Connects, and sends nothing.
pub fn connect(dsn: &Dsn) -> Result<Server> {
    // No message quotes the DSN: any piece of a mistyped one may be a piece of the password.
    let mut options = dsn::parse(&dsn.0).context("the DSN is neither a URL nor key=value pairs")?;
    if let Some(variable) = UNSUPPORTED
        .into_iter()
        .find(|variable| std::env::var_os(variable).is_some())
    {
        bail!("cvmtune cannot honour {variable}; unset it to connect without");
    }
    for (key, variable) in VARIABLES {
        if let Ok(value) = std::env::var(variable) {
            options.entry(key.into()).or_insert(value);
        }
    }
    // As from an empty shell variable before it. The server's refusal would quote the name.
    let has_swallowed_a_password = |key| {
        options
            .get(key)
            .is_some_and(|name: &String| name.contains("password=") || name.contains("://"))
    };
    if ["host", "user", "dbname", "options"]
        .into_iter()
        .any(has_swallowed_a_password)
    {
        bail!("a key in the DSN has no value, or a URL for one");
    }
    options.retain(|_, value| !value.is_empty());
    if !options.contains_key("host") {
        let socket_dir = ["/var/run/postgresql", "/tmp"]
            .into_iter()
            .find(|dir| Path::new(dir).is_dir());
        let host = options
            .get("hostaddr")
            .cloned()
            .or(socket_dir.map(Into::into));
        options.extend(host.map(|host| ("host".into(), host)));
    }
    if !options.contains_key("user") {
        options.insert(
            "user".into(),
            whoami::username().context("give a user in the DSN")?,
        );
    }
    let passfile = options
        .remove("passfile")
        .map(PathBuf::from)
        .or_else(|| in_home(".pgpass"));
    let tls = tls::Options::take_from(&mut options)?;
    let mut config: Config = (dsn::join(&options).parse().ok())
        .context("the DSN has an unknown key or a bad value; docs/settings.md lists the keys")?;

    let addresses = config.get_hostaddrs();
    // An address wins over a socket's folder.
    let is_socket = addresses.is_empty()
        && config
            .get_hosts()
            .iter()
            .all(|host| matches!(host, Host::Unix(_)));
    let is_loopback = |host: &Host| matches!(host, Host::Tcp(name) if ["localhost", "127.0.0.1", "::1"].contains(&name.as_str()));
    let is_near = match addresses {
        [] => is_socket || config.get_hosts().iter().all(is_loopback),
        _ => addresses.iter().all(std::net::IpAddr::is_loopback),
    };
    if config.get_password().is_none()
        && let Some(password) = passfile::password(passfile.as_deref(), &config)?
    {
        config.password(password);
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(PATIENCE);
    }
    if config.get_application_name().is_none() {
        config.application_name("cvmtune");
    }
    config.tcp_user_timeout(PATIENCE).notice_callback(drop);
    let connector = tls.configure(&mut config, is_socket)?;
    let client = config
        .connect(connector.clone())
        .context("cannot connect to PostgreSQL")?;
    Ok(Server {
        client,
        is_near,
        config,
        connector,
        has_claimed_backend: false,
    })
}

fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name))
}
