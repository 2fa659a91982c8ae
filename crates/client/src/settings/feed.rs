//! The daemon's feed: it has the worker prove costs, applies those that are proved, and takes them
//! back if the clients get slower.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use cvmtune_model::proof::{Progress, Refusal, Request, Stage};
use cvmtune_model::{Setting, Units};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::backup::Backup;
use super::findings::{Candidate, share_saved};
use super::proved::{Applied, Attempt, Proved};
use super::{Change, InForce, Overrides, candidates, changes, patroni, server, worker};
use crate::connection::Server;

pub const COUNT_SECONDS: u16 = 60;
const BUDGET_SECONDS: u32 = 15 * 60;
/// Measured units that have moved by more than this are proved anew.
const DEAD_BAND: f64 = 1.25;
/// The pauses after a proof that lacked statements, and after one whose replays said no.
const SHORT_PAUSE: SignedDuration = SignedDuration::from_hours(1);
const LONG_PAUSE: SignedDuration = SignedDuration::from_hours(7 * 24);

pub struct Feed<'a> {
    pub measured: Units,
    pub state_dir: &'a Path,
    /// Patroni's config file, where Patroni manages the cluster.
    pub patroni: Option<&'a Path>,
    /// The memory of the server's machine, if that is this one.
    pub memory_bytes: Option<u64>,
    pub count_seconds: u16,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fed {
    pub changes: Vec<Change>,
    /// What has happened in this step, and so the reason for any changes.
    pub news: Option<String>,
    pub left_alone: BTreeSet<Setting>,
    /// What the DBA must mend for the feed to do its work.
    pub refusal: Option<String>,
    /// Whether a proof is under way, so that the next step should come soon.
    pub is_waiting: bool,
}

/// One step's connection, and what it has read.
struct Step<'a> {
    feed: &'a Feed<'a>,
    server: &'a mut Server,
    /// Patroni keeps the originals itself.
    backup: Option<Backup>,
    in_force: InForce,
    proved: Proved,
    fed: Fed,
}

impl Feed<'_> {
    pub fn step(&self, server: &mut Server) -> Result<Fed> {
        let client = &mut server.client;
        let (backup, left_alone) = match self.patroni {
            Some(file) => {
                // Every member may run a feed, and the primary's serves them all.
                if client
                    .begin_read()?
                    .query_one("SELECT pg_is_in_recovery()", &[])?
                    .try_get(0)?
                {
                    return Ok(Fed::default());
                }
                server::check_no_edit_waits(client)?;
                (None, patroni::others_changes(client, file)?)
            }
            None => {
                server::check_alterable(client, false)?;
                let mut backup = Backup::open(self.state_dir, client)?;
                backup.undo_interrupted(client)?;
                let left_alone = backup.others_changes()?;
                (Some(backup), left_alone)
            }
        };
        let in_force = server::in_force(client)?;
        in_force.check_anchor()?;
        let refusal = Overrides::read(client, in_force.units(), &in_force)?.refusal(false);
        let fed = Fed {
            left_alone,
            refusal,
            ..Fed::default()
        };
        if fed.refusal.is_some() {
            return Ok(fed);
        }
        ensure!(
            worker::is_there(client)?,
            "no setting is changed, as the feed applies only what the extension's worker has proved; preload the extension, \
             and create or update it in this connection's database, or use `cvmtune settings apply` with a log"
        );
        worker::check_grants(client)?;
        let (progress, stored) = (worker::progress(client)?, Proved::load(self.state_dir)?);
        let mut step = Step {
            feed: self,
            server,
            backup,
            in_force,
            proved: stored.clone(),
            fed,
        };
        step.proved.follow(&step.in_force, Some(&progress));
        let outcome = step.take(&progress);
        if step.proved != stored {
            step.proved.save(self.state_dir)?;
        }
        outcome?;
        step.confirm_members();
        Ok(step.fed)
    }
}

