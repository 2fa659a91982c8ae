//! Puts measured units into a server's own settings, and takes them out again.

pub mod advised;
mod advised_setting;
mod backup;
pub mod feed;
pub mod findings;
mod overrides;
pub mod patroni;
mod pending;
pub mod proved;
mod server;
pub mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use cvmtune_model::proof::{self, Costs};
use cvmtune_model::{Setting, Units};
use serde::{Deserialize, Serialize};

pub use backup::path as backup_path;
pub use overrides::Overrides;
pub use server::{InForce, Source, check_alterable, check_no_edit_waits, in_force};

use super::connection::{Client, Error};
use backup::Backup;
use cvmtune_report::text::number;

const BYTES_PER_MB: f64 = 1_048_576.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub setting: Setting,
    pub from: Option<String>,
    /// The new value is absent if the setting is reset.
    pub to: Option<String>,
}

impl Change {
    pub fn statement(&self) -> String {
        statement(self.setting.as_str(), self.to.as_deref())
    }

    pub fn reversed(&self) -> Self {
        Self {
            setting: self.setting,
            from: self.to.clone(),
            to: self.from.clone(),
        }
    }

    /// Whether the server has the value that this sets, which [`spelled`] wrote.
    fn is_in(&self, server: &InForce) -> bool {
        let wanted = self.to.as_deref().and_then(parsed);
        // The server shows six digits.
        (wanted.zip(server.settings.get(&self.setting)))
            .is_some_and(|(wanted, current)| (current.value - wanted).abs() <= wanted * 1e-5)
    }
}

fn statement(name: &str, value: Option<&str>) -> String {
    match value {
        // Doubling backslashes and quotes is right for an escape string, whatever the server's settings.
        Some(value) if value.contains('\\') => format!(
            "ALTER SYSTEM SET {name} = E'{}'",
            value.replace('\\', r"\\").replace('\'', "''")
        ),
        Some(value) => format!("ALTER SYSTEM SET {name} = '{}'", value.replace('\'', "''")),
        None => format!("ALTER SYSTEM RESET {name}"),
    }
}

/// Writes a cost or a size in bytes as postgresql.conf takes it.
pub fn spelled(setting: Setting, value: f64) -> String {
    match setting {
        Setting::EffectiveCacheSize => format!("{:.0}MB", (value / BYTES_PER_MB).floor().max(1.0)),
        _ if (1e-5..1e-3).contains(&value) => format!("{value:.6}"),
        _ => number(value),
    }
}

/// Reads what [`spelled`] wrote.
fn parsed(text: &str) -> Option<f64> {
    match text.strip_suffix("MB") {
        Some(mebibytes) => Some(mebibytes.parse::<f64>().ok()? * BYTES_PER_MB),
        None => text.parse().ok(),
    }
}

/// Returns a proof's candidates exactly as the server would get them, without the settings that stay.
pub fn candidates(
    measured: Units,
    server: &InForce,
    memory_bytes: Option<u64>,
    left_alone: &BTreeSet<Setting>,
) -> Vec<Costs> {
    const PAGES: [Setting; 2] = [Setting::SeqPageCost, Setting::RandomPageCost];
    // Moving one page cost alone could make a random page the cheaper.
    let stays = |setting| {
        left_alone.contains(&setting)
            || PAGES.contains(&setting) && PAGES.iter().any(|page| left_alone.contains(page))
    };
    let rounded = |Change { setting, to, .. }| {
        let value = parsed(&to?).filter(|_| !stays(setting))?;
        Some((
            setting,
            value / setting.anchored(1.0, server.cpu_tuple_cost),
        ))
    };
    let mut all = proof::candidates(server.units(), measured, memory_bytes);
    for costs in &mut all {
        costs.units = changes(costs.units, server)
            .into_iter()
            .filter_map(rounded)
            .collect();
    }
    all
}

/// Returns the recommended values, anchored on the server's `cpu_tuple_cost` and within its bounds.
fn targets(units: Units, server: &InForce) -> BTreeMap<Setting, f64> {
    let target = |(setting, measured): (Setting, f64)| {
        let current = server.settings.get(&setting)?;
        Some((
            setting,
            setting
                .anchored(measured, server.cpu_tuple_cost)
                .max(current.least)
                .min(current.most),
        ))
    };
    units.iter().filter_map(target).collect()
}

pub fn changes(units: Units, server: &InForce) -> Vec<Change> {
    let change = |(setting, target)| Change {
        setting,
        from: server
            .settings
            .get(&setting)
            .map(|current| spelled(setting, current.value)),
        to: Some(spelled(setting, target)),
    };
    targets(units, server).into_iter().map(change).collect()
}

/// The names of the database's indexes that can be approximate, as EXPLAIN writes them.
pub fn approximate_indexes(client: &mut Client) -> Result<Vec<String>, Error> {
    let sql = "SELECT ARRAY(SELECT quote_ident(relname) FROM pg_class WHERE relkind = 'i' AND relam >= 16384
                            AND pg_index_column_has_property(oid, 1, 'distance_orderable') ORDER BY 1)";
    client.begin_read()?.query_one(sql, &[])?.try_get(0)
}

/// New costs change the stock plan itself, so the extension's rule for such indexes cannot help.
pub fn approximate_index_warning(client: &mut Client) -> Result<Option<String>> {
    Ok(approximate_indexes(client)?.first().map(|index| {
        format!("the index {index} can be approximate, and new costs can move a query that no proof has covered onto it or off it, which changes the query's rows")
    }))
}

/// Makes all of the changes or none. The caller first consults [`check_alterable`] and [`Overrides`].
pub fn apply(client: &mut Client, changes: &[Change], state_dir: &Path) -> Result<()> {
    let mut backup = Backup::open(state_dir, client)?;
    backup.undo_interrupted(client)?;
    backup.forget_others_changes();
    backup.carry_out(client, changes)
}

/// What reverting does, or would do.
#[derive(Default)]
pub struct Reverted {
    pub changes: Vec<Change>,
    /// Someone else has changed these since cvmtune did, and their values stay.
    pub left_alone: Vec<Setting>,
}

/// Without a backup there is nothing to revert.
pub fn revert(client: &mut Client, state_dir: &Path, is_dry_run: bool) -> Result<Reverted> {
    if !backup::path(state_dir).try_exists()? {
        return Ok(Reverted::default());
    }
    server::check_alterable(client, true)?;
    let mut backup = Backup::open(state_dir, client)?;
    let reverted = backup.undoing();
    if !is_dry_run {
        server::alter(client, &reverted.changes).context("run `cvmtune settings revert` again")?;
        // The backup is removed last, so that a revert which is cut short can be run again.
        (backup.forget_units())
            .context("the settings are back, but the backup cannot be removed")?;
    }
    Ok(reverted)
}
