//! Records what ALTER SYSTEM held before cvmtune in `settings-backup.json`, ahead of each change.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cvmtune_model::Setting;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::advised_setting::Advised;
use super::{Change, Reverted, server};
use crate::connection::Client;
use cvmtune_files::stored;

pub(super) const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    cluster_id: String,
    changed_at: Option<Timestamp>,
    /// The original of each setting that cvmtune has touched, or `None` if ALTER SYSTEM had no value.
    originals: BTreeMap<Setting, Option<String>>,
    /// The latest change of each setting. After a crash the server may hold either of its two values.
    changes: BTreeMap<Setting, Change>,
    /// The settings that someone else has changed since cvmtune did.
    left_alone: BTreeSet<Setting>,
    /// What takes the latest set back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    step_back: Vec<Change>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    advised: BTreeMap<Advised, Original>,
}

/// What the backup keeps of a setting that was advised.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Original {
    /// The value that ALTER SYSTEM held before cvmtune, if it held one.
    pub before: Option<String>,
    /// Every value that cvmtune has written since. After a kill the server may hold any of them.
    pub written: Vec<String>,
}

pub struct Backup {
    record: Record,
    altered: BTreeMap<Setting, String>,
    path: PathBuf,
    /// The lock keeps the daemon and the command apart.
    _lock: File,
}

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("settings-backup.json")
}

impl Backup {
    pub fn open(state_dir: &Path, client: &mut Client) -> Result<Self> {
        let lock = std::fs::create_dir_all(state_dir).and_then(|()| File::open(state_dir));
        let lock = lock
            .and_then(|dir| dir.lock().map(|()| dir))
            .with_context(|| format!("cannot lock {}", state_dir.display()))?;
        let (path, cluster_id) = (path(state_dir), server::cluster_id(client)?);
        let record = stored::read(&path, VERSION)?.unwrap_or_else(|| Record {
            version: VERSION,
            cluster_id: cluster_id.clone(),
            changed_at: None,
            originals: BTreeMap::new(),
            changes: BTreeMap::new(),
            left_alone: BTreeSet::new(),
            step_back: Vec::new(),
            advised: BTreeMap::new(),
        });
        ensure!(
            record.cluster_id == cluster_id,
            "{} is another cluster's ({}, not {cluster_id}); choose this one with --cluster or --state-dir, or if it has moved, correct cluster_id in that file",
            path.display(),
            record.cluster_id
        );
        Ok(Self {
            record,
            altered: server::altered(client)?,
            path,
            _lock: lock,
        })
    }

    /// Finds the settings that someone else has changed, and remembers them for good.
    pub fn others_changes(&mut self) -> Result<BTreeSet<Setting>> {
        let known = self.record.left_alone.len();
        for (setting, change) in &self.record.changes {
            let now = self.altered.get(setting);
            if now != change.from.as_ref() && now != change.to.as_ref() {
                self.record.left_alone.insert(*setting);
            }
        }
        if self.record.left_alone.len() > known {
            self.save()?;
        }
        Ok(self.record.left_alone.clone())
    }

    /// It resets a setting that ALTER SYSTEM did not hold, so that `postgresql.conf` counts again.
    pub fn step_back(&self) -> Vec<Change> {
        self.record.step_back.clone()
    }

    pub fn forget_others_changes(&mut self) {
        self.record.left_alone.clear();
    }

    pub fn carry_out(&mut self, client: &mut Client, changes: &[Change]) -> Result<()> {
        // All five settings are watched from the first change on, even those that stay as they are.
        for setting in Setting::ALL {
            let now = self.altered.get(&setting).cloned();
            let change = changes.iter().find(|change| change.setting == setting);
            let is_ours = self.record.originals.contains_key(&setting)
                && (self.record.changes.get(&setting))
                    .is_some_and(|last| [&last.from, &last.to].contains(&&now));
            // What someone else has set since is what a revert must bring back.
            if !is_ours && (change.is_some() || self.record.originals.contains_key(&setting)) {
                self.record.originals.insert(setting, now.clone());
            }
            let to = change.map_or(now.clone(), |change| change.to.clone());
            self.record.changes.insert(
                setting,
                Change {
                    setting,
                    from: now,
                    to,
                },
            );
        }
        let changed = self.record.changes.values().filter(|it| it.from != it.to);
        let step_back = Vec::from_iter(changed.map(Change::reversed));
        self.record.changed_at = Some(Timestamp::now());
        self.save()?;
        let outcome = server::alter(client, changes)
            .and_then(|()| server::confirm(client, changes, server::RELOAD_TIMEOUT));
        if let Err(error) = outcome {
            return Err(error.context(match self.roll_back(client) {
                Ok(()) => "no setting is changed",
                Err(_) => "part of the set may be written; `cvmtune settings revert` restores what was there",
            }));
        }
        self.record.step_back = step_back;
        // From here on, a return to the old value is someone else's doing.
        for change in self.record.changes.values_mut() {
            change.from = change.to.clone();
        }
        self.save()
    }

    /// A kill between two ALTER SYSTEMs leaves part of a set, which anyone's reload would activate.
    pub fn undo_interrupted(&mut self, client: &mut Client) -> Result<()> {
        let is_unwritten = |change: &Change| {
            change.from != change.to && self.altered.get(&change.setting) == change.from.as_ref()
        };
        if self.record.changes.values().any(is_unwritten) {
            self.roll_back(client)?;
        }
        Ok(())
    }

    /// Takes back what has been written of the latest set.
    fn roll_back(&mut self, client: &mut Client) -> Result<()> {
        let altered = server::altered(client)?;
        let written = (self.record.changes.values()).filter(|change| {
            change.from != change.to && altered.get(&change.setting) == change.to.as_ref()
        });
        let undoing: Vec<_> = written.map(Change::reversed).collect();
        if !undoing.is_empty() {
            server::alter(client, &undoing)?;
        }
        self.altered = server::altered(client)?;
        for change in self.record.changes.values_mut() {
            change.to = change.from.clone();
        }
        self.save()
    }

    pub fn undoing(&self) -> Reverted {
        let mut reverted = Reverted::default();
        for (&setting, original) in &self.record.originals {
            let now = self.altered.get(&setting).cloned();
            let last = self.record.changes.get(&setting);
            if now == *original
                || last.is_some_and(|it| [&it.from, &it.to].contains(&&now))
                    && !self.record.left_alone.contains(&setting)
            {
                reverted.changes.push(Change {
                    setting,
                    from: now,
                    to: original.clone(),
                });
            } else {
                reverted.left_alone.push(setting);
            }
        }
        reverted
    }

    /// Drops all that is known of the cost units, once they are reverted.
    pub fn forget_units(&mut self) -> Result<()> {
        self.record.changed_at = None;
        self.record.originals.clear();
        self.record.step_back.clear();
        self.record.changes.clear();
        self.record.left_alone.clear();
        self.save_or_remove()
    }

    pub(super) fn advised(&mut self) -> &mut BTreeMap<Advised, Original> {
        &mut self.record.advised
    }

    /// Removes the file once it holds nothing.
    pub(super) fn save_or_remove(&self) -> Result<()> {
        if self.record.changes.is_empty() && self.record.advised.is_empty() {
            return Ok(std::fs::remove_file(&self.path)?);
        }
        self.save()
    }

    pub(super) fn save(&self) -> Result<()> {
        stored::write(&self.path, &self.record)
    }
}
