//! What the table tells the planner.

use super::{DAY_US, StatementId, Table};
use crate::PlanConfig;
use crate::guard::band::State;
use crate::guard::{Band, Conditions, PlanFingerprint, Want};

/// Bands whose stock costs are nearer than this cannot be told apart without the stock plan.
const DISTINCT_COST_FACTOR: f64 = 2.0;

/// How to start planning a statement, before its stock plan, and so its band, is known.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would allocate on every planning"
)]
pub enum Approach {
    StockAlone,
    /// Make the stock plan, and then the plans that its band wants.
    StockFirst,
    /// Plan only with this config, and use the plan if [`Table::recognise`] knows it.
    Winner(PlanConfig),
}

impl Table<'_> {
    pub fn approach(&self, statement: StatementId, conditions: &Conditions) -> Approach {
        let bands = || self.bands_of(statement).map(|(_, band)| band);
        if let Some(latest) = bands().max_by_key(|band| band.last_used_us)
            && let State::Adopted(watch) = &latest.state
            // A bold winner looks alike for all values, so it cannot tell its own band.
            && !latest.runs_a_searched_plan()
            && !watch.is_audit_due(conditions.now_us)
            && self.is_unmistakable(latest, conditions.now_us)
        {
            return Approach::Winner(watch.winner.config);
        }
        if bands().all(|band| self.want_of(band, conditions) == Want::Nothing) {
            Approach::StockAlone
        } else {
            Approach::StockFirst
        }
    }

    /// If `plan` is a band's winner, returns the estimated stock plan and the band's epoch.
    pub fn recognise(
        &mut self,
        statement: StatementId,
        config: &PlanConfig,
        plan: Option<PlanFingerprint>,
        conditions: &Conditions,
    ) -> Option<(PlanFingerprint, u32)> {
        let own: Vec<_> = (self.bands_of(statement))
            .filter(|(_, band)| band.winner().is_some_and(|winner| winner.config == *config))
            .map(|(at, _)| at)
            .collect();
        let found = own.iter().find_map(|&at| {
            let (band, plan) = (self.slots.get(at)?.as_ref()?, plan?);
            let winner = band.winner().filter(|winner| winner.plan.is_like(&plan))?;
            let stock = PlanFingerprint {
                cost: band.stock.cost * plan.scale_from(&winner.plan),
                ..band.stock
            };
            self.is_unmistakable(band, conditions.now_us)
                .then_some((at, stock, band.epoch))
        });
        for at in own {
            self.update_at(at, |band| match (&mut band.state, found) {
                (State::Adopted(watch), None) => watch.note_miss(),
                (State::Adopted(watch), Some((hit, ..))) if hit == at => watch.note_hit(),
                _ => {}
            });
        }
        found.map(|(_, stock, epoch)| (stock, epoch))
    }

    pub fn want(
        &self,
        statement: StatementId,
        stock: &PlanFingerprint,
        conditions: &Conditions,
    ) -> Want {
        let band = self
            .find(statement, stock)
            .and_then(|at| self.slots.get(at)?.as_ref());
        band.map_or(Want::Nothing, |band| self.want_of(band, conditions))
    }

    fn want_of(&self, band: &Band, conditions: &Conditions) -> Want {
        match band.want(conditions) {
            Want::Candidates(_) if self.free_turn(band.statement, conditions).is_none() => {
                Want::Nothing
            }
            want => want,
        }
    }

    /// Whether no other band could produce the winner's plan, for constants where it has not won.
    fn is_unmistakable(&self, adopted: &Band, now_us: i64) -> bool {
        let shape = |band: &Band| band.winner().map(|winner| winner.plan.shape);
        self.bands_of(adopted.statement).all(|(_, other)| {
            shape(other) == shape(adopted)
                || other.stock.cost_factor(&adopted.stock) > DISTINCT_COST_FACTOR
                || adopted
                    .decided_at_us
                    .is_some_and(|at_us| other.last_used_us < at_us)
                    && now_us.saturating_sub(other.last_used_us) > DAY_US
        })
    }
}
