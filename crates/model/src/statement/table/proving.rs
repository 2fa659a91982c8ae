//! Takes a proof of the server's costs through its stages.
//!
//! A worker can replay the statements of one login in one database. Those with the most time choose
//! and confirm a candidate, and each further login's are then checked for losers.
//!
//! Before that, all statements are counted and sampled for a minute, or for a tenth of the DBA's
//! budget if that is less. After the change they are counted again for the watch: at first at once,
//! and in the end for a minute in each hour.

use std::collections::HashMap;

use super::Table;
use crate::Units;
use crate::proof::watch::Comparison;
use crate::proof::{Finding, LEAST_COVERAGE, MOST_CANDIDATES, Progress, Refusal, Request, Stage};
use crate::statement::StatementId;

const SECOND_US: i64 = 1_000_000;
/// A proof expires after this time, and no pause between two counts is longer.
const HOUR_US: i64 = 3600 * SECOND_US;
const MOST_STARTS: u8 = 8;
/// Costs within this ratio are the same ones, rounded another way.
const SAME_RATIO: f64 = 1.01;

#[derive(Default)]
pub(super) struct ServerProof {
    pub progress: Progress,
    pub is_counting: bool,
    /// The cheap statements that this count has been offered.
    pub admitted: usize,
    pub comparison: Comparison,
    /// When the stage, or its count or pause, ends.
    until_us: i64,
    pause_us: i64,
    /// The workers that were started since the last that finished.
    starts: u8,
}

/// One login's statements, each with its share of the time.
pub struct ProofJob {
    pub progress: Progress,
    pub statements: Vec<(StatementId, f64)>,
}

/// What a worker has found on one login's statements.
#[derive(Default)]
pub struct Checked {
    /// Only the findings that are present replace earlier ones.
    pub findings: [Option<Finding<()>>; MOST_CANDIDATES],
    /// The statements that could be planned. With each is whether the chosen costs change its plan,
    /// or `None` if it must keep its plan.
    pub planned: HashMap<StatementId, Option<bool>>,
}

impl Table {
    pub fn proof(&self) -> &Progress {
        &self.proof.progress
    }

    /// Ends any earlier proof, or its watch. Returns what tells the new one from others.
    pub fn request_proof(&mut self, request: Request) -> i64 {
        self.refuse_proof(Refusal::Cancelled);
        self.mark_slower(|_| false);
        self.end_the_count();
        self.members.fill(None);
        let requested_at_us = self.now_us.max(self.proof.progress.requested_at_us + 1);
        *self.proof = ServerProof::default();
        self.proof.progress = Progress {
            requested_at_us,
            request,
            stage: Stage::Requested,
            ..Progress::default()
        };
        requested_at_us
    }

    /// Ends a proof whose settings are not in force.
    pub fn refuse_proof(&mut self, refusal: Refusal) {
        let stage = self.proof.progress.stage;
        if stage == Stage::Protected {
            self.release_kept_costs();
        }
        if self.proof.progress.is_under_way() || [Stage::Proved, Stage::Protected].contains(&stage)
        {
            (self.proof.progress.stage, self.proof.progress.refusal) =
                (Stage::Refused, Some(refusal));
            self.end_the_count();
        }
    }

    /// Whether [`Self::advance_proof`] has anything to do under the server's present `costs`.
    pub fn is_proof_due(&self, costs: Units) -> bool {
        let is_over = self.now_us >= self.proof.until_us;
        match self.proof.progress.stage {
            Stage::Idle | Stage::Refused => false,
            Stage::Requested => true,
            Stage::Proving => !self.are_the_earlier(costs),
            Stage::Counting | Stage::Proved | Stage::Protected => {
                is_over || !self.are_the_earlier(costs)
            }
            Stage::Watching => is_over || !self.are_the_proved(costs),
            Stage::Slower => !self.are_the_proved(costs),
        }
    }

    pub fn advance_proof(&mut self, costs: Units) {
        match self.proof.progress.stage {
            _ if !self.is_proof_due(costs) => {}
            Stage::Requested => {
                self.proof.progress.earlier = costs;
                self.list_members();
                self.begin_a_count(Stage::Counting);
            }
            Stage::Protected if self.are_the_proved(costs) => {
                self.read_members(true);
                self.drop_all_samples();
                self.begin_a_count(Stage::Watching);
            }
            Stage::Watching | Stage::Slower if !self.are_the_proved(costs) => {
                if self.are_the_earlier(costs) {
                    self.release_kept_costs();
                }
                self.proof.progress.stage = Stage::Idle;
                self.mark_slower(|_| false);
                self.end_the_count();
                self.drop_all_samples();
            }
            Stage::Watching if self.proof.is_counting => self.end_a_watch(),
            Stage::Watching => self.begin_a_count(Stage::Watching),
            _ if !self.are_the_earlier(costs) => self.refuse_proof(Refusal::CostsChanged),
            Stage::Counting => {
                self.list_members();
                self.proof.progress.stage = Stage::Proving;
                self.end_the_count();
                match self.next_login() {
                    None => self.refuse_proof(Refusal::NoSamples),
                    _ if self.share_of(|it| it.user.is_some()) < LEAST_COVERAGE => {
                        self.refuse_proof(Refusal::LittleCoverage)
                    }
                    _ => {}
                }
            }
            _ => self.refuse_proof(Refusal::NotApplied),
        }
    }

    /// Returns a statement and the user to connect as, unless too many workers have not finished.
    pub fn start_proof_job(&mut self) -> Option<(StatementId, u32)> {
        let login = self
            .next_login()
            .filter(|_| self.proof.progress.stage == Stage::Proving)?;
        self.proof.starts += 1;
        if self.proof.starts > MOST_STARTS {
            self.refuse_proof(Refusal::Interrupted);
            return None;
        }
        Some(login)
    }

