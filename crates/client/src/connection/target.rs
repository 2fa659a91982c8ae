//! Adds cvmtune's defaults to a DSN, and keeps its password out of messages.
//!
//! libpq and the server both quote what they cannot use, and any piece of a mistyped DSN may be a
//! piece of the password.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use super::libpq::{Connection, Libpq, Options};
use super::{Dsn, Error};

/// These apply unless the DSN, the service file or the environment sets them.
const DEFAULTS: [(&str, &str); 3] = [
    ("fallback_application_name", "cvmtune"),
    ("connect_timeout", "10"),
    ("tcp_user_timeout", "10000"),
];
/// Debian and RHEL keep the machine's root certificates in these files.
const SYSTEM_ROOTS: [&str; 2] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

#[derive(Clone)]
pub struct Target {
    libpq: &'static Libpq,
    dsn: String,
    /// What the DSN itself sets, without its passwords.
    given: Options,
    additions: Vec<(&'static str, String)>,
}

impl Target {
    pub fn new(Dsn(dsn): &Dsn) -> Result<Self> {
        let libpq = Libpq::get()?;
        let is_url = dsn.trim().starts_with("postgres");
        let dsn = if is_url || dsn.trim().is_empty() {
            dsn.trim()
        } else {
            dsn
        };
        // As in psql, a plain word is a database's name.
        let is_word = dsn
            .chars()
            .all(|char| char.is_alphanumeric() || "_-".contains(char));
        let mut given = libpq.parse(if is_word { "" } else { dsn }).context(
            "the DSN has an unknown key, or is neither a URL nor key=value pairs as psql takes them",
        )?;
        given.retain(|key, _| !key.ends_with("password"));

        // Only a connection reads the service file. The invalid value stops this one before it
        // opens a socket, and the password before it reads the password file.
        let unopened = [("dbname", dsn), ("channel_binding", "?"), ("password", "?")];
        let resolved = libpq.connect(&unopened)?.options();
        // An empty shell variable does this, and the server would log the value.
        let has_swallowed_a_password = |(key, value): &(&String, &String)| {
            !key.ends_with("password") && value.to_lowercase().contains("password=")
                || ["host", "user", "dbname", "options"].contains(&key.as_str())
                    && value.contains("://")
        };
        if let Some((key, _)) = given.iter().chain(&resolved).find(has_swallowed_a_password) {
            bail!("{key} in the DSN has no value, or a URL for one");
        }

        let defaults = DEFAULTS
            .into_iter()
            .filter(|(key, _)| !resolved.contains_key(*key));
        let mut additions: Vec<_> = defaults.map(|(key, value)| (key, value.into())).collect();
        additions.push(("client_encoding", "UTF8".into()));
        if libpq.major_version() < 16 {
            additions.extend(system_roots(&given, &resolved)?);
        }
        Ok(Self {
            libpq,
            dsn: dsn.into(),
            given,
            additions,
        })
    }

    /// The connection that is returned may have failed, which [`Connection::check`] tells.
    pub fn open(&self) -> Result<Connection, Error> {
        let mut options = vec![("dbname", self.dsn.as_str())];
        options.extend(
            self.additions
                .iter()
                .map(|(key, value)| (*key, value.as_str())),
        );
        self.libpq.connect(&options)
    }

    /// The same login on another server.
    pub fn at(&self, host: &str, port: &str) -> Self {
        let address = self
            .given
            .contains_key("hostaddr")
            .then_some(("hostaddr", host));
        let own = [
            ("host", host),
            ("port", port),
            ("target_session_attrs", "any"),
        ];
        let mut target = self.clone();
        (target.additions).extend(
            own.into_iter()
                .chain(address)
                .map(|(key, value)| (key, value.into())),
        );
        target
    }

    pub fn dsn_for(&self, database: &str, user: &str) -> String {
        let kept = [
            "service",
            "host",
            "hostaddr",
            "port",
            "sslmode",
            "sslrootcert",
        ];
        let given = (kept.into_iter()).filter_map(|key| Some((key, self.given.get(key)?.as_str())));
        let pair = |(key, value): (&str, &str)| {
            if value.is_empty()
                || value.contains(|it: char| it.is_whitespace() || r"'\".contains(it))
            {
                return format!(
                    "{key}='{}'",
                    value.replace('\\', r"\\").replace('\'', r"\'")
                );
            }
            format!("{key}={value}")
        };
        Vec::from_iter(
            given
                .chain([("dbname", database), ("user", user)])
                .map(pair),
        )
        .join(" ")
    }

    /// Turns a failure to connect into an error that is safe to print.
    pub fn redact(&self, Error { mut message, .. }: Error) -> anyhow::Error {
        // A `/` or `@` in a URL's password spreads it over the host, the port and the database.
        let may_hold_a_password = |(key, value): &(&String, &String)| match key.as_str() {
            "host" | "dbname" => value.trim_start_matches('@').contains('@'),
            "port" => value.contains(|char: char| !char.is_ascii_digit() && char != ','),
            _ => false,
        };
        if let Some((key, _)) = self.given.iter().find(may_hold_a_password) {
            message = format!(
                "the cause is withheld, because the DSN's {key} may hold part of a password; in a URL, write @ as %40 and / as %2F"
            );
        }
        for (key, value) in &self.given {
            if !["host", "user", "dbname"].contains(&key.as_str()) {
                message = message.replace(&format!("\"{value}\""), "\"…\"");
            }
        }
        // libpq says why it ignores a password file only on stderr, which the daemon does not log.
        if message.contains("no password supplied") {
            message += "; put one in the DSN, or in a password file after chmod 600";
        }
        anyhow!(message).context("cannot connect to PostgreSQL")
    }
}

/// Gives `sslrootcert=system` the meaning that it has from libpq 16. An older libpq would take it
/// for a missing file, and by default verify nothing.
fn system_roots(given: &Options, resolved: &Options) -> Result<Vec<(&'static str, String)>> {
    let value = |key| resolved.get(key).map_or("", String::as_str);
    let has_mode = given.contains_key("sslmode") || env::var_os("PGSSLMODE").is_some();
    match (value("sslrootcert"), value("sslmode")) {
        ("system", "require" | "verify-ca") => {
            bail!("sslrootcert=system needs sslmode=verify-full")
        }
        ("system", mode) if mode == "verify-full" || mode == "prefer" && !has_mode => {
            let usual = SYSTEM_ROOTS
                .into_iter()
                .find(|file| Path::new(file).exists());
            let file = (env::var("SSL_CERT_FILE").ok().or(usual.map(Into::into)))
                .context("this machine has no root certificates; install ca-certificates")?;
            Ok(vec![
                ("sslrootcert", file),
                ("sslmode", "verify-full".into()),
            ])
        }
        _ => Ok(Vec::new()),
    }
}
