//! Decides what gives way when a bucket or a pool is full. All that is lost counts as an eviction.

use std::sync::atomic::Ordering::Relaxed;

use super::bands::{HeldBand, MOST_BANDS};
use super::{Entry, Table, WAYS};
use crate::statement::StatementId;

const DAY_US: i64 = 86_400_000_000;
/// A verdict that has been unused for this long can be evicted like a band that is only observed.
const IDLE_AFTER_US: i64 = 35 * DAY_US;

/// What the room is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Newcomer {
    /// It displaces only other observations.
    Observation,
    Run,
    Verdict,
}

impl Entry {
    pub(super) fn weight_ms(&self) -> f64 {
        self.activity.as_ref().map_or(0.0, |it| it.weight_ms.get())
    }
}

impl Table {
    /// Finds or adds the statement's entry, and also returns the weight of one that it displaced.
    pub(super) fn slot_for(&mut self, id: StatementId, newcomer: Newcomer) -> Option<(usize, f64)> {
        if let Some(slot) = self.find(id) {
            return Some((slot, 0.0));
        }
        let bucket = self.marks.bucket(id);
        if let Some(empty) = bucket.clone().find(|&slot| self.at(slot).is_none()) {
            self.add(empty, id);
            return Some((empty, 0.0));
        }
        self.common.evictions += 1;
        let is_settled = |entry| self.holds(entry, |band| band.is_settled());
        let is_needed = |held: &HeldBand| {
            self.is_the_dba_s(held) || held.band.holds_a_plan() && self.is_in_use(held)
        };
        let may_go = |entry| match newcomer {
            Newcomer::Observation => !is_settled(entry) && entry.activity.is_none(),
            _ => !self.bands.values(entry.bands).any(is_needed),
        };
        let (slot, lightest) = (self.occupied(bucket).filter(|(_, entry)| may_go(*entry)))
            .min_by_key(|(_, entry)| (entry.weight_ms() as u64, is_settled(entry)))?;
        let weight_ms = lightest.weight_ms();
        self.remove(slot);
        self.add(slot, id);
        Some((slot, weight_ms))
    }

    /// Bands that are only observed are evicted first, so verdicts survive.
    pub(super) fn make_room_for_a_band(&mut self, own: usize, newcomer: Newcomer) -> Option<()> {
        let is_at_limit = self.bands.iter(self.at(own)?.bands).count() >= MOST_BANDS;
        if !is_at_limit && self.bands.vacant() > 0 {
            return Some(());
        }
        let may_go = |table: &Self, held: &HeldBand| match held.band.is_settled() {
            false => true,
            true if newcomer == Newcomer::Observation || table.is_the_dba_s(held) => false,
            // Evicting a verdict that is in use would have its search repeated.
            true => !is_at_limit || table.idle_us(held) > DAY_US,
        };
        let slots = match is_at_limit {
            true => vec![own],
            false => {
                self.common.evictions += 1;
                self.nearby(|table, it| table.bands.values(it.bands).any(|it| may_go(table, it)))
            }
        };
        let bands = slots.into_iter().flat_map(|slot| {
            let list = self.at(slot).map(|it| it.bands).unwrap_or_default();
            self.bands
                .iter(list)
                .map(move |(link, it)| (slot, link, it))
        });
        let worth = |held: &HeldBand| {
            let is_in_use = held.band.is_settled() && self.is_in_use(held);
            let has_a_winner = is_in_use && held.band.holds_a_plan();
            (has_a_winner, is_in_use, -self.idle_us(held))
        };
        let (slot, link, _) =
            (bands.filter(|(.., it)| may_go(self, it))).min_by_key(|(.., it)| worth(it))?;
        self.remove_band(slot, link);
        if slot != own {
            self.tidy(slot);
        }
        Some(())
    }

    /// The longest history nearby loses its oldest event.
    pub(super) fn make_room_for_an_event(&mut self) {
        if self.events.vacant() == 0 {
            self.common.evictions += 1;
            let slots = self.nearby(|_, entry| !entry.history.is_empty());
            let length =
                |&slot: &usize| self.at(slot).map(|it| self.events.iter(it.history).count());
            if let Some(longest) = slots.into_iter().max_by_key(length) {
                self.drop_oldest_event(longest);
            }
        }
    }

    /// Takes samples back from other statements until these bytes and one more sample fit. Those
    /// that have been replayed go first, and are no loss. Then a lighter statement loses its new
    /// ones, and last its texts.
    pub(super) fn make_room_for_bytes(&mut self, own: usize, bytes: &[u8]) -> Option<()> {
        let entry = self.at(own)?;
        let (id, own_worth) = (entry.id, self.worth(entry));
        let is_lighter = |table: &Self, it: &Entry| it.id != id && table.worth(it) < own_worth;
        let has_room =
            |table: &Self| table.samples.vacant() > 0 && table.blocks.has_room_for(bytes);
        while !has_room(self) {
            let has_samples = |it: &Entry| it.id != id && !it.samples.is_empty();
            if let Some(slot) =
                self.lightest(|table, it| has_samples(it) && !table.awaits_a_replay(it))
            {
                self.drop_samples(slot);
                continue;
            }
            self.common.evictions += 1;
            match self.lightest(|table, it| has_samples(it) && is_lighter(table, it)) {
                Some(slot) => self.drop_samples(slot),
                None => {
                    let has_notes = |it: &Entry| it.notes.iter().any(|note| !note.is_empty());
                    let lacks_blocks = self.samples.vacant() > 0;
                    let slot = self.lightest(|table, it| {
                        lacks_blocks && has_notes(it) && is_lighter(table, it)
                    })?;
                    self.drop_notes(slot);
                }
            }
        }
        Some(())
    }

    fn worth(&self, entry: &Entry) -> (bool, u64) {
        (self.has_a_winner(entry), entry.weight_ms() as u64)
    }

    fn lightest(&mut self, is_wanted: impl Fn(&Self, &Entry) -> bool) -> Option<usize> {
        let slots = self.nearby(is_wanted);
        (slots.into_iter()).min_by_key(|&slot| self.at(slot).map(|entry| self.worth(entry)))
    }

    /// The next few entries that are wanted. A look at all would hold the lock for too long.
    fn nearby(&mut self, is_wanted: impl Fn(&Self, &Entry) -> bool) -> Vec<usize> {
        let hand = self.common.hand;
        let around = (self.occupied(hand..self.entries.len())).chain(self.occupied(0..hand));
        let wanted = around.filter(|(_, entry)| is_wanted(self, entry));
        let slots = Vec::from_iter(wanted.map(|(slot, _)| slot).take(WAYS));
        self.common.hand = slots.last().map_or(hand, |last| last + 1);
        slots
    }

    fn idle_us(&self, held: &HeldBand) -> i64 {
        self.now_us.saturating_sub(held.last_used_us.load(Relaxed))
    }

    fn is_in_use(&self, held: &HeldBand) -> bool {
        self.idle_us(held) < IDLE_AFTER_US
    }

    /// Without its undo, a statement would get its winner back.
    fn is_the_dba_s(&self, held: &HeldBand) -> bool {
        held.band.is_pinned || held.band.is_undone() && self.is_in_use(held)
    }
}
