//! One execution of a guarded plan, from its start until its result is in the table.

use std::cell::Cell;
use std::time::{Duration, Instant};

use cvmtune_model::guard::{self, Conditions, End, Reading, Start};

use super::conditions::{self, ms};
use super::label::Label;
use super::{news, spares, store};
use crate::server::{self, Activity};
use crate::settings::{self, Scope};

/// Dropping it finishes it, so a turn is always given back.
pub struct Run {
    start: Start,
    scope: Scope,
    conditions: Conditions,
    /// The plan that runs, unless it is stock's.
    shape: Cell<Option<u32>>,
    turn: Option<usize>,
    took: Cell<Duration>,
    /// While the executor is at work.
    working_since: Cell<Option<(Instant, Activity)>>,
    /// What would be true if it ended now.
    end: Cell<End>,
    is_finished: Cell<bool>,
}

impl Run {
    pub fn begin(queryid: i64, label: Label, writes: bool) -> Option<Self> {
        let (statement, scope) = (server::statement_id(queryid), settings::scope());
        let Some(conditions) = conditions::now(scope) else {
            if label.shape.is_some() {
                news::replan_here(statement);
            }
            return None;
        };
        let has_candidates = label.ticket.is_some_and(spares::are_kept);
        let start = Start {
            statement,
            stock: label.stock,
            shape: label.shape,
            epoch: label
                .epoch
                .filter(|_| has_candidates || label.ticket.is_none()),
            has_candidates,
            writes,
        };
        let dice = server::random();
        let begun = store::with(scope, |table| table.begin(&start, &conditions, dice))?;
        let run = Self {
            start,
            scope,
            conditions,
            shape: Cell::new(begun.shape),
            turn: begun.turn,
            took: Cell::default(),
            working_since: Cell::new(None),
            end: Cell::new(End::HalfRead),
            is_finished: Cell::new(false),
        };
        if begun.is_outdated {
            news::replan_here(statement);
        }
        Some(run)
    }

    pub fn shape(&self) -> Option<u32> {
        self.shape.get()
    }

    /// The plan that should have run is not at hand.
    pub fn keep_the_planned_shape(&self) {
        self.shape.set(self.start.shape);
    }

    pub fn resume(&self) {
        self.working_since
            .set(Some((Instant::now(), Activity::now())));
    }

    /// `stalled` is the time that it waited for the client.
    pub fn pause(&self, end: End, stalled: Duration) {
        let Some((since, before)) = self.working_since.take() else {
            return;
        };
        self.took
            .set(self.took.get() + since.elapsed().saturating_sub(stalled));
        let after = Activity::now();
        self.end.set(match self.end.get() {
            earlier @ (End::Wrote | End::Disturbed) => earlier,
            _ if after.has_written_since(&before) => End::Wrote,
            _ if after.has_waited_for_a_lock_since(&before) => End::Disturbed,
            _ => end,
        });
        // A session may keep its portal open for long after the last row.
        if end == End::Finished(Reading::Whole) {
            self.finish();
        }
    }

    pub fn finish(&self) {
        if self.is_finished.replace(true) {
            return;
        }
        // Only the end of the process leaves it at work.
        self.pause(End::Cancelled, Duration::ZERO);
        let run = guard::Run {
            stock: self.start.stock,
            shape: self.shape.get(),
            is_turn: self.turn.is_some(),
            ms: ms(self.took.get()),
            end: self.end.get(),
        };
        let conditions = Conditions {
            now_us: conditions::now_us(),
            ..self.conditions
        };
        store::with(self.scope, |table| {
            table.finish(self.start.statement, self.turn, &run, &conditions)
        });
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.finish();
    }
}
