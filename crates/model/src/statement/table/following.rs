//! Lets a standby follow its primary's verdicts.
//!
//! A standby has verdicts of its own too, from its own clients. So each copied band remembers the
//! primary's decision, and is replaced only when that changes. Otherwise every copy would undo
//! what the standby has found since, and make its sessions plan their statements again.

use std::collections::HashMap;

use super::Table;
use crate::statement::band::BandState;
use crate::statement::{Answer, Band, StatementId};

/// All that tells one decision about a band from another. A new winner has a new time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Decision {
    decided_at_us: Option<i64>,
    recommended: bool,
    suspended: bool,
    pinned: bool,
    answer: Option<Answer>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Remove(Band),
    /// The standby has this decision already, and only notes that it is the primary's.
    Mark(Band),
    Insert(Band),
}

impl Decision {
    fn without_suspension(self) -> Self {
        Self {
            suspended: false,
            ..self
        }
    }
}

impl Band {
    /// Whether the standby has overruled the primary's decision. A suspension there comes and goes,
    /// and must not bring back a winner that has failed here.
    fn has_overruled(&self, primarys: Decision) -> bool {
        let primarys = primarys.without_suspension();
        self.followed.map(Decision::without_suspension) == Some(primarys)
            && self.decision().without_suspension() != primarys
    }

    fn decision(&self) -> Decision {
        Decision {
            decided_at_us: self.decided_at_us,
            recommended: matches!(self.state, BandState::Recommended(_)),
            suspended: matches!(self.state, BandState::Suspended(_)),
            pinned: self.is_pinned,
            answer: self.answer,
        }
    }

    /// Whether it says no more than that a search found nothing.
    fn is_plain_stock(&self) -> bool {
        !self.holds_a_plan() && self.loser.is_none() && !self.is_pinned
    }

    /// The copy for a standby, whose runs and savings are its own.
    fn copied_over(self, own: Option<&Self>) -> Self {
        let fresh = Self::observed(self.statement, self.stock, self.last_used_us);
        let own = own.unwrap_or(&fresh);
        Self {
            followed: Some(self.decision()),
            runs: own.runs,
            trials: own.trials,
            before: own.before.mean_ms().map_or(self.before, |_| own.before),
            is_lost: false,
            saved_ms: own.saved_ms,
            lost_ms: own.lost_ms,
            last_used_us: own.last_used_us.max(self.last_used_us),
            ..self
        }
    }
}

/// Returns the steps that bring a standby's settled bands in line with the primary's.
pub fn steps_to_follow(standbys: &[Band], primarys: &[Band]) -> Vec<Step> {
    let mut statements = HashMap::<StatementId, [Vec<&Band>; 2]>::new();
    for (side, bands) in [standbys, primarys].into_iter().enumerate() {
        for band in bands {
            statements.entry(band.statement).or_default()[side].push(band);
        }
    }
    (statements.values())
        .flat_map(|[own, theirs]| steps_of_a_statement(own, theirs))
        .collect()
}

fn steps_of_a_statement(own: &[&Band], theirs: &[&Band]) -> Vec<Step> {
    let twin_of = |band: &Band| theirs.iter().find(|their| their.stock == band.stock);
    let is_pinned_here = |band: &&Band| {
        let primarys = [band.followed, twin_of(band).map(|twin| twin.decision())];
        band.is_pinned && !primarys.contains(&Some(band.decision()))
    };
    if own.iter().any(is_pinned_here) {
        return Vec::new();
    }
    // A pin holds for the whole statement, so it also ends the winners that the standby found itself.
    let is_pinned_there = theirs.iter().any(|band| band.is_pinned);
    let (gone, kept): (Vec<&Band>, Vec<&Band>) = (own.iter())
        .partition(|band| (band.followed.is_some() || is_pinned_there) && twin_of(band).is_none());
    // A pin blocks inserts, so the old ones go first and the new ones last.
    let (mut first, mut inserts) = (
        Vec::from_iter(gone.into_iter().copied().map(Step::Remove)),
        Vec::new(),
    );
    for &their in theirs {
        let like = kept.iter().filter(|band| band.stock.is_like(&their.stock));
        let distance = |band: &Band| band.stock.cost_factor(&their.stock);
        let nearest = like.min_by(|one, other| distance(one).total_cmp(&distance(other)));
        match nearest {
            Some(band)
                if band.followed == Some(their.decision())
                    || band.has_overruled(their.decision()) => {}
            Some(band) if band.decision() == their.decision() => first.push(Step::Mark(**band)),
            Some(band)
                if band.followed.is_none() && band.proved().is_some() && their.is_plain_stock() => {
            }
            _ => {
                first.extend(
                    nearest
                        .filter(|band| band.is_pinned)
                        .map(|band| Step::Remove(**band)),
                );
                inserts.push(their.copied_over(nearest.copied()));
            }
        }
    }
    inserts.sort_by_key(|band| band.is_pinned);
    first.extend(inserts.into_iter().map(Step::Insert));
    first
}

impl Table {
    /// Returns whether a verdict has changed.
    pub fn take_step(&mut self, step: Step) -> bool {
        match step {
            Step::Insert(band) => self.insert(band),
            Step::Remove(band) => {
                let found = self.find_band(band.statement, &band.stock);
                if let Some((slot, link)) = found {
                    self.remove_band(slot, link);
                    self.tidy(slot);
                }
                found.is_some()
            }
            Step::Mark(band) => {
                self.update(band.statement, &band.stock, |own| {
                    own.followed = Some(band.decision())
                });
                // The mark must be saved, though no plan changes.
                self.common.changes += 1;
                false
            }
        }
    }
}
