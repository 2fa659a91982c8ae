//! A bounded table of the statements that take the most time, with their samples.
//!
//! It holds no pointer, so it can live in shared memory. The caller provides the lock.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::statement::SAMPLES;
use super::{Call, Execution, Obstacle, SAMPLE_BYTES, Sample, Statement};
use crate::guard::{StatementId, marked};

/// A longer note is cut.
const NOTE_BYTES: usize = 8 << 10;
pub const STATEMENT_BYTES: usize = SAMPLES * SAMPLE_BYTES + 4 * NOTE_BYTES;

/// A text that is kept for the DBA to read. Other logins read it too, so it holds no value.
#[derive(Debug, Clone, Copy)]
pub enum Note {
    Query,
    StockPlan,
    WinningPlan,
    Finding,
}

pub struct Statements<'a> {
    /// For each slot, 0 or a hash of its statement. The marks may be read without the lock.
    pub marks: &'a [AtomicU32],
    pub slots: &'a mut [Option<Statement>],
    /// Each slot has [`STATEMENT_BYTES`] here.
    pub bytes: &'a mut [u8],
}

impl Statements<'_> {
    pub fn get(&self, id: StatementId) -> Option<&Statement> {
        self.slots.get(self.find(id)?)?.as_ref()
    }

    pub fn get_mut(&mut self, id: StatementId) -> Option<&mut Statement> {
        self.slots.get_mut(self.find(id)?)?.as_mut()
    }

    /// Counts a run, and returns whether a sample of it is wanted.
    ///
    /// A new statement takes the lightest one's slot and inherits its weight. So one that runs
    /// often gains a lasting slot, however many others come and go.
    pub fn note_run(&mut self, id: StatementId, run: &Execution) -> bool {
        if self.find(id).is_none() {
            let worth = |at: usize| {
                let held = self.slots.get(at)?.as_ref()?;
                Some((held.has_a_winner, held.weight_ms as u64))
            };
            let Some(at) = id.bucket(self.slots.len()).min_by_key(|&at| worth(at)) else {
                return false;
            };
            let weight_ms = worth(at).map_or(0.0, |(_, ms)| ms as f64);
            self.replace(at, Some(Statement::new(id, weight_ms, run)));
        }
        let is_wanted = self
            .get_mut(id)
            .is_some_and(|statement| statement.note(run));
        if let Some(at) = self.find(id)
            && self
                .get(id)
                .is_some_and(|statement| statement.is_fast(run.least_ms))
        {
            self.replace(at, None);
        }
        is_wanted
    }

    /// Keeps a sample of a run that has been noted.
    pub fn keep(
        &mut self,
        id: StatementId,
        run: &Execution,
        call: Call,
        bytes: &[u8],
    ) -> Option<()> {
        let slot = self.find(id).filter(|_| bytes.len() <= SAMPLE_BYTES)?;
        let twin = (self.samples(id).into_iter()).find(|(_, sample, held)| {
            held == bytes && sample.call == call && sample.stock.is_like(&run.stock)
        });
        let statement = self.get_mut(id).filter(|it| it.obstacle.is_none())?;
        let is_new_band =
            (statement.samples.iter().flatten()).all(|it| !it.stock.is_like(&run.stock));
        let at = (twin.as_ref().map(|&(at, ..)| at)).or_else(|| statement.place_for(run))?;
        // The same values need a new replay only if their time has changed, as after new data.
        let is_judged = twin.as_ref().is_some_and(|(_, held, _)| {
            held.is_judged
                && !run.standing.is_suspended
                && !crate::guard::differ_twofold(held.ms, run.ms)
        });
        *statement.samples.get_mut(at)? = Some(Sample {
            stock: run.stock,
            ms: run.ms,
            call,
            was_cancelled: run.was_cancelled,
            measured: run.measured,
            is_judged,
            taken_at_us: run.now_us,
            length: bytes.len(),
        });
        statement.sampled_at_us = run.now_us;
        statement.is_urgent |= is_new_band && run.standing.wants_a_search;
        if run.was_cancelled {
            statement.early_samples_left = 0;
        }
        (self.bytes.get_mut(sample_range(slot, at, bytes.len()))?).copy_from_slice(bytes);
        Some(())
    }

    /// Each sample's place, facts and bytes.
    pub fn samples(&self, id: StatementId) -> Vec<(usize, Sample, Vec<u8>)> {
        let held = |at: usize| {
            let sample = (*self.get(id)?.samples.get(at)?)?;
            let bytes = self
                .bytes
                .get(sample_range(self.find(id)?, at, sample.length))?;
            Some((at, sample, bytes.to_vec()))
        };
        (0..SAMPLES).filter_map(held).collect()
    }

    pub fn note(&self, id: StatementId, note: Note) -> Option<&[u8]> {
        let length = self.get(id)?.note_lengths[note as usize];
        (self.bytes.get(note_range(self.find(id)?, note, length))).filter(|_| length > 0)
    }

    pub fn set_note(&mut self, id: StatementId, note: Note, text: &[u8]) -> Option<()> {
        let text = text.get(..NOTE_BYTES).unwrap_or(text);
        let range = note_range(self.find(id)?, note, text.len());
        self.bytes.get_mut(range)?.copy_from_slice(text);
        self.get_mut(id)?.note_lengths[note as usize] = text.len();
        Some(())
    }

    /// Drops the statement's samples, and takes no more until [`Self::age`] lifts the obstacle.
    pub fn obstruct(&mut self, id: StatementId, obstacle: Obstacle, now_us: i64) {
        if let Some(statement) = self.get_mut(id) {
            statement.obstruct(obstacle, now_us);
        }
    }

    /// Picks the heaviest statement that is due, and returns it with the user to connect as.
    pub fn start_replay(&mut self, now_us: i64) -> Option<(StatementId, u32)> {
        let due = (self.slots.iter_mut().flatten()).filter(|it| it.is_due(now_us));
        let statement = due.max_by(|one, other| one.weight_ms.total_cmp(&other.weight_ms))?;
        let may_start = statement.start_replay(now_us);
        let samples = statement.samples.iter().flatten();
        let slowest_new = samples.max_by_key(|it| (!it.is_judged, it.ms as u64))?;
        may_start.then_some((statement.id, slowest_new.call.session_user))
    }

    /// Takes back a start for which the server had no worker, as that is no fault of the statement.
    pub fn put_off_replay(&mut self, id: StatementId) {
        if let Some(statement) = self.get_mut(id) {
            statement.starts = 1;
        }
    }

    /// Hands the samples to a replay. What arrives from here on can call for the next one.
    pub fn take_for_replay(&mut self, id: StatementId) -> Vec<(usize, Sample, Vec<u8>)> {
        if let Some(statement) = self.get_mut(id) {
            statement.is_urgent = false;
        }
        self.samples(id)
    }

    /// `judged` are the samples that the replay took. `check_ms` is what it spent on settled bands.
    pub fn finish_replay(
        &mut self,
        id: StatementId,
        judged: &[(usize, Sample, Vec<u8>)],
        check_ms: f64,
        now_us: i64,
    ) {
        let held = self.samples(id);
        let Some(statement) = self.get_mut(id) else {
            return;
        };
        for (at, _, bytes) in held {
            let was_taken = judged
                .iter()
                .any(|(then, _, taken)| (*then, taken) == (at, &bytes));
            if let Some(Some(sample)) = statement.samples.get_mut(at) {
                sample.is_judged |= was_taken;
            }
        }
        statement.finish_replay(check_ms, now_us);
    }

    /// Has every sample replayed again, as when the machine's parameters have moved.
    pub fn reopen_all(&mut self) {
        self.slots.iter_mut().flatten().for_each(Statement::reopen);
    }

    /// Multiplies the weights by `factor`, and forgives the obstacles and errors from before `since_us`.
    pub fn age(&mut self, factor: f64, since_us: i64) {
        for statement in self.slots.iter_mut().flatten() {
            statement.weight_ms *= factor;
            statement.obstacle.take_if(|(_, met_us)| *met_us < since_us);
            if (statement.failed_at_us.take_if(|at_us| *at_us < since_us)).is_some() {
                statement.reopen();
            }
        }
    }

    pub fn forget_all(&mut self, is_chosen: impl Fn(&StatementId) -> bool) {
        for at in 0..self.slots.len() {
            if self.slots[at].is_some_and(|held| is_chosen(&held.id)) {
                self.replace(at, None);
            }
        }
    }

    fn find(&self, id: StatementId) -> Option<usize> {
        let is_it = |&at: &usize| matches!(self.slots.get(at), Some(Some(held)) if held.id == id);
        marked(self.marks, id).find(is_it)
    }

    fn replace(&mut self, at: usize, new: Option<Statement>) {
        if let (Some(slot), Some(mark)) = (self.slots.get_mut(at), self.marks.get(at)) {
            mark.store(new.map_or(0, |statement| statement.id.mark()), Relaxed);
            *slot = new;
        }
    }
}

fn sample_range(slot: usize, at: usize, length: usize) -> Range<usize> {
    let start = slot * STATEMENT_BYTES + at * SAMPLE_BYTES;
    start..start + length
}

fn note_range(slot: usize, note: Note, length: usize) -> Range<usize> {
    let start = sample_range(slot, SAMPLES, 0).start + note as usize * NOTE_BYTES;
    start..start + length
}
