//! Keeps the samples, and lends them to the replays.

use super::{Entry, Table};
use crate::statement::activity::{Place, RunningTotals};
use crate::statement::candidate::differ_twofold;
use crate::statement::counters::Sum;
use crate::statement::pool::{Link, List};
use crate::statement::{
    Band, Call, CountedRun, End, Measured, Obstacle, PlanFingerprint, Run, SAMPLE_BYTES, Sample,
    StatementId, Totals,
};
use crate::work::Reads;

pub(super) struct HeldSample {
    sample: Sample,
    bytes: List,
    stock_runs: StockRuns,
}

/// A band exists only from its verdict on. So one of its samples counts the clients' stock runs.
#[derive(Default)]
pub(super) struct StockRuns {
    totals: RunningTotals,
    read_pages: Sum,
    waited_ms: Sum,
}

impl StockRuns {
    fn add(&self, run: &Run) {
        self.totals.add(run.calls(), run.ms);
        if run.reads.pages > 0.0 {
            self.read_pages.add(run.reads.pages);
            self.waited_ms.add(run.reads.waited_ms);
        }
    }
}

impl Table {
    /// Keeps a sample of a run that has been counted.
    pub fn keep(
        &mut self,
        id: StatementId,
        counted: &CountedRun,
        (call, measured): (Call, Measured),
        bytes: &[u8],
    ) -> Option<()> {
        let (run, now_us) = (counted.run, self.now_us);
        let slot = self.find(id).filter(|_| bytes.len() <= SAMPLE_BYTES)?;
        let entry = (self.at(slot))
            .filter(|it| it.activity.as_ref().is_some_and(|it| it.obstacle.is_none()))?;
        let own = (self.samples.iter(entry.samples))
            .filter(|(_, it)| it.sample.stock.is_like(&run.stock));
        let is_new_band = own.clone().next().is_none();
        let twin =
            { own }.find(|(_, it)| it.sample.call == call && self.blocks.read(it.bytes) == bytes);
        // New data can outdate a winner's row counts before it changes any time.
        let has_row_counts = |band: &Band| {
            (band.proved()).is_some_and(|it| !it.candidate.config.row_counts.is_empty())
        };
        // The same values need a new replay only if their time has changed, as after new data.
        let is_judged = twin.is_some_and(|(_, held)| {
            held.sample.is_judged
                && !counted.has_suspended
                && !self.holds(entry, has_row_counts)
                && !differ_twofold(held.sample.ms, run.ms)
        });
        let is_cheap = self.proof.is_counting && !self.is_worth_a_search(entry, run.least_ms);
        let place = twin.map(|(link, _)| Place::InsteadOf(link));
        let replaced = match place.or_else(|| self.place_for(entry, counted))? {
            Place::InsteadOf(link) => self.drop_sample(slot, link),
            Place::Added => None,
        };
        let stock_runs = (replaced.filter(|_| !is_new_band)).unwrap_or_default();
        if is_new_band && run.shape.is_none() {
            stock_runs.add(&run);
        }
        // A sample that finds no room must not be asked for again at once.
        self.activity_mut(id)?.note_sample(counted, now_us);
        self.activity_mut(id)?.is_cheap = is_cheap;
        self.make_room_for_bytes(slot, bytes)?;
        let held = HeldSample {
            sample: Sample {
                stock: run.stock,
                ms: run.ms,
                call,
                was_cancelled: run.end == End::Cancelled,
                is_of_stock: run.shape.is_none(),
                measured,
                is_judged,
                taken_at_us: now_us,
            },
            bytes: self.blocks.write(bytes)?,
            stock_runs,
        };
        self.samples
            .push(&mut self.entries[slot].as_mut()?.samples, held);
        self.activity_mut(id)?.is_urgent |= is_new_band && counted.wants_a_search;
        Some(())
    }

    /// Each sample's facts and bytes.
    pub fn samples(&self, id: StatementId) -> Vec<(Sample, Vec<u8>)> {
        let list = self.entry(id).map(|it| it.samples).unwrap_or_default();
        (self
            .samples
            .values(list)
            .map(|it| (it.sample, self.blocks.read(it.bytes))))
        .collect()
    }

    /// The clients' runs of this stock plan since its first sample, and what a mean one has read.
    pub fn stock_runs(&self, id: StatementId, stock: &PlanFingerprint) -> (Totals, Reads) {
        let list = self.entry(id).map(|it| it.samples).unwrap_or_default();
        let own = (self.samples.values(list)).filter(|it| it.sample.stock.is_like(stock));
        let (mut totals, mut reads) = (Totals::default(), Reads::default());
        for HeldSample { stock_runs, .. } in own {
            totals = totals + stock_runs.totals.get();
            reads.pages += stock_runs.read_pages.get();
            reads.waited_ms += stock_runs.waited_ms.get();
        }
        let calls = totals.calls.max(1) as f64;
        (reads.pages, reads.waited_ms) = (reads.pages / calls, reads.waited_ms / calls);
        (totals, reads)
    }

    pub(super) fn count_on_a_sample(&self, entry: &Entry, run: &Run) {
        let mut all = self.samples.values(entry.samples);
        if let Some(held) = all.find(|it| it.sample.stock.is_like(&run.stock)) {
            held.stock_runs.add(run);
        }
    }

