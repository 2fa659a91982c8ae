//! Counts clients' runs. Nearly all change only counters, and need no exclusive lock.

use std::sync::atomic::Ordering::Relaxed;

use super::bands::HeldBand;
use super::room::Newcomer;
use super::{Entry, Table};
use crate::statement::activity::Activity;
use crate::statement::run::TOLERATED_EXCESS_MS;
use crate::statement::{CountedRun, End, Run, StatementId};

impl HeldBand {
    fn is_stopped_by(&self, run: &Run) -> bool {
        let has_tolerated_enough = self.slow_runs.get() >= self.band.tolerated_slow_runs.into();
        run.shape.is_some() && {
            let band = self.current();
            band.is_stopped_by(run, self.excess_ms.get())
                || has_tolerated_enough && band.is_tolerating(run)
        }
    }

    fn is_missed_by(&self, run: &Run) -> bool {
        run.shape.is_none() && self.band.winner(run.consent).is_some() && !self.band.is_lost()
    }

    /// Some values never get the winner, so each check that this asks for takes twice as many misses.
    fn needs_a_check_after(&self, run: &Run) -> bool {
        self.is_missed_by(run) && self.misses.get() >= self.band.tolerated_misses.into()
    }

    fn count(&self, run: &Run, now_us: i64) -> Option<f64> {
        self.runs.add(run.calls());
        self.last_used_us.store(now_us, Relaxed);
        if run.shape.is_none() {
            self.before.add(run.calls(), run.ms);
            self.misses.add(self.is_missed_by(run).into());
            return None;
        }
        self.misses.reset();
        let band = self.current();
        if let Some(ms) = (band.excess_of(run)).filter(|&ms| ms > 0.0 || self.excess_ms.get() > 0.0)
        {
            self.excess_ms.update(|sum| (sum + ms).max(0.0));
        }
        if band.is_tolerating(run) {
            self.slow_runs.add(1);
        }
        band.saved_by(run).inspect(|&ms| self.saved_ms.add(ms))
    }
}

impl Table {
    /// The work after which a run that has yet to start stops its winner, if anything may.
    pub fn limit_ms(&self, id: StatementId, run: &Run) -> Option<f64> {
        Some(TOLERATED_EXCESS_MS - self.band(id, &run.stock)?.excess_of(run)?)
    }

    /// Suspends the winner of a run that is still going on. Its end brings the sample for a check.
    pub fn stop_for(&mut self, id: StatementId, run: &Run) {
        let now_us = self.now_us;
        self.update(id, &run.stock, |band| {
            if band.is_stopped_by(run, 0.0) {
                band.stop_for(run, now_us);
            }
        });
    }

    /// Whether the statement's runs are worth sampling.
    pub fn is_sampled(&self, id: StatementId, least_ms: f64) -> bool {
        self.entry(id)
            .is_some_and(|entry| self.is_worth_sampling(entry, least_ms))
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
            held.is_stopped_by(run)
                || held.needs_a_check_after(run)
                || held.band.is_lost() && run.shape.is_some()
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
        let held = (self.entry(id)).and_then(|entry| Some(self.nearest(entry, &run.stock)?.1));
        let is_stopped = held.is_some_and(|it| it.is_stopped_by(run));
        let needs_a_check = held.is_some_and(|it| it.needs_a_check_after(run));
        // Only a winner's error says anything about a plan.
        if run.end == End::Failed && !is_stopped {
            return None;
        }
        let is_cheap =
            self.proof.is_counting && run.whole_ms() < run.least_ms && !self.is_counted(id);
        if is_cheap && !self.admit(id) {
            return None;
        }
        let (slot, weight_ms) = self.slot_for(id, Newcomer::Run)?;
        let activity = &mut self.entries[slot].as_mut()?.activity;
        activity
            .get_or_insert_with(|| Activity::new(run.stock, weight_ms, now_us))
            .is_cheap |= is_cheap;
        self.tidy(slot);
        self.note_queryid(id, run.queryid);
        let entry = self.at(slot)?;
        let (is_fast, mut counted) = (self.ends_the_counting(entry, run), self.count(entry, run));

        // The winner may have been found while the mode was still `recommend`.
        let consent = self.consent_to_adopt(id, run.consent);
        self.update(id, &run.stock, |band| {
            band.is_lost &= run.shape.is_none();
            if needs_a_check {
                band.tolerated_misses = band.tolerated_misses.saturating_mul(2);
            }
            match is_stopped {
                true => band.stop_for(run, now_us),
                false => band.adopt_if_allowed(consent),
            }
        });
        if needs_a_check {
            self.reopen(slot);
        }
        if is_fast {
            self.stop_counting(slot);
            return None;
        }
        counted.has_suspended = is_stopped && run.end != End::Failed;
        counted.wants_a_sample = self.wants_a_sample(self.at(slot)?, &counted);
        let activity = self.activity_mut(id)?;
        activity.is_urgent |= counted.has_suspended;
        if run.end == End::Cancelled && counted.wants_a_sample {
            activity.sample_early(&counted);
        }
        Some(counted)
    }

    fn ends_the_counting(&self, entry: &Entry, run: &Run) -> bool {
        let is_fast =
            |it: &Activity| it.is_fast_with(run.whole_ms(), run.least_ms) && !it.got_slower;
        !self.has_a_winner(entry)
            && !self.proof.is_counting
            && !self.is_resting(entry)
            && !run.is_the_rest
            && entry.activity.as_ref().is_some_and(is_fast)
    }

    fn count(&self, entry: &Entry, run: &Run) -> CountedRun {
        let held =
            (self.nearest(entry, &run.stock).map(|(_, it)| it)).filter(|it| it.band.is_settled());
        if let Some(saved_ms) = held.and_then(|it| it.count(run, self.now_us)) {
            self.common.net_saved_ms.add(saved_ms);
        }
        if run.shape.is_none() {
            self.count_on_a_sample(entry, run);
        }
        let is_adopted = run.shape.is_some()
            || self.holds(entry, |band| {
                band.winner(run.consent).is_some() && !band.is_lost()
            });
        if let Some(activity) = &entry.activity {
            let ms = held.map_or(run.ms, |it| it.band.time_of(run));
            let ms = ms.max(run.whole_ms());
            activity.count(run.calls(), ms, is_adopted, self.now_us);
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

    fn is_worth_sampling(&self, entry: &Entry, least_ms: f64) -> bool {
        self.is_worth_a_search(entry, least_ms) || self.is_sampled_for_the_proof(entry)
    }

    pub(super) fn is_worth_a_search(&self, entry: &Entry, least_ms: f64) -> bool {
        (entry.activity.as_ref())
            .is_some_and(|it| it.is_sampled(self.has_a_winner(entry), least_ms))
    }

    fn wants_a_sample(&self, entry: &Entry, counted: &CountedRun) -> bool {
        counted.run.end != End::Failed
            && self.is_worth_sampling(entry, counted.run.least_ms)
            && self.place_for(entry, counted).is_some()
    }
}
