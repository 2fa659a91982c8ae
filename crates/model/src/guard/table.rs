//! A bounded table of bands. A statement's bands all lie in one bucket of a few slots.

mod following;
mod migration;
mod sessions;

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use following::{Decision, Step, steps_to_follow};
pub use sessions::Standing;

use super::{Band, Consent, PlanFingerprint, Reason};

/// The number of slots in a bucket.
pub const WAYS: usize = 32;
const MOST_BANDS: usize = 16;
const DAY_US: i64 = 86_400_000_000;
/// A verdict that has been unused for this long can be evicted like a band that is only observed.
const IDLE_AFTER_US: i64 = 35 * DAY_US;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct StatementId {
    pub dbid: u32,
    pub userid: u32,
    pub queryid: i64,
    /// A hash of the tables and views that the statement names. It is 0 before PostgreSQL 18,
    /// where the query id includes them.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "is_zero"))]
    pub relations: u64,
}

#[cfg(feature = "serde")]
fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// The state that all bands share.
#[derive(Debug, Clone, Copy, Default)]
pub struct Common {
    /// The replayed runs of candidates.
    pub trials: u64,
    pub evictions: u64,
    /// The highest net saving so far. It never falls, so it can be exported as a counter.
    pub saved_ms: f64,
    net_saved_ms: f64,
    /// The time that replays have taken.
    pub lost_ms: f64,
    /// The number of changes to verdicts so far.
    pub changes: u64,
    /// The number of those that the file has.
    pub saved_changes: u64,
}

/// A band whose verdict has changed.
#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub band: Band,
    pub is_removed: bool,
    /// Whether a plan that sessions may have cached must stop running.
    pub drops_a_plan: bool,
    /// Whether sessions must plan again to find a winner, as nothing marks their cached stock plans.
    pub adds_a_plan: bool,
}

pub struct Table<'a> {
    /// For each slot, 0 or a hash of its statement. The marks may be read without the lock.
    pub marks: &'a [AtomicU32],
    pub slots: &'a mut [Option<Band>],
    pub common: &'a mut Common,
    pub changes: Vec<Change>,
}

impl StatementId {
    fn hash(self) -> u64 {
        let owner = u64::from(self.dbid) << 32 | u64::from(self.userid);
        let mixed =
            (owner.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ self.queryid as u64 ^ self.relations)
                .wrapping_mul(0xD6E8_FEB8_6659_FD93);
        mixed ^ mixed >> 32
    }

    pub(crate) fn mark(self) -> u32 {
        (self.hash() >> 32) as u32 | 1
    }

    pub(crate) fn bucket(self, slots: usize) -> Range<usize> {
        let first = (self.hash() as u32 as usize)
            .checked_rem(slots / WAYS)
            .map(|bucket| bucket * WAYS);
        first.map_or(0..0, |first| first..first + WAYS)
    }
}

/// Whether the statement may have a band. It needs no lock.
pub fn is_known(marks: &[AtomicU32], statement: StatementId) -> bool {
    marked(marks, statement).next().is_some()
}

pub(crate) fn marked(marks: &[AtomicU32], statement: StatementId) -> impl Iterator<Item = usize> {
    let mark = statement.mark();
    (statement.bucket(marks.len())).filter(move |&at| {
        marks
            .get(at)
            .is_some_and(|found| found.load(Relaxed) == mark)
    })
}

