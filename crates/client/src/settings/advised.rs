//! Changes the settings that `cvmtune advise` advises on, and changes them back.
//!
//! Their originals are in the same backup as the cost units', but each is reverted on its own.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use cvmtune_files::stored;
use serde::Deserialize;

pub use super::advised_setting::Advised;
use super::backup::{self, Backup, Original};
use super::server;
use crate::connection::Client;

const BY_HAND: &str = "set it there by hand";

/// What reverting a setting does, or would do.
#[derive(Debug, Clone, PartialEq)]
pub enum Reverted {
    By {
        statement: String,
    },
    /// Someone else has changed it since, and their value stays.
    LeftAlone,
}

/// Refuses if the setting cannot be changed, and changes nothing.
pub fn check(client: &mut Client, setting: Advised) -> Result<()> {
    server::check_names(client, &[setting.as_str()], BY_HAND, Some(BY_HAND))
}

/// Backs the setting up, sets it and reloads. The caller first consults [`check`].
pub fn apply(client: &mut Client, setting: Advised, value: &str, state_dir: &Path) -> Result<()> {
    let mut backup = Backup::open(state_dir, client)?;
    let now = server::altered_by_name(client)?.remove(setting.as_str());
    let is_ours = |known: &Original| now.as_ref().is_some_and(|now| known.written.contains(now));
    let known = backup.advised().remove(&setting).filter(is_ours);
    let mut original = known.unwrap_or(Original {
        before: now,
        written: Vec::new(),
    });
    original.written.push(value.into());
    backup.advised().insert(setting, original);
    backup.save()?;
    server::run_and_reload(client, [setting.statement(Some(value))])
}

/// The settings that the backup holds an original of. This needs no connection.
pub fn applied(state_dir: &Path) -> Result<Vec<Advised>> {
    #[derive(Deserialize)]
    struct Part {
        #[serde(default)]
        advised: BTreeMap<Advised, Original>,
    }
    let part: Option<Part> = stored::read(&backup::path(state_dir), backup::VERSION)?;
    Ok(part
        .into_iter()
        .flat_map(|it| it.advised.into_keys())
        .collect())
}

/// Whether the server has `huge_pages = on`, or may have it at its next start.
pub fn may_require_huge_pages(client: &mut Client) -> Result<bool> {
    let mut transaction = client.begin_read()?;
    let sql = "SELECT setting = 'on', pending_restart, has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')
               FROM pg_settings WHERE name = 'huge_pages'";
    let row = transaction.query_one(sql, &[])?;
    let (is_on, is_pending, may_read_files): (bool, bool, bool) =
        (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    if is_on || !may_read_files {
        return Ok(is_on || is_pending);
    }
    let sql = "SELECT lower(setting) IN ('on', 'true', 'yes', '1') FROM pg_show_all_file_settings()
               WHERE lower(name) = 'huge_pages' ORDER BY seqno DESC LIMIT 1";
    Ok(transaction
        .query_opt(sql, &[])?
        .map(|row| row.try_get(0))
        .transpose()?
        == Some(true))
}

/// Reverts one of the [`applied`] settings.
pub fn revert(
    client: &mut Client,
    setting: Advised,
    state_dir: &Path,
    is_dry_run: bool,
) -> Result<Reverted> {
    server::check_names(client, &[setting.as_str()], BY_HAND, None)?;
    let mut backup = Backup::open(state_dir, client)?;
    let original = (backup.advised().remove(&setting)).context("the backup no longer holds it")?;
    let now = server::altered_by_name(client)?.remove(setting.as_str());
    let is_ours = now == original.before || now.is_some_and(|now| original.written.contains(&now));
    let statement = is_ours.then(|| setting.statement(original.before.as_deref()));
    if !is_dry_run {
        server::run_and_reload(client, statement.clone())?;
        // The backup changes last, so that a revert which is cut short can be run again.
        backup.save_or_remove()?;
    }
    Ok(statement.map_or(Reverted::LeftAlone, |statement| Reverted::By { statement }))
}
