//! One execution of a guarded plan, from its start until its result is in the table.

use std::cell::Cell;
use std::time::{Duration, Instant};

use cvmtune_model::guard::{self, Conditions, End, Reading, Start};

use super::conditions::{self, ms};
use super::plan_tag::PlanTag;
use super::{invalidation, spares, store};
use crate::server::{self, Activity};
use crate::settings::{self, Scope};

/// One execution. Dropping it finishes it, so that its turn is always released.
pub struct Run {
    start: Start,
    scope: Scope,
    conditions: Conditions,
    /// The shape of the plan that runs, or `None` for the stock plan.
    shape: Cell<Option<u32>>,
    turn: Option<usize>,
    took: Cell<Duration>,
    /// When the executor was last resumed, or `None` while it is paused.
    working_since: Cell<Option<(Instant, Activity)>>,
    /// The outcome to report if the run ended now.
    end: Cell<End>,
    has_fetched: Cell<bool>,
    is_finished: Cell<bool>,
}

impl Run {
    pub fn begin(queryid: i64, tag: PlanTag, writes: bool) -> Option<Self> {
        let (statement, scope) = (server::statement_id(queryid), settings::scope());
        let Some(conditions) = conditions::now(scope) else {
            if tag.shape.is_some() {
                invalidation::replan_here(statement);
            }
            return None;
        };
        let has_candidates = tag.ticket.is_some_and(spares::are_kept);
        let start = Start {
            statement,
            stock: tag.stock,
            shape: tag.shape,
            epoch: tag.epoch.filter(|_| has_candidates || tag.ticket.is_none()),
            has_candidates,
            writes,
        };
        let random = server::random();
        let begun = store::with(scope, |table| table.begin(&start, &conditions, random))?;
        let run = Self {
            start,
            scope,
            conditions,
            shape: Cell::new(begun.shape),
            turn: begun.turn,
            took: Cell::default(),
            working_since: Cell::new(None),
            end: Cell::new(End::HalfRead),
            has_fetched: Cell::new(false),
            is_finished: Cell::new(false),
        };
        if begun.is_outdated {
            invalidation::replan_here(statement);
        }
        Some(run)
    }

    pub fn shape(&self) -> Option<u32> {
        self.shape.get()
    }

    /// Falls back to the planner's plan, as the plan whose turn it was is no longer kept.
    pub fn keep_the_planned_shape(&self) {
        self.shape.set(self.start.shape);
    }

    /// Records a fetch, and returns whether it is the run's first.
    pub fn begin_a_fetch(&self) -> bool {
        !self.has_fetched.replace(true)
    }

    pub fn resume(&self) {
        self.working_since
            .set(Some((Instant::now(), Activity::now())));
    }

    /// Stops the clock. `stalled` is the time spent waiting for the client, which is left out.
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
        // The clock is still running here only if the process is exiting.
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