impl Step<'_> {
    fn take(&mut self, progress: &Progress) -> Result<()> {
        if let Some(applied) = self
            .proved
            .in_force
            .clone()
            .filter(|it| it.should_step_back)
        {
            let why = "the clients' runs had become slower under them";
            let reversed = || applied.changes.iter().map(Change::reversed).collect();
            self.carry_out(
                self.backup
                    .as_ref()
                    .map_or_else(reversed, Backup::step_back),
            )?;
            self.proved.in_force = None;
            self.refuse(
                format!("{} were taken back: {why}", applied.name.as_str()),
                LONG_PAUSE,
            );
            self.fed.news = Some(why.into());
            return Ok(());
        }
        let own = self.proved.latest.as_ref().and_then(|it| it.under_way);
        let is_busy =
            progress.is_under_way() || [Stage::Proved, Stage::Protected].contains(&progress.stage);
        match (own, progress.chosen()) {
            (None, _) if is_busy || !self.is_due() => {}
            (None, _) => self.request()?,
            _ if own != Some(progress.requested_at_us) || progress.stage == Stage::Idle => {
                self.refuse(
                    "PostgreSQL has restarted, or another proof has begun".into(),
                    SignedDuration::ZERO,
                );
            }
            _ if progress.is_under_way() => self.fed.is_waiting = true,
            (_, Some((_, costs, gain))) if progress.stage != Stage::Refused => {
                let changes = changes(costs.units, &self.in_force);
                // Otherwise a step was killed after it had applied them.
                if is_busy {
                    worker::protect(&mut self.server.client, progress.requested_at_us)?;
                    self.carry_out(changes.clone())?;
                }
                self.fed.news = Some(format!(
                    "{} are proved to save {}",
                    costs.name.as_str(),
                    share_saved(&gain)
                ));
                let applied = Applied::new(costs.name, changes, gain, progress.coverage);
                let measured =
                    (self.proved.latest.as_ref()).map_or(self.feed.measured, |it| it.measured);
                self.proved = Proved::applied(applied.watched_by(progress), measured);
            }
            _ => self.note_refusal(progress),
        }
        Ok(())
    }

    fn is_due(&self) -> bool {
        let measured = self.feed.measured;
        // Without a measurement there would be only pgtune's settings to prove.
        measured != Units::default()
            && self.proved.latest.as_ref().is_none_or(|it| {
                measured.differ_from(&it.measured, DEAD_BAND)
                    || it.again_at.is_some_and(|at| at <= Timestamp::now())
            })
    }

    fn request(&mut self) -> Result<()> {
        worker::check_mode(&mut self.server.client)?;
        let Feed {
            measured,
            memory_bytes,
            count_seconds,
            ..
        } = *self.feed;
        let all = candidates(measured, &self.in_force, memory_bytes, &self.fed.left_alone);
        let request = Request {
            count_seconds,
            budget_seconds: BUDGET_SECONDS,
            ..Request::default()
        };
        let under_way = Some(worker::request(&mut self.server.client, &all, request)?);
        self.proved.latest = Some(Attempt {
            at: Timestamp::now(),
            measured,
            under_way,
            refusal: None,
            again_at: None,
        });
        self.fed.is_waiting = true;
        Ok(())
    }

    fn note_refusal(&mut self, progress: &Progress) {
        let refusal = progress.refusal.unwrap_or(Refusal::Cancelled);
        let pause = match refusal {
            Refusal::Mode | Refusal::Stopped => SignedDuration::ZERO,
            Refusal::NoCandidate | Refusal::NoRoom | Refusal::OverBudget => LONG_PAUSE,
            _ => SHORT_PAUSE,
        };
        let findings = Candidate::all_of(progress)
            .into_iter()
            .filter(|_| refusal == Refusal::NoCandidate);
        let each = findings.map(|it| format!("; with {}, {}", it.name, it.finding));
        let why = String::from(refusal.as_str()) + &String::from_iter(each);
        self.fed.news = Some(format!("the costs stay as they are, as {why}"));
        self.refuse(why, pause);
    }

    fn refuse(&mut self, why: String, pause: SignedDuration) {
        let now = Timestamp::now();
        self.proved.latest = Some(Attempt {
            at: now,
            measured: (self.proved.latest.as_ref()).map_or(self.feed.measured, |it| it.measured),
            under_way: None,
            refusal: Some(why),
            again_at: now.checked_add(pause).ok(),
        });
    }

    fn carry_out(&mut self, changes: Vec<Change>) -> Result<()> {
        let client = &mut self.server.client;
        if let Some(backup) = &mut self.backup {
            backup.carry_out(client, &changes)?;
        } else if let Some(file) = self.feed.patroni {
            patroni::apply(client, file, &changes)?;
        }
        self.fed.changes = changes;
        Ok(())
    }

    /// A member that was away may come back without the costs, so each step asks again.
    fn confirm_members(&mut self) {
        let changes = (self.proved.in_force.as_ref()).map_or(&self.fed.changes, |it| &it.changes);
        if let Some(file) = self.feed.patroni.filter(|_| !changes.is_empty()) {
            let lacks = patroni::unconfirmed(self.server, file, changes)
                .unwrap_or_else(|error| vec![format!("{error:#}")]);
            self.fed.refusal = self
                .fed
                .refusal
                .take()
                .or((!lacks.is_empty()).then(|| lacks.join("; ")));
        }
    }
}