    /// Drops the statement's samples, and takes no more until [`Self::age`] lifts the obstacle.
    pub fn obstruct(&mut self, id: StatementId, obstacle: Obstacle) -> Option<()> {
        let (slot, now_us) = (self.find(id)?, self.now_us);
        let entry = self.at(slot)?;
        // One long list says nothing about the statement's other lengths.
        if obstacle == Obstacle::TooLarge && !entry.queryids.is_empty() && !entry.samples.is_empty()
        {
            return self.activity_mut(id).map(|it| it.put_off_sampling(now_us));
        }
        self.drop_samples(slot);
        self.activity_mut(id)
            .map(|it| it.obstruct(obstacle, now_us))
    }

    /// Returns the user to connect as, unless too many replays have not finished.
    pub fn start_replay(&mut self, id: StatementId) -> Option<u32> {
        let now_us = self.now_us;
        if !self.activity_mut(id)?.start_replay(now_us) {
            self.obstruct(id, Obstacle::NeverFinished);
        }
        self.user_for(self.entry(id)?)
    }

    pub(super) fn user_for(&self, entry: &Entry) -> Option<u32> {
        let samples = self.samples.values(entry.samples).map(|it| &it.sample);
        let slowest_new = samples.max_by_key(|it| (!it.is_judged, it.ms as u64))?;
        Some(slowest_new.call.session_user)
    }

    /// Takes back a start that had no worker or gave way to others, as that is no fault of the statement.
    pub fn put_off_replay(&mut self, id: StatementId) -> Option<()> {
        self.activity_mut(id).map(|it| it.starts = 1)
    }

    /// Hands the samples to a replay. What arrives from here on can call for the next one.
    pub fn take_for_replay(&mut self, id: StatementId) -> Vec<(Sample, Vec<u8>)> {
        if let Some(activity) = self.activity_mut(id) {
            activity.is_urgent = false;
        }
        self.samples(id)
    }

    /// Adds to what the replays have cost the statement, and the server.
    pub fn charge(&mut self, id: StatementId, trials: u64, ms: f64) {
        self.common.trials += trials;
        self.common.lost_ms += ms;
        if let Some(activity) = self.activity_mut(id) {
            activity.trials += trials;
            activity.replay_ms += ms;
        }
    }

    /// `judged` are the samples that the replay took. `check_ms` is what it spent on settled bands.
    pub fn finish_replay(
        &mut self,
        id: StatementId,
        judged: &[(Sample, Vec<u8>)],
        check_ms: f64,
    ) -> Option<()> {
        let (list, now_us) = (self.entry(id)?.samples, self.now_us);
        self.samples
            .for_each(list, |HeldSample { sample, bytes, .. }| {
                let bytes = self.blocks.read(*bytes);
                sample.is_judged |= judged.iter().any(|(taken, its)| {
                    *its == bytes && taken.call == sample.call && taken.stock.is_like(&sample.stock)
                });
            });
        self.activity_mut(id)
            .map(|it| it.finish_replay(check_ms, now_us))
    }

    /// Has every sample replayed again, as when the machine's parameters have moved.
    pub fn reopen_all(&mut self) {
        (self.chosen(|it| !it.samples.is_empty()).into_iter()).for_each(|slot| self.reopen(slot));
    }

    /// Multiplies the weights by `factor`, and forgives the obstacles and errors from before `since_us`.
    pub fn age(&mut self, factor: f64, since_us: i64) {
        for slot in self.chosen(|entry| entry.activity.is_some()) {
            let Some(Entry {
                activity: Some(activity),
                queryids,
                ..
            }) = &mut self.entries[slot]
            else {
                continue;
            };
            activity.weight_ms.update(|ms| ms * factor);
            let had_a_long_list = |obstacle| obstacle == Obstacle::TooLarge && !queryids.is_empty();
            (activity.obstacle).take_if(|(it, met_us)| *met_us < since_us || had_a_long_list(*it));
            if (activity.failed_at_us.take_if(|at_us| *at_us < since_us)).is_some() {
                self.reopen(slot);
            }
        }
    }

    pub(super) fn place_for(&self, entry: &Entry, counted: &CountedRun) -> Option<Place> {
        if self.is_sampled_for_the_proof(entry) {
            return Some(Place::Added);
        }
        let all = (self.samples.iter(entry.samples)).map(|(link, it)| (link, &it.sample));
        entry
            .activity
            .as_ref()?
            .place_for(counted, all, self.now_us)
    }

    /// Whether it has samples for a first search, or for clearing a suspended winner.
    pub(super) fn awaits_a_replay(&self, entry: &Entry) -> bool {
        (entry.activity.as_ref()).is_some_and(|it| it.is_urgent || it.starts > 0)
    }

    pub(super) fn drop_samples(&mut self, slot: usize) {
        let Some(entry) = &mut self.entries[slot] else {
            return;
        };
        while let Some(mut held) = self.samples.pop(&mut entry.samples) {
            self.blocks.clear(&mut held.bytes);
        }
    }

    pub(super) fn drop_sample(&mut self, slot: usize, link: Link) -> Option<StockRuns> {
        let mut held = self
            .samples
            .remove(&mut self.entries[slot].as_mut()?.samples, link)?;
        self.blocks.clear(&mut held.bytes);
        Some(held.stock_runs)
    }

    pub(super) fn has_new_samples(&self, entry: &Entry) -> bool {
        self.samples
            .values(entry.samples)
            .any(|it| !it.sample.is_judged)
    }

    pub(super) fn reopen(&mut self, slot: usize) {
        if let Some(Entry {
            activity: Some(activity),
            samples,
            ..
        }) = &mut self.entries[slot]
        {
            activity.is_urgent |= !samples.is_empty();
            self.samples
                .for_each(*samples, |it| it.sample.is_judged = false);
        }
    }
}
