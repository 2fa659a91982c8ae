//! The table of entries. An entry lies in one bucket of a few slots, and borrows all that varies in
//! size from the pools.

mod bands;
mod census;
mod following;
mod keeping;
mod migration;
mod notes;
mod proving;
mod queryids;
mod queue;
mod room;
mod runs;
mod samples;
mod tuning;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

pub use following::{Decision, Step, steps_to_follow};
pub use notes::{Note, StoredNotes};
pub use proving::{Checked, ProofJob};
pub use queue::{Turn, waits_ms};

use self::bands::HeldBand;
use self::census::Member;
use self::proving::ServerProof;
use self::samples::HeldSample;
use super::activity::Activity;
use super::counters::Sum;
use super::pool::{BLOCK_BYTES, Block, List, Memory, Node, Pool};
use super::{Event, PlanFingerprint, StatementId, Summary};

/// The number of slots in a bucket.
const WAYS: usize = 32;
/// The texts and samples of a statement take about this much.
const BYTES_OF_A_STATEMENT: usize = 1970;
/// Even the smallest table has room for several statements of the largest size.
const LEAST_BYTES: usize = 2 << 20;
/// A mark is a hash of its statement, with these flags.
const IS_TIMED: u32 = 1;
const HAS_BANDS: u32 = 2;
const FLAGS: u32 = IS_TIMED | HAS_BANDS;

#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub statements: usize,
    pub verdicts: usize,
}

/// For each slot, 0 or a hash of its statement, and then whether cheap statements are admitted.
/// The marks may be read without the lock.
#[derive(Clone, Copy)]
pub struct Marks(&'static [AtomicU32], &'static AtomicBool);

struct Entry {
    id: StatementId,
    /// The other query ids that it has run under.
    queryids: List,
    has_run_as_itself: bool,
    /// It is absent while the statement's runs are not counted.
    activity: Option<Activity>,
    bands: List,
    samples: List,
    history: List,
    notes: [List; Note::ALL.len()],
    /// The stock plan of the band whose two plans are in the notes.
    noted_band: Option<PlanFingerprint>,
    /// A hash of its text without the schemas, which its twins in other schemas share.
    template: Option<u64>,
}

/// The state that all entries share.
#[derive(Debug, Default)]
pub struct Common {
    /// The replayed runs of candidates.
    pub trials: u64,
    /// The statements, bands, samples and texts that were dropped for lack of room.
    pub evictions: u64,
    /// The time that replays have taken.
    pub lost_ms: f64,
    /// The number of changes to verdicts so far.
    pub changes: u64,
    /// The number of those that the file has.
    pub saved_changes: u64,
    net_saved_ms: Sum,
    reported_saved_ms: Sum,
    /// The slot at which the next search for room begins.
    hand: usize,
}

/// A change to a verdict.
#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub statement: StatementId,
    /// The query id that the views show.
    pub queryid: i64,
    pub event: Event,
    /// Whether sessions must plan the statement again, to find a winner or to drop one.
    pub changes_a_plan: bool,
}

/// One process's handle on the table.
pub struct Table {
    marks: Marks,
    entries: &'static mut [Option<Entry>],
    bands: Pool<HeldBand>,
    samples: Pool<HeldSample>,
    events: Pool<Event>,
    queryids: Pool<i64>,
    blocks: Pool<Block>,
    proof: &'static mut ServerProof,
    /// The statements of that proof.
    members: &'static mut [Option<Member>],
    pub common: &'static mut Common,
    /// The caller sets this as it takes the lock.
    pub now_us: i64,
    /// The caller takes these, and acts on them once it has released the lock.
    pub changes: Vec<Change>,
}

impl Sizes {
    /// With half of the slots spare, hardly any bucket fills before the table does.
    fn slots(self) -> usize {
        (2 * self.statements)
            .max(self.verdicts)
            .next_multiple_of(WAYS)
    }

    fn samples(self) -> usize {
        (3 * self.statements / 2).max(self.blocks() / 8)
    }

    fn events(self) -> usize {
        2 * self.verdicts
    }

    fn queryids(self) -> usize {
        (4 * self.statements).max(self.blocks() / 8)
    }

    fn blocks(self) -> usize {
        (self.statements * BYTES_OF_A_STATEMENT).max(LEAST_BYTES) / BLOCK_BYTES
    }

    fn members(self) -> usize {
        (self.statements / 5).max(256)
    }

