//! What the table tells the executor. Turns are handed out here, not to the planner, as a plan
//! may be run many times or never.

use super::{StatementId, Table};
use crate::guard::band::State;
use crate::guard::{Band, Conditions, PlanFingerprint, Reason, Run};

/// A plan that is about to run.
#[derive(Debug, Clone, Copy)]
pub struct Start {
    pub statement: StatementId,
    pub stock: PlanFingerprint,
    /// The shape of this plan, or `None` if it is the stock plan.
    pub shape: Option<u32>,
    /// The band's epoch, if the planner made every plan that the band wanted.
    pub epoch: Option<u32>,
    /// Whether the plans on trial are available to run in this plan's place.
    pub has_candidates: bool,
    pub writes: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Begun {
    /// The shape of the plan that should run, or `None` for the stock plan.
    pub shape: Option<u32>,
    /// The turn that this run holds, which must be passed to [`Table::finish`].
    pub turn: Option<usize>,
    /// Whether a cached copy of the plan must be planned again.
    pub is_outdated: bool,
}

impl Table<'_> {
    pub fn begin(&mut self, start: &Start, conditions: &Conditions, dice: u32) -> Begun {
        let mut new = Band::new(start.statement, start.stock, conditions.now_us);
        if start.writes {
            new.settle_on_stock(Reason::Writes, conditions.now_us);
        }
        let free_turn = self.free_turn(start.statement, conditions);
        let decide = |band: &mut Band| {
            band.last_used_us = conditions.now_us;
            if band.state == State::Observed {
                band.learn_again(Reason::New);
            }
            band.hold = band.hold_under(conditions);
            let is_current = start.epoch == Some(band.epoch);
            let winner = band.winner().map(|winner| winner.plan.shape);
            let turn = free_turn
                .filter(|_| band.is_ready_for_trials() && band.hold.is_none() && !start.writes);
            match &band.state {
                _ if start.shape.is_some() && start.shape == winner => Begun {
                    shape: winner,
                    ..Begun::default()
                },
                _ if start.shape.is_some() => Begun {
                    is_outdated: true,
                    ..Begun::default()
                },
                State::Trying(trying) if turn.is_some() && is_current && start.has_candidates => {
                    Begun {
                        shape: trying.next_shape(dice),
                        turn,
                        is_outdated: false,
                    }
                }
                _ => Begun {
                    is_outdated: !is_current && (turn.is_some() || winner.is_some()),
                    ..Begun::default()
                },
            }
        };
        let begun = self
            .find_or_add(new)
            .and_then(|at| self.update_at(at, decide));
        let begun = begun.unwrap_or(Begun {
            is_outdated: start.shape.is_some(),
            ..Begun::default()
        });
        if let Some(turn) = begun.turn.and_then(|at| self.common.turns.get_mut(at)) {
            *turn = Some(start.statement);
        }
        begun
    }

    pub fn finish(
        &mut self,
        statement: StatementId,
        turn: Option<usize>,
        run: &Run,
        conditions: &Conditions,
    ) {
        if let Some(turn) = turn.and_then(|at| self.common.turns.get_mut(at)) {
            *turn = None;
        }
        self.update(statement, &run.stock, |band| band.note_run(run, conditions));
    }

    /// Finds a free turn. Stock runs need one too, or they would be timed at busier moments.
    pub(super) fn free_turn(
        &self,
        statement: StatementId,
        conditions: &Conditions,
    ) -> Option<usize> {
        let turns = &self.common.turns;
        let is_allowed = self.common.trials_running() < conditions.max_trials
            && !turns.contains(&Some(statement));
        turns
            .iter()
            .position(Option::is_none)
            .filter(|_| is_allowed)
    }
}
