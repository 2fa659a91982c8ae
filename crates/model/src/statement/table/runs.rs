//! Counts clients' runs. Nearly all change only counters, and need no exclusive lock.

use std::sync::atomic::Ordering::Relaxed;

use super::room::Newcomer;
use super::{Entry, Table};
use crate::statement::activity::Activity;
use crate::statement::{CountedRun, End, Run, StatementId};

impl Table {
    /// Whether the statement's runs are worth sampling.
    pub fn is_sampled(&self, id: StatementId, least_ms: f64) -> bool {
        self.entry(id).is_some_and(|entry| {
            (entry.activity.as_ref())
                .is_some_and(|it| it.is_sampled(self.has_a_winner(entry), least_ms))
        })
    }

    pub fn is_sampled_before_the_run(&self, id: StatementId, least_ms: f64) -> bool {
        let activity = self.entry(id).and_then(|entry| entry.activity.as_ref());
        activity.is_some_and(Activity::wants_early_samples) && self.is_sampled(id, least_ms)
    }

    /// Counts a run that changes nothing else. Any other it leaves to [`Self::note_run`], and
    /// returns `None`.
    pub fn count_run(&self, id: StatementId, run: &Run) -> Option<CountedRun> {
        let entry = self.entry(id).filter(|it| it.activity.is_some())?;
        let changes_its_band = self.nearest(entry, &run.stock).is_some_and(|(_, held)| {
            held.band.is_stopped_by(run)
                || held.band.may_be_adopted(run.consent)
                    && held
                        .band
                        .may_be_adopted(self.consent_to_adopt(id, run.consent))
        });
        let is_plain = run.end == End::Finished
            && !changes_its_band
            && !self.is_new_queryid(entry, run.queryid)
            && !self.ends_the_counting(entry, run);
        is_plain.then(|| self.count(entry, run))
    }

    /// Counts any run, and acts on it.
    ///
    /// A new statement takes the lightest one's slot and inherits its weight. So one that runs
    /// often gains a lasting slot, however many others come and go.
    pub fn note_run(&mut self, id: StatementId, run: &Run) -> Option<CountedRun> {
        let now_us = self.now_us;
        let is_stopped = self
            .band(id, &run.stock)
            .is_some_and(|it| it.is_stopped_by(run));
        // Only a winner's error says anything about a plan.
        if run.end == End::Failed && !is_stopped {
            return None;
        }
        let (slot, weight_ms) = self.slot_for(id, Newcomer::Run)?;
        let activity = &mut self.entries[slot].as_mut()?.activity;
        activity.get_or_insert_with(|| Activity::new(run.stock, weight_ms, now_us));
        self.tidy(slot);
        self.note_queryid(id, run.queryid);
        let entry = self.at(slot)?;
        let (is_fast, mut counted) = (self.ends_the_counting(entry, run), self.count(entry, run));

        // The winner may have been found while the mode was still `recommend`.
        let consent = self.consent_to_adopt(id, run.consent);
        self.update(id, &run.stock, |band| match is_stopped {
            true => band.stop_for(run, now_us),
            false => band.adopt_if_allowed(consent),
        });
        if is_fast {
            self.stop_counting(slot);
            return None;
        }
        counted.has_suspended = is_stopped && run.end != End::Failed;
        counted.wants_a_sample = self.wants_a_sample(self.at(slot)?, &counted);
        let activity = self.activity_mut(id)?;
        activity.is_urgent |= counted.has_suspended;
        match run.end {
            End::Failed => activity.failed_at_us = Some(now_us),
            End::Cancelled if counted.wants_a_sample => activity.sample_early(&counted),
            _ => {}
        }
        Some(counted)
    }

    fn ends_the_counting(&self, entry: &Entry, run: &Run) -> bool {
        let is_fast = |activity: &Activity| activity.is_fast_with(run.ms, run.least_ms);
        !self.has_a_winner(entry) && entry.activity.as_ref().is_some_and(is_fast)
    }

    fn count(&self, entry: &Entry, run: &Run) -> CountedRun {
        let held =
            (self.nearest(entry, &run.stock).map(|(_, it)| it)).filter(|it| it.band.is_settled());
        if let Some(held) = held {
            held.runs.increment();
            held.last_used_us.store(self.now_us, Relaxed);
            if let Some(saved_ms) = held.band.saved_by(run) {
                held.saved_ms.add(saved_ms);
                self.common.net_saved_ms.add(saved_ms);
            }
        }
        let winner =
            held.and_then(|it| it.band.winner(run.consent).filter(|_| run.shape.is_some()));
        let is_adopted = self.holds(entry, |band| band.winner(run.consent).is_some());
        if let Some(activity) = &entry.activity {
            let planning_ms = winner.map_or(0.0, |winner| winner.extra_planning_ms);
            activity.count(run.ms + planning_ms, is_adopted, self.now_us);
        }
        let mut counted = CountedRun {
            run: *run,
            wants_a_search: held.is_none() && self.may_gain_a_verdict(entry.id, &run.stock),
            has_suspended: false,
            wants_a_sample: false,
        };
        counted.wants_a_sample = self.wants_a_sample(entry, &counted);
        counted
    }

    fn wants_a_sample(&self, entry: &Entry, counted: &CountedRun) -> bool {
        let is_sampled =
            |it: &Activity| it.is_sampled(self.has_a_winner(entry), counted.run.least_ms);
        counted.run.end != End::Failed
            && entry.activity.as_ref().is_some_and(is_sampled)
            && self.place_for(entry, counted).is_some()
    }
}