    /// The memory that a table takes, with a page for the small arrays and all alignment.
    pub fn bytes(self) -> usize {
        self.slots() * (size_of::<AtomicU32>() + size_of::<Option<Entry>>())
            + self.verdicts * size_of::<Node<HeldBand>>()
            + self.samples() * size_of::<Node<HeldSample>>()
            + self.events() * size_of::<Node<Event>>()
            + self.queryids() * size_of::<Node<i64>>()
            + self.blocks() * size_of::<Node<Block>>()
            + self.members() * size_of::<Option<Member>>()
            + size_of::<ServerProof>()
            + 4096
    }
}

impl Marks {
    /// Whether the statement's runs may be counted.
    pub fn is_timed(self, id: StatementId) -> bool {
        self.of(id).any(|(_, flags)| flags & IS_TIMED != 0)
    }

    /// Whether a run of any statement should be counted, however short.
    pub fn admits_all(self) -> bool {
        self.1.load(Relaxed)
    }

    /// Whether the statement may have a band.
    pub fn has_bands(self, id: StatementId) -> bool {
        self.of(id).any(|(_, flags)| flags & HAS_BANDS != 0)
    }

    /// The slots of each bucket. A reader of all entries takes the lock for one bucket at a time.
    pub fn buckets(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.0.len()).step_by(WAYS).map(|at| at..at + WAYS)
    }

    fn bucket(self, id: StatementId) -> Range<usize> {
        let first = (id.hash() as u32 as usize).checked_rem(self.0.len() / WAYS);
        first.map_or(0..0, |bucket| bucket * WAYS..(bucket + 1) * WAYS)
    }

    /// The slots that may be the statement's, with their flags.
    fn of(self, id: StatementId) -> impl Iterator<Item = (usize, u32)> {
        let (bucket, wanted) = (self.bucket(id), mark(id));
        let marks = self.0.get(bucket.clone()).unwrap_or_default();
        (bucket.zip(marks.iter().map(|it| it.load(Relaxed))))
            .filter(move |(_, found)| found & !FLAGS == wanted)
            .map(|(slot, found)| (slot, found & FLAGS))
    }
}

/// It is never 0.
fn mark(id: StatementId) -> u32 {
    ((id.hash() >> 32) as u32 | (FLAGS + 1)) & !FLAGS
}

impl Common {
    /// The highest net saving that was reported so far. It never falls, so it can be a counter.
    pub fn saved_ms(&self) -> f64 {
        (self.reported_saved_ms).update(|ms| ms.max(self.net_saved_ms.get()));
        self.reported_saved_ms.get()
    }
}

impl Table {
    pub fn new(memory: &mut impl Memory, sizes: Sizes) -> Self {
        let names = [
            [c"cvmtune bands", c"cvmtune vacant bands"],
            [c"cvmtune samples", c"cvmtune vacant samples"],
            [c"cvmtune history", c"cvmtune vacant history"],
            [c"cvmtune texts", c"cvmtune vacant texts"],
            [c"cvmtune query ids", c"cvmtune vacant query ids"],
        ];
        Self {
            marks: Marks(
                memory.array(c"cvmtune marks", sizes.slots(), AtomicU32::default),
                &memory.array(c"cvmtune census", 1, AtomicBool::default)[0],
            ),
            entries: memory.array(c"cvmtune statements", sizes.slots(), || None),
            bands: Pool::new(memory, names[0], sizes.verdicts),
            samples: Pool::new(memory, names[1], sizes.samples()),
            events: Pool::new(memory, names[2], sizes.events()),
            blocks: Pool::new(memory, names[3], sizes.blocks()),
            queryids: Pool::new(memory, names[4], sizes.queryids()),
            proof: &mut memory.array(c"cvmtune proof", 1, ServerProof::default)[0],
            members: memory.array(c"cvmtune proof's statements", sizes.members(), || None),
            common: &mut memory.array(c"cvmtune totals", 1, Common::default)[0],
            now_us: 0,
            changes: Vec::new(),
        }
    }

    pub fn marks(&self) -> Marks {
        self.marks
    }

    pub fn ids_in(&self, slots: Range<usize>) -> impl Iterator<Item = StatementId> {
        self.occupied(slots).map(|(_, entry)| entry.id)
    }