impl Table<'_> {
    /// Changes the band that this stock plan falls in, if there is one.
    pub fn update<T>(
        &mut self,
        statement: StatementId,
        stock: &PlanFingerprint,
        change: impl FnOnce(&mut Band) -> T,
    ) -> Option<T> {
        self.update_at(self.find(statement, stock)?, change)
    }

    /// Changes the band of this stock plan, after making one if there is room and no pin.
    pub fn update_or_add<T>(
        &mut self,
        statement: StatementId,
        stock: PlanFingerprint,
        now_us: i64,
        change: impl FnOnce(&mut Band) -> T,
    ) -> Option<T> {
        if self.find(statement, &stock).is_none() && !self.is_pinned(statement) {
            let at = self.room_for(statement, now_us)?;
            self.replace(at, Some(Band::observed(statement, stock, now_us)));
        }
        self.update(statement, &stock, change)
    }

    /// Changes the chosen bands, and counts them.
    pub fn update_all(
        &mut self,
        is_chosen: impl Fn(&Band) -> bool,
        change: impl Fn(&mut Band),
    ) -> usize {
        let chosen = self.chosen(is_chosen);
        chosen
            .iter()
            .filter_map(|&at| self.update_at(at, &change))
            .count()
    }

    pub fn remove_all(&mut self, is_chosen: impl Fn(&Band) -> bool) -> usize {
        let chosen = self.chosen(is_chosen);
        chosen.iter().for_each(|&at| self.replace(at, None));
        chosen.len()
    }

    /// Lifts the chosen pins, and counts them. A verdict that only a pin made goes with it.
    pub fn unpin_all(&mut self, is_chosen: impl Fn(&Band) -> bool) -> usize {
        let is_pinned = |band: &Band| band.is_pinned && is_chosen(band);
        self.remove_all(|band| is_pinned(band) && band.reason == Reason::Pinned)
            + self.update_all(is_pinned, |band| band.is_pinned = false)
    }

    /// Inserts a settled band, replacing a matching one. Only a pinned band can displace a pin.
    pub fn insert(&mut self, band: Band, now_us: i64) -> bool {
        if self.is_pinned(band.statement) && !band.is_pinned {
            return false;
        }
        let place = (self.find(band.statement, &band.stock))
            .or_else(|| self.room_for(band.statement, now_us));
        let Some(at) = place else { return false };
        self.replace(at, Some(band));
        self.note(Change {
            band,
            is_removed: false,
            drops_a_plan: false,
            adds_a_plan: band.winner(Consent::Guard).is_some(),
        });
        true
    }

    fn bands_of(&self, statement: StatementId) -> impl Iterator<Item = (usize, &Band)> {
        let bands = marked(self.marks, statement)
            .filter_map(|at| Some((at, self.slots.get(at)?.as_ref()?)));
        bands.filter(move |(_, band)| band.statement == statement)
    }

    fn chosen(&self, is_chosen: impl Fn(&Band) -> bool) -> Vec<usize> {
        let slots = self.slots.iter().enumerate();
        slots
            .filter(|(_, slot)| slot.as_ref().is_some_and(&is_chosen))
            .map(|(at, _)| at)
            .collect()
    }

    fn is_pinned(&self, statement: StatementId) -> bool {
        self.bands_of(statement).any(|(_, band)| band.is_pinned)
    }

    /// Finds the band of this stock plan. If two bands overlap there, it takes the nearer.
    fn find(&self, statement: StatementId, stock: &PlanFingerprint) -> Option<usize> {
        let like = self
            .bands_of(statement)
            .filter(|(_, band)| band.stock.is_like(stock));
        let distance = |band: &Band| band.stock.cost_factor(stock);
        Some(
            like.min_by(|one, other| distance(one.1).total_cmp(&distance(other.1)))?
                .0,
        )
    }

    /// Finds a slot. Bands that are only observed are evicted first, so verdicts survive.
    fn room_for(&mut self, statement: StatementId, now_us: i64) -> Option<usize> {
        let bucket = statement.bucket(self.slots.len());
        let is_at_limit = self.bands_of(statement).count() >= MOST_BANDS;
        let band_at = |at: usize| self.slots.get(at)?.as_ref();
        if !is_at_limit && let Some(empty) = bucket.clone().find(|&at| band_at(at).is_none()) {
            return Some(empty);
        }
        let idle_us = |band: &Band| now_us.saturating_sub(band.last_used_us);
        let is_evictable = |band: &Band| {
            // Evicting a verdict that is in use would have its search repeated.
            let is_spare = !band.is_settled() || idle_us(band) > DAY_US;
            let is_own_and_spare = band.statement == statement && is_spare;
            // Without its undo, a statement would get its winner back.
            let is_the_dba_s = band.is_pinned || band.is_undone() && idle_us(band) < IDLE_AFTER_US;
            !is_the_dba_s && (!is_at_limit || is_own_and_spare)
        };
        let bands = bucket.filter_map(|at| Some((at, band_at(at)?)));
        let worth = |band: &Band| {
            (
                band.is_settled() && idle_us(band) < IDLE_AFTER_US,
                band.last_used_us,
            )
        };
        let (at, _) = bands
            .filter(|(_, band)| is_evictable(band))
            .min_by_key(|(_, band)| worth(band))?;
        self.common.evictions += 1;
        Some(at)
    }

    fn replace(&mut self, at: usize, new: Option<Band>) {
        let (Some(slot), Some(mark)) = (self.slots.get_mut(at), self.marks.get(at)) else {
            return;
        };
        mark.store(new.map_or(0, |band| band.statement.mark()), Relaxed);
        if let Some(band) = std::mem::replace(slot, new).filter(Band::is_settled) {
            self.note(Change {
                band,
                is_removed: true,
                drops_a_plan: band.winner(Consent::Guard).is_some(),
                adds_a_plan: false,
            });
        }
    }

    fn update_at<T>(&mut self, at: usize, change: impl FnOnce(&mut Band) -> T) -> Option<T> {
        let band = self.slots.get_mut(at)?.as_mut()?;
        let status = |band: &Band| (band.verdict(), band.is_pinned, band.answer);
        let winners = |band: &Band| {
            let allowed = [Consent::Guard, Consent::Dba].map(|consent| band.winner(consent));
            allowed.into_iter().flatten().count()
        };
        let (before, winners_before, saved_ms) = (status(band), winners(band), band.saved_ms);
        let result = change(band);

        let common = &mut *self.common;
        common.net_saved_ms += band.saved_ms - saved_ms;
        common.saved_ms = common.saved_ms.max(common.net_saved_ms);
        if status(band) != before {
            let band = *band;
            self.note(Change {
                band,
                is_removed: false,
                drops_a_plan: winners(&band) < winners_before,
                adds_a_plan: winners(&band) > winners_before,
            });
        }
        Some(result)
    }

    fn note(&mut self, change: Change) {
        self.common.changes += 1;
        self.changes.push(change);
    }
}
