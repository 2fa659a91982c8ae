//! Lets statements keep their plans when the server's costs change.
//!
//! A band is known by its stock plan and that plan's cost, so new costs put every run in a new band.
//! The plan that a statement has now becomes the winner of that band, planned with the earlier costs.

use super::Table;
use crate::statement::band::BandState;
use crate::statement::{
    Answer, Band, Candidate, Kind, PlanFingerprint, Reason, StatementId, Winner,
};
use crate::{Feature, PlanConfig, Units};

/// A plan that is to run in place of a stock plan of the new costs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Move {
    pub statement: StatementId,
    pub stock: PlanFingerprint,
    pub stock_expressions: Option<u32>,
    pub plan: PlanFingerprint,
    pub extra_planning_ms: f32,
    pub origin: Origin,
    pub has_earlier_costs: bool,
    pub drops_jit: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    /// It is the winner of the band with this stock plan.
    Winner(PlanFingerprint),
    /// It is the stock plan now. `stock_ms` is the time of the one that the new costs give.
    Stock { ms: f32, stock_ms: f32 },
}

impl Move {
    pub fn is_kept(&self) -> bool {
        matches!(self.origin, Origin::Stock { .. })
    }

    /// `present` is what gives the plan under the `earlier` costs.
    pub fn config(&self, mut present: PlanConfig, earlier: Units) -> PlanConfig {
        if self.has_earlier_costs {
            present = present.under_earlier_costs(earlier);
        }
        present.without(self.drops_jit.then_some(Feature::Jit))
    }
}

impl Table {
    /// Returns false, and keeps no plan, if one of them finds no room.
    pub(super) fn insert_moves(&mut self) -> bool {
        let moves = Vec::from_iter(self.moves.iter().flatten().copied());
        let has_room = moves.iter().all(|it| self.insert_move(it));
        if !has_room {
            self.remove_kept_plans();
        }
        has_room
    }

    pub(super) fn remove_kept_plans(&mut self) {
        for kept in Vec::from_iter(self.moves.iter().flatten().copied().filter(Move::is_kept)) {
            let is_kept = |it: Band| it.is_kept() && !it.is_pinned;
            if self.band(kept.statement, &kept.stock).is_some_and(is_kept)
                && let Some((slot, link)) = self.find_band(kept.statement, &kept.stock)
            {
                self.remove_band(slot, link);
                self.tidy(slot);
            }
        }
    }

    fn insert_move(&mut self, it: &Move) -> bool {
        let (earlier, now_us) = (self.proof.progress.earlier, self.now_us);
        let candidate = |kind, present| Candidate {
            kind,
            config: it.config(present, earlier),
            plan: it.plan,
            extra_planning_ms: it.extra_planning_ms.into(),
            stock_expressions: it.stock_expressions,
        };
        let stock = match it.origin {
            Origin::Winner(stock) => stock,
            Origin::Stock { ms, stock_ms } => {
                let candidate = candidate(Kind::Kept, PlanConfig::default());
                return self.insert(Band {
                    state: BandState::Adopted(Winner {
                        candidate,
                        ms: ms.into(),
                    }),
                    reason: Reason::Kept,
                    answer: Some(Answer::Accepted),
                    stock_ms: Some(stock_ms.into()),
                    decided_at_us: Some(now_us),
                    ..Band::observed(it.statement, it.stock, now_us)
                });
            }
        };
        // The winner may have been withdrawn or undone since the proof.
        let Some(mut band) = self.band(it.statement, &stock).filter(Band::can_be_undone) else {
            return true;
        };
        if let BandState::Adopted(winner) | BandState::Suspended(winner) = &mut band.state {
            winner.candidate = candidate(winner.candidate.kind, winner.candidate.config);
        }
        if self.find_band(it.statement, &it.stock) == self.find_band(it.statement, &stock) {
            self.update(it.statement, &stock, |own| *own = band);
            return true;
        }
        (band.stock, band.followed) = (it.stock, None);
        (band.runs, band.trials, band.saved_ms, band.lost_ms) = (0, 0, 0.0, 0.0);
        band.saved_when_checked_ms = 0.0;
        self.insert(band)
    }
}