    pub fn summary(&self, id: StatementId) -> Option<Summary> {
        let entry = self.entry(id)?;
        let activity = entry.activity.as_ref();
        Some(Summary {
            id,
            queryids: self.queryids_of(entry),
            bands: self
                .bands
                .values(entry.bands)
                .map(HeldBand::current)
                .collect(),
            before: activity.map(|it| it.before.get()).unwrap_or_default(),
            after: activity.map(|it| it.after.get()).unwrap_or_default(),
            replay_ms: activity.map_or(0.0, |it| it.replay_ms),
            trials: activity.map_or(0, |it| it.trials),
            latest: activity.map(|it| (it.stock, it.last_run_us.load(Relaxed))),
            obstacle: activity.and_then(|it| Some(it.obstacle?.0)),
            has_samples: !entry.samples.is_empty() && activity.is_none_or(|it| !it.is_cheap),
            is_requested: activity.is_some_and(|it| it.is_requested),
            noted_band: entry.noted_band,
        })
    }

    /// The oldest event comes first.
    pub fn history(&self, id: StatementId) -> Vec<Event> {
        let list = self.entry(id).map(|it| it.history).unwrap_or_default();
        let mut events = Vec::from_iter(self.events.values(list).copied());
        events.reverse();
        events
    }

    /// Forgets all about the chosen statements, and counts their bands.
    pub fn remove_all(&mut self, is_chosen: impl Fn(&StatementId) -> bool) -> usize {
        let slots = self.chosen(|entry| is_chosen(&entry.id));
        slots.into_iter().map(|slot| self.remove(slot)).sum()
    }

    fn occupied(&self, slots: Range<usize>) -> impl Iterator<Item = (usize, &Entry)> {
        // The marks are far denser than the entries.
        let is_marked =
            |&slot: &usize| (self.marks.0.get(slot)).is_some_and(|it| it.load(Relaxed) != 0);
        (slots.filter(is_marked)).filter_map(|slot| Some((slot, self.at(slot)?)))
    }

    fn all(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.occupied(0..self.entries.len())
    }

    fn chosen(&self, is_chosen: impl Fn(&Entry) -> bool) -> Vec<usize> {
        let chosen = self.all().filter(|(_, entry)| is_chosen(entry));
        chosen.map(|(slot, _)| slot).collect()
    }

    fn find(&self, id: StatementId) -> Option<usize> {
        let mut slots = self.marks.of(id).map(|(slot, _)| slot);
        slots.find(|&slot| self.at(slot).is_some_and(|entry| entry.id == id))
    }

    fn at(&self, slot: usize) -> Option<&Entry> {
        self.entries.get(slot)?.as_ref()
    }

    fn entry(&self, id: StatementId) -> Option<&Entry> {
        self.at(self.find(id)?)
    }

    fn activity_mut(&mut self, id: StatementId) -> Option<&mut Activity> {
        let slot = self.find(id)?;
        self.entries[slot].as_mut()?.activity.as_mut()
    }

    fn add(&mut self, slot: usize, id: StatementId) {
        self.marks.0[slot].store(mark(id), Relaxed);
        self.entries[slot] = Some(Entry {
            id,
            queryids: List::default(),
            has_run_as_itself: false,
            activity: None,
            bands: List::default(),
            samples: List::default(),
            history: List::default(),
            notes: Default::default(),
            noted_band: None,
            template: None,
        });
    }

    /// Returns the number of its bands.
    fn remove(&mut self, slot: usize) -> usize {
        let list = self.at(slot).map(|it| it.bands).unwrap_or_default();
        let links = Vec::from_iter(self.bands.iter(list).map(|(link, _)| link));
        links.iter().for_each(|&link| self.remove_band(slot, link));
        if let Some(entry) = &mut self.entries[slot] {
            self.events.clear(&mut entry.history);
        }
        self.stop_counting(slot);
        links.len()
    }

    fn stop_counting(&mut self, slot: usize) {
        self.drop_samples(slot);
        if let Some(entry) = &mut self.entries[slot] {
            entry.activity = None;
        }
        self.tidy(slot);
    }

    /// Brings the mark up to date, or frees the slot of an entry that holds nothing but texts.
    fn tidy(&mut self, slot: usize) {
        let Some(entry) = self.at(slot) else { return };
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let is_timed = entry.activity.is_some() && !self.is_resting(entry);
        let flags = flag(IS_TIMED, is_timed) | flag(HAS_BANDS, !entry.bands.is_empty());
        if flags != 0 || entry.activity.is_some() || !entry.history.is_empty() {
            return self.marks.0[slot].store(mark(entry.id) | flags, Relaxed);
        }
        self.drop_notes(slot);
        self.marks.0[slot].store(0, Relaxed);
        if let Some(mut entry) = self.entries[slot].take() {
            self.queryids.clear(&mut entry.queryids);
        }
    }
}
