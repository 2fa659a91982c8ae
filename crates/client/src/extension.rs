//! Reads the extension's state and totals, and nothing about any one statement.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::connection::{Client, Row, Transaction};

pub const MODES: [&str; 5] = ["off", "observe", "always", "guarded", "recommend"];
const GUARDING_MODES: [&str; 2] = ["guarded", "recommend"];
/// The user is told this when [`Extension::read`] fails.
pub const UNREADABLE_FIX: &str =
    "let this role read cvmtune.status and cvmtune.guard; after an upgrade, restart PostgreSQL";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExtensionState {
    Live,
    Holding,
    None,
    /// The library is loaded, but this database lacks the extension's views.
    NotCreated,
    NotPreloaded,
    NotInstalled,
}

impl ExtensionState {
    pub const ALL: [Self; 6] = [
        Self::Live,
        Self::Holding,
        Self::None,
        Self::NotCreated,
        Self::NotPreloaded,
        Self::NotInstalled,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Holding => "holding",
            Self::None => "none",
            Self::NotCreated => "not_created",
            Self::NotPreloaded => "not_preloaded",
            Self::NotInstalled => "not_installed",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Extension {
    pub state: ExtensionState,
    /// The value of `cvmtune.enabled`, if the extension is loaded.
    pub enabled: Option<bool>,
    /// The [`MODES`] that this connection, a role or a database starts in.
    pub modes: BTreeSet<String>,
    /// Whether `compute_query_id` is off where guarded mode is set, or here if it is set nowhere.
    pub lacks_query_ids: bool,
    pub guard: Option<Guard>,
}

/// The row of `cvmtune.guard`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub observed: u64,
    pub learning: u64,
    pub waiting: u64,
    pub trying: u64,
    pub stock: u64,
    pub adopted: u64,
    pub pinned: u64,
    pub trials_running: u64,
    pub trials: u64,
    pub evictions: u64,
    pub saved_seconds: f64,
    pub lost_seconds: f64,
    /// The view lacks these until `ALTER EXTENSION cvmtune UPDATE`.
    pub recommended: Option<u64>,
    pub skipped: Option<u64>,
    pub lost_winners: Option<u64>,
}

impl Guard {
    pub fn statements(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let counts = [
            ("adopted", Some(self.adopted)),
            ("recommended", self.recommended),
            ("stock", Some(self.stock)),
            ("skipped", self.skipped),
            ("trying", Some(self.trying)),
            ("learning", Some(self.learning)),
            ("waiting", Some(self.waiting)),
            ("observed", Some(self.observed)),
        ];
        (counts.into_iter()).filter_map(|(verdict, count)| Some((verdict, count?)))
    }
}

impl Extension {
    /// Reads the extension's state, which needs no privilege.
    pub fn read(client: &mut Client) -> Result<Self> {
        let client = &mut client.begin_read()?;
        let (modes, lacks_query_ids) = read_defaults(client)?;
        // This check comes first, because reading a view would load the library into this session.
        let row = client.query_one(
            "SELECT (SELECT setting = 'on' FROM pg_settings WHERE name = 'cvmtune.enabled'),
                    EXISTS (SELECT FROM pg_extension WHERE extname = 'cvmtune')",
            &[],
        )?;
        let (enabled, is_created): (Option<bool>, bool) = (row.try_get(0)?, row.try_get(1)?);
        let (state, guard) = match (enabled, is_created) {
            (Some(_), true) => read_views(client)?,
            (Some(_), false) => (ExtensionState::NotCreated, None),
            (None, _) if is_installed(client)? => (ExtensionState::NotPreloaded, None),
            (None, _) => (ExtensionState::NotInstalled, None),
        };
        Ok(Self {
            state,
            enabled,
            modes,
            lacks_query_ids,
            guard,
        })
    }

    /// A mode that tries plans, if the server, a role or a database has one.
    pub fn guarding_mode(&self) -> Option<&'static str> {
        (GUARDING_MODES.into_iter()).find(|&mode| self.modes.contains(mode))
    }
}

fn is_installed(client: &mut Transaction) -> Result<bool> {
    let sql = "SELECT FROM pg_available_extensions WHERE name = 'cvmtune'";
    Ok(client.query_opt(sql, &[])?.is_some())
}

/// Returns the modes and `lacks_query_ids`, from this session's, the roles' and the databases' settings.
fn read_defaults(client: &mut Transaction) -> Result<(BTreeSet<String>, bool)> {
    let rows = client.query(
        "SELECT lower(coalesce(mode, current_setting('cvmtune.mode', true), '')),
                lower(coalesce(ids, current_setting('compute_query_id'))) IN ('off', 'false', 'no', '0'),
                setconfig IS NULL
         FROM (SELECT setconfig FROM pg_db_role_setting UNION SELECT NULL) scopes, LATERAL (
             SELECT max(split_part(one, '=', 2)) FILTER (WHERE one ILIKE 'cvmtune.mode=%'),
                    max(split_part(one, '=', 2)) FILTER (WHERE one ILIKE 'compute_query_id=%')
             FROM unnest(setconfig) one) own (mode, ids)",
        &[],
    )?;
    let (mut modes, mut lacks_here, mut lacks_where_guarded) = (BTreeSet::new(), false, None);
    for row in rows {
        let (mode, lacks): (&str, bool) = (row.try_get(0)?, row.try_get(1)?);
        lacks_here |= lacks && row.try_get(2)?;
        if GUARDING_MODES.contains(&mode) {
            *lacks_where_guarded.get_or_insert(false) |= lacks;
        }
        // Until the extension is loaded, the setting takes any text.
        if MODES.contains(&mode) {
            modes.insert(mode.to_owned());
        }
    }
    Ok((modes, lacks_where_guarded.unwrap_or(lacks_here)))
}

fn read_views(client: &mut Transaction) -> Result<(ExtensionState, Option<Guard>)> {
    // This keeps our queries out of the guard.
    client.set_local(&["cvmtune.mode = off"])?;
    let row = client.query_one("SELECT state FROM cvmtune.status", &[])?;
    let name: &str = row.try_get(0)?;
    let state = (ExtensionState::ALL
        .into_iter()
        .find(|state| state.as_str() == name))
    .context("the extension is in a state that this release does not know")?;
    let parse = |row: Row| anyhow::Ok(serde_json::from_str(row.try_get(0)?)?);
    let row = client.query_opt(
        "SELECT row_to_json(totals)::text FROM cvmtune.guard totals",
        &[],
    )?;
    Ok((
        state,
        row.map(parse)
            .transpose()
            .context("cvmtune.guard is unreadable")?,
    ))
}
