//! The texts that are kept for the DBA to read, and their stored form, with the totals and the history.

use std::hash::{DefaultHasher, Hasher};

use super::Table;
use super::room::Newcomer;
use crate::PlanConfig;
use crate::statement::activity::{Activity, RunningTotals};
use crate::statement::record::{INSTANTS_US, MOST_COUNT, MOST_TOTAL_MS};
use crate::statement::{Band, Event, PlanFingerprint, StatementId, Totals};

/// A longer note is cut.
const NOTE_BYTES: usize = 8 << 10;

/// Other logins read these too, so they hold no value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Note {
    Query,
    StockPlan,
    WinningPlan,
    Finding,
}

impl Note {
    pub const ALL: [Self; 4] = [
        Self::Query,
        Self::StockPlan,
        Self::WinningPlan,
        Self::Finding,
    ];
}

/// What outlives a restart of a statement that has had a verdict, besides its bands.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct StoredNotes {
    statement: StatementId,
    queryids: Vec<i64>,
    /// A text may be in any encoding, so it has a character for each byte.
    notes: [Option<String>; Note::ALL.len()],
    noted_band: Option<PlanFingerprint>,
    latest: Option<(PlanFingerprint, i64)>,
    before: Totals,
    after: Totals,
    replay_ms: f64,
    trials: u64,
    history: Vec<Event>,
}

impl StoredNotes {
    pub fn is_valid(&self) -> bool {
        let mut instants =
            (self.history.iter().map(|it| it.at_us)).chain(self.latest.map(|it| it.1));
        let totals_ms = [self.before.ms, self.after.ms, self.replay_ms];
        instants.all(|at_us| INSTANTS_US.contains(&at_us))
            && totals_ms
                .iter()
                .all(|ms| (0.0..=MOST_TOTAL_MS).contains(ms))
            && self.before.calls.max(self.after.calls).max(self.trials) <= MOST_COUNT
    }
}

impl Table {
    pub fn note(&self, id: StatementId, note: Note) -> Option<Vec<u8>> {
        let list = self.entry(id)?.notes[note as usize];
        (!list.is_empty()).then(|| self.blocks.read(list))
    }

    pub fn set_note(&mut self, id: StatementId, note: Note, text: &[u8]) -> Option<()> {
        let (slot, text) = (self.find(id)?, text.get(..NOTE_BYTES).unwrap_or(text));
        let entry = self.entries[slot].as_mut()?;
        self.blocks.clear(&mut entry.notes[note as usize]);
        if note == Note::Query {
            entry.template = Some(template(text));
        }
        self.make_room_for_bytes(slot, text)?;
        self.entries[slot].as_mut()?.notes[note as usize] = self.blocks.write(text)?;
        Some(())
    }

    /// Says which band's plans the notes have.
    pub fn set_noted_band(&mut self, id: StatementId, stock: PlanFingerprint) -> Option<()> {
        let slot = self.find(id)?;
        self.entries[slot]
            .as_mut()
            .map(|it| it.noted_band = Some(stock))
    }

    /// The settings that have won last for the same statement in another schema of its database.
    pub fn winner_of_a_twin(&self, id: StatementId) -> Option<PlanConfig> {
        let template = Some(self.entry(id)?.template?);
        let twins = (self.all().map(|(_, entry)| entry))
            .filter(|it| it.template == template && it.id.dbid == id.dbid && it.id != id);
        let bands = twins.flat_map(|it| self.bands.values(it.bands).map(|it| &it.band));
        let latest =
            (bands.filter(|it| it.proved().is_some())).max_by_key(|it| it.decided_at_us)?;
        Some(PlanConfig {
            // They are another tenant's.
            row_counts: Default::default(),
            ..latest.proved()?.candidate.config
        })
    }

    pub fn stored_notes(&self, id: StatementId) -> Option<StoredNotes> {
        let history = self.history(id);
        let is_kept = !history.is_empty() || self.has(id, Band::is_settled);
        let summary = is_kept.then(|| self.summary(id))??;
        let text = |note| Some(self.note(id, note)?.into_iter().map(char::from).collect());
        Some(StoredNotes {
            statement: id,
            queryids: summary.queryids,
            notes: Note::ALL.map(text),
            noted_band: summary.noted_band,
            latest: summary.latest,
            before: summary.before,
            after: summary.after,
            replay_ms: summary.replay_ms,
            trials: summary.trials,
            history,
        })
    }

    /// Puts the stored bands and notes into an empty table, and counts the bands that found room.
    pub fn restore(&mut self, bands: Vec<Band>, notes: Vec<StoredNotes>) -> usize {
        let count = bands.into_iter().filter(|&band| self.insert(band)).count();
        // Nothing has happened to them.
        (self.entries.iter_mut().flatten()).for_each(|it| self.events.clear(&mut it.history));
        self.changes.clear();
        self.common.changes = 0;
        notes.into_iter().for_each(|it| _ = self.restore_notes(it));
        count
    }

    fn restore_notes(&mut self, stored: StoredNotes) -> Option<()> {
        let (slot, _) = self.slot_for(stored.statement, Newcomer::Observation)?;
        let (is_settled, now_us) = (self.has(stored.statement, Band::is_settled), self.now_us);
        let entry = self.entries[slot].as_mut()?;
        entry.noted_band = stored.noted_band;
        entry.activity = stored.latest.filter(|_| is_settled).map(|(stock, at_us)| {
            let mut activity = Activity::new(stock, 0.0, at_us);
            [activity.before, activity.after] =
                [stored.before, stored.after].map(RunningTotals::new);
            activity.since = (now_us / 1_000_000) as u32;
            (activity.replay_ms, activity.trials) = (stored.replay_ms, stored.trials);
            activity
        });
        (stored.queryids.into_iter()).for_each(|it| _ = self.note_queryid(stored.statement, it));
        (stored.history.into_iter()).for_each(|event| self.remember(slot, event));
        for (note, text) in Note::ALL.into_iter().zip(stored.notes) {
            let bytes = text.map(|text| Vec::from_iter(text.chars().map(|it| it as u8)));
            bytes.and_then(|bytes| self.set_note(stored.statement, note, &bytes));
        }
        self.tidy(slot);
        Some(())
    }

    pub(super) fn drop_notes(&mut self, slot: usize) {
        if let Some(entry) = &mut self.entries[slot] {
            (entry.notes.iter_mut()).for_each(|note| self.blocks.clear(note));
        }
    }
}

/// Hashes a text without the name before each dot. A false match only costs one candidate's run.
fn template(text: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for word in text.split(|byte| byte.is_ascii_whitespace() || b"(,".contains(byte)) {
        hasher.write(word.rsplit(|&byte| byte == b'.').next().unwrap_or(word));
    }
    hasher.finish()
}