    pub fn proof_job(&self, dbid: u32, user: u32) -> Option<ProofJob> {
        let own = (self.members.iter().flatten())
            .filter(|it| (it.id.dbid, it.user) == (dbid, Some(user)));
        (self.proof.progress.stage == Stage::Proving).then(|| ProofJob {
            progress: self.proof.progress,
            statements: own.map(|it| (it.id, it.watched.share)).collect(),
        })
    }

    pub fn is_proving(&self, requested_at_us: i64) -> bool {
        (
            self.proof.progress.requested_at_us,
            self.proof.progress.stage,
        ) == (requested_at_us, Stage::Proving)
    }

    pub fn charge_proof(&mut self, ms: f64) {
        let progress = &mut self.proof.progress;
        progress.replay_ms += ms;
        if progress.replay_ms > 1e3 * f64::from(progress.request.budget_seconds) {
            self.refuse_proof(Refusal::OverBudget);
        }
    }

    pub fn finish_proof_job(&mut self, dbid: u32, user: u32, checked: Checked) {
        for member in self.members.iter_mut().flatten() {
            if (member.id.dbid, member.user) == (dbid, Some(user)) {
                let found = checked.planned.get(&member.id);
                (member.user, member.watched.is_kept) = (None, found == Some(&None));
                member.watched.has_moved = found.map(|&has_moved| has_moved == Some(true));
            }
        }
        let coverage = self.share_of(|it| it.watched.has_moved.is_some());
        let progress = &mut self.proof.progress;
        for (own, new) in progress.findings.iter_mut().zip(checked.findings) {
            *own = new.or(*own);
        }
        (progress.statements, progress.coverage) =
            (progress.statements + checked.planned.len(), Some(coverage));
        self.proof.starts = 0;
        match self.next_login() {
            _ if self.proof.progress.findings == [None; MOST_CANDIDATES] => {
                self.refuse_proof(Refusal::NoSamples)
            }
            _ if self.proof.progress.chosen().is_none() => self.refuse_proof(Refusal::NoCandidate),
            Some(_) => {}
            None if coverage < LEAST_COVERAGE => self.refuse_proof(Refusal::LittleCoverage),
            None => {
                // What could not be replayed, such as a write, is not proved either.
                (self.members.iter_mut().flatten())
                    .for_each(|it| it.watched.is_kept |= it.watched.is_unproved());
                self.proof.progress.kept = self.statements_to_keep().len();
                (self.proof.progress.stage, self.proof.until_us) =
                    (Stage::Proved, self.now_us + HOUR_US);
            }
        }
    }

    /// Has the statements keep their plans that must. Returns whether the settings of that proof may
    /// now be applied.
    pub fn protect(&mut self, requested_at_us: i64) -> bool {
        let is_at = |table: &Self, stage| {
            (table.proof().requested_at_us, table.proof().stage) == (requested_at_us, stage)
        };
        if is_at(self, Stage::Proved) {
            let kept = self.statements_to_keep();
            (self.proof.progress.stage, self.proof.progress.kept) = (Stage::Protected, kept.len());
            match kept.into_iter().all(|id| self.keep_costs(id)) {
                true => self.end_the_count(),
                false => self.refuse_proof(Refusal::NoRoom),
            }
        }
        is_at(self, Stage::Protected)
    }

    fn begin_a_count(&mut self, stage: Stage) {
        self.proof.progress.stage = stage;
        self.proof.until_us = self.now_us + self.count_us();
        self.set_counting(true);
    }

    fn end_a_watch(&mut self) {
        self.compare_members();
        self.end_the_count();
        let count_us = self.count_us();
        let proof = &mut *self.proof;
        proof.pause_us = (2 * proof.pause_us).max(4 * count_us).min(HOUR_US);
        proof.until_us = self.now_us + proof.pause_us;
        proof.progress.saving_since = proof.comparison.saving;
        if proof.comparison.is_slower {
            proof.progress.stage = Stage::Slower;
        }
    }

    fn count_us(&self) -> i64 {
        i64::from(self.proof.progress.request.count_seconds) * SECOND_US
    }

    /// A sample's stock plan is that of the costs under which it was taken.
    fn drop_all_samples(&mut self) {
        (self
            .chosen(|it| !it.samples.is_empty() && self.kept_costs(it.id).is_none())
            .into_iter())
        .for_each(|slot| self.drop_samples(slot));
    }

    fn share_of(&self, is_chosen: impl Fn(&&super::Member) -> bool) -> f64 {
        let chosen = self.members.iter().flatten().filter(is_chosen);
        chosen.fold(0.0, |sum, it| sum + it.watched.share).min(1.0)
    }

    /// The login with the most time left to check. A single statement cannot be halved, so it comes last.
    fn next_login(&self) -> Option<(StatementId, u32)> {
        let mut logins = HashMap::new();
        for member in self.members.iter().flatten() {
            if let Some(user) = member.user {
                let (count, share, _) = logins
                    .entry((member.id.dbid, user))
                    .or_insert((0, 0.0, member.id));
                (*count, *share) = (*count + 1, *share + member.watched.share);
            }
        }
        let (login, (.., id)) = (logins.into_iter())
            .max_by_key(|(_, (count, share, _))| (*count > 1, share.to_bits()))?;
        Some((id, login.1))
    }

    fn are_the_earlier(&self, costs: Units) -> bool {
        !self.proof.progress.earlier.differ_from(&costs, SAME_RATIO)
    }

    fn are_the_proved(&self, costs: Units) -> bool {
        let progress = &self.proof.progress;
        (progress.chosen()).is_some_and(|(_, it, _)| {
            !it.units
                .or(progress.earlier)
                .differ_from(&costs, SAME_RATIO)
        })
    }
}
