//! Lets statements keep their plans when the server's costs change.
//!
//! Such a statement is planned with the earlier costs from then on. So it keeps its stock plan for
//! every value, sampled or not, and its bands, which are known by their stock plans, keep their winners.

use std::sync::atomic::Ordering::Relaxed;

use super::Table;
use super::bands::MOST_BANDS;
use crate::Units;
use crate::statement::band::BandState;
use crate::statement::{Band, PlanFingerprint, Reason, StatementId};

/// No plan has this fingerprint, so no run falls in its band.
const NO_PLAN: PlanFingerprint = PlanFingerprint::new(0, 0.0);

impl Table {
    /// The costs to plan the statement with, if they are not the server's.
    pub fn kept_costs(&self, id: StatementId) -> Option<Units> {
        self.bands.values(self.entry(id)?.bands).find_map(|held| {
            let costs = held.band.kept_costs()?;
            held.last_used_us.store(self.now_us, Relaxed);
            Some(costs)
        })
    }

    /// Whether new costs leave its plans alone, whatever a proof finds.
    pub fn keeps_its_plans(&self, id: StatementId) -> bool {
        self.has(id, |band| {
            band.can_be_undone() || band.is_pinned || band.kept_costs().is_some()
        })
    }

    /// The statements that the proof has not shown to be safe under the new costs, and those with winners.
    pub(super) fn statements_to_keep(&self) -> Vec<StatementId> {
        let unproved = (self.members.iter().flatten())
            .filter(|it| it.watched.is_kept && !self.keeps_its_plans(it.id));
        let held = (self.all().map(|(_, entry)| entry.id)).filter(|&id| self.keeps_its_plans(id));
        unproved.map(|it| it.id).chain(held).collect()
    }

    /// Returns false if there is no room. It displaces no verdict.
    pub(super) fn keep_costs(&mut self, id: StatementId) -> bool {
        let own = self
            .entry(id)
            .map_or(0, |it| self.bands.iter(it.bands).count());
        self.kept_costs(id).is_some()
            || self.bands.vacant() > 0
                && own < MOST_BANDS
                && self.insert(Band {
                    // A stored value that is out of range would be lost.
                    state: BandState::Kept(self.proof.progress.earlier.iter().collect()),
                    reason: Reason::Kept,
                    is_pinned: self.has(id, |band| band.is_pinned),
                    decided_at_us: Some(self.now_us),
                    ..Band::observed(id, NO_PLAN, self.now_us)
                })
    }

    /// Takes back what this proof and its watch have kept.
    pub(super) fn release_kept_costs(&mut self) {
        let since_us = Some(self.proof.progress.requested_at_us);
        let kept =
            self.chosen_bands(|band| band.kept_costs().is_some() && band.decided_at_us >= since_us);
        for (slot, link) in kept {
            self.remove_band(slot, link);
            self.tidy(slot);
        }
    }
}
