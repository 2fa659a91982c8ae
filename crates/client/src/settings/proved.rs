//! Keeps what is known of the proved costs in force, and of the latest proof, in the state directory.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cvmtune_files::stored;
use cvmtune_model::Units;
use cvmtune_model::proof::{Choice, Gain, Progress, Stage};
use cvmtune_report::text::{count, percent};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::findings::share_saved;
use super::{Change, InForce};

const VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proved {
    version: u64,
    pub in_force: Option<Applied>,
    pub latest: Option<Attempt>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub name: Choice,
    pub applied_at: Timestamp,
    pub changes: Vec<Change>,
    pub gain: Gain,
    pub coverage: Option<f64>,
    /// The statements that keep their earlier plans.
    pub kept: usize,
    /// What tells the worker's proof from others, for as long as the worker watches it.
    pub watch: Option<i64>,
    pub saving_since: Option<f64>,
    /// The statements that have become slower.
    pub slower: usize,
    pub should_step_back: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Timestamp,
    pub measured: Units,
    /// The feed's proof, until it has ended.
    pub under_way: Option<i64>,
    /// Why its costs are not in force.
    pub refusal: Option<String>,
    /// When the feed tries again even if the measured units stay as they are.
    pub again_at: Option<Timestamp>,
}

impl Default for Proved {
    fn default() -> Self {
        Self {
            version: VERSION,
            in_force: None,
            latest: None,
        }
    }
}

impl Proved {
    pub fn path(state_dir: &Path) -> PathBuf {
        state_dir.join("settings-proof.json")
    }

    pub fn load(state_dir: &Path) -> Result<Self> {
        Ok(stored::read(&Self::path(state_dir), VERSION)?.unwrap_or_default())
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        stored::write(&Self::path(state_dir), self)
    }

    /// Call it when the costs have been reverted, or replaced without a proof.
    pub fn forget(state_dir: &Path) -> Result<()> {
        let path = Self::path(state_dir);
        Ok(path
            .try_exists()?
            .then(|| std::fs::remove_file(path))
            .transpose()
            .map(drop)?)
    }

    pub fn applied(applied: Applied, measured: Units) -> Self {
        Self {
            latest: Some(Attempt {
                at: applied.applied_at,
                measured,
                under_way: None,
                refusal: None,
                again_at: None,
            }),
            in_force: Some(applied),
            ..Self::default()
        }
    }

    /// Takes what the server has now. `progress` is absent where its worker cannot be asked.
    pub fn follow(&mut self, server: &InForce, progress: Option<&Progress>) {
        (self.in_force).take_if(|it| !it.changes.iter().all(|change| change.is_in(server)));
        let Some((applied, progress)) = self.in_force.as_mut().zip(progress) else {
            return;
        };
        (applied.watch)
            .take_if(|it| *it != progress.requested_at_us || progress.stage == Stage::Idle);
        if applied.watch.is_some() {
            (applied.saving_since, applied.slower) = (progress.saving_since, progress.slower);
            applied.should_step_back = progress.stage == Stage::Slower;
        }
    }

    /// Whole sentences, for `settings show` and the status page.
    pub fn describe(&self) -> Vec<String> {
        let latest = self
            .latest
            .iter()
            .filter_map(|it| match (&it.refusal, it.under_way) {
                (_, Some(_)) => Some("The worker is proving new costs.".into()),
                (refusal, _) => Some(format!(
                    "The latest proof has left the costs as they were on {}, because {}.",
                    day(it.at),
                    refusal.as_ref()?
                )),
            });
        self.in_force
            .iter()
            .flat_map(Applied::describe)
            .chain(latest)
            .collect()
    }
}

impl Applied {
    pub fn new(name: Choice, changes: Vec<Change>, gain: Gain, coverage: Option<f64>) -> Self {
        Self {
            name,
            applied_at: Timestamp::now(),
            changes,
            gain,
            coverage,
            kept: 0,
            watch: None,
            saving_since: None,
            slower: 0,
            should_step_back: false,
        }
    }

    pub fn watched_by(self, progress: &Progress) -> Self {
        Self {
            kept: progress.kept,
            watch: Some(progress.requested_at_us),
            ..self
        }
    }

    fn describe(&self) -> Vec<String> {
        let values = (self.changes.iter())
            .filter_map(|it| Some(format!("{} = {}", it.setting.as_str(), it.to.as_ref()?)));
        let covered = (self.coverage).map_or("an unknown share".into(), percent);
        let since = match (self.saving_since, self.watch) {
            (Some(share), Some(_)) => format!("Since then, clients have {}.", saved(share)),
            (Some(share), None) => {
                format!("Clients had {} when the watch ended.", saved(share))
            }
            (None, Some(_)) => "The clients' times since then have not been compared yet.".into(),
            (None, None) => "The clients' times since then are not watched.".into(),
        };
        let statements = |number| count(number, "statement", "statements");
        [
            Some(format!("In force since {}: {}, with {}.", day(self.applied_at), self.name.as_str(), Vec::from_iter(values).join(", "))),
            Some(format!("Their proved gain is {}, on statements with {covered} of the server's time. {since}", share_saved(&self.gain))),
            (self.kept > 0).then(|| format!("The proof left {} with the earlier costs.", statements(self.kept))),
            (self.slower > 0).then(|| format!("Clients have found {} slower, and those have the earlier costs again.", statements(self.slower))),
            (self.should_step_back).then(|| "The server has become slower. Run `cvmtune settings revert`, unless the feed is on.".into()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

fn day(at: Timestamp) -> String {
    at.strftime("%F %H:%M UTC").to_string()
}

fn saved(share: f64) -> String {
    match share < 0.0 {
        true => format!("taken {} more time", percent(-share)),
        false => format!("saved {}", percent(share)),
    }
}
