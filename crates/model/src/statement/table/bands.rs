//! Finds and changes a statement's bands, and keeps the history of those changes.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::room::Newcomer;
use super::{Change, Entry, Table};
use crate::statement::activity::RunningTotals;
use crate::statement::counters::{Counter, Sum};
use crate::statement::pool::{Link, List};
use crate::statement::{
    Band, Candidate, Consent, Event, Outcome, PlanFingerprint, Reason, StatementId,
};

pub(super) const MOST_BANDS: usize = 16;
const MOST_EVENTS: usize = 32;

/// A band in the table. Its own copies of the first four counters are stale.
pub(super) struct HeldBand {
    pub band: Band,
    pub runs: Counter,
    pub saved_ms: Sum,
    pub last_used_us: AtomicI64,
    pub before: RunningTotals,
    /// How far the winner's latest runs have been over their limit, together.
    pub excess_ms: Sum,
    /// The runs in a row that should have had the winner, and did not.
    pub misses: Counter,
    /// The slow runs that have been tolerated since the last suspension.
    pub slow_runs: Counter,
}

impl HeldBand {
    fn new(band: Band) -> Self {
        Self {
            runs: Counter::new(band.runs),
            saved_ms: Sum::new(band.saved_ms),
            last_used_us: band.last_used_us.into(),
            before: RunningTotals::new(band.before),
            excess_ms: Sum::default(),
            misses: Counter::default(),
            slow_runs: Counter::default(),
            band,
        }
    }

    pub fn current(&self) -> Band {
        let mut band = self.band;
        (band.runs, band.saved_ms) = (self.runs.get(), self.saved_ms.get());
        (band.last_used_us, band.before) = (self.last_used_us.load(Relaxed), self.before.get());
        band
    }
}

impl Table {
    pub fn band(&self, id: StatementId, stock: &PlanFingerprint) -> Option<Band> {
        Some(self.nearest(self.entry(id)?, stock)?.1.current())
    }

    /// The plan that a session runs in place of this stock plan.
    pub fn winner(
        &self,
        id: StatementId,
        stock: &PlanFingerprint,
        consent: Consent,
    ) -> Option<&Candidate> {
        self.nearest(self.entry(id)?, stock)?.1.band.winner(consent)
    }

    /// Whether any of the statement's bands is as asked.
    pub fn has(&self, id: StatementId, is_wanted: impl Fn(&Band) -> bool) -> bool {
        self.entry(id)
            .is_some_and(|entry| self.holds(entry, is_wanted))
    }

    /// An undo holds for the whole statement, whose runs move to new bands as its tables grow.
    pub fn consent_to_adopt(&self, id: StatementId, sessions: Consent) -> Consent {
        match self.has(id, Band::is_undone) {
            true => Consent::Dba,
            false => sessions,
        }
    }

    pub fn may_gain_a_verdict(&self, id: StatementId, stock: &PlanFingerprint) -> bool {
        self.entry(id).is_none_or(|entry| {
            let settled = (self.bands.values(entry.bands)).filter(|it| it.band.is_settled());
            let has_room = self.nearest(entry, stock).is_some() || settled.count() < MOST_BANDS;
            has_room && !self.holds(entry, |band| band.is_pinned)
        })
    }

    /// Changes the band that this stock plan falls in, if there is one.
    pub fn update(
        &mut self,
        id: StatementId,
        stock: &PlanFingerprint,
        change: impl FnOnce(&mut Band),
    ) {
        if let Some((slot, link)) = self.find_band(id, stock) {
            self.update_at(slot, link, change);
        }
    }

    /// Changes the band of this stock plan, after making one if there is room and no pin.
    pub fn update_or_add(
        &mut self,
        id: StatementId,
        stock: PlanFingerprint,
        change: impl FnOnce(&mut Band),
    ) {
        self.add_if_new(id, stock, Newcomer::Verdict);
        self.update(id, &stock, change);
    }

    /// Takes the outcome of a search, for a session that had this `consent`.
    pub fn note_search(
        &mut self,
        id: StatementId,
        stock: PlanFingerprint,
        outcome: &Outcome,
        consent: Consent,
    ) {
        let is_the_first = !self.has(id, Band::is_settled);
        let calls = (self.summary(id).filter(|_| is_the_first)).map_or(0, |it| it.before.calls);
        let (before, _) = self.stock_runs(id, &stock);
        let (consent, now_us) = (self.consent_to_adopt(id, consent), self.now_us);
        self.update_or_add(id, stock, |band| {
            if !band.is_settled() {
                // Until now the views have shown the statement's own count.
                (band.runs, band.stock, band.before) = (calls, stock, before);
            }
            band.note_search(outcome, consent, now_us);
        });
    }

    /// Records that calibration would change this stock plan.
    pub fn observe(&mut self, id: StatementId, queryid: i64, stock: PlanFingerprint) {
        self.add_if_new(id, stock, Newcomer::Observation);
        self.note_queryid(id, queryid);
        let now_us = self.now_us;
        self.update(id, &stock, |band| band.last_used_us = now_us);
    }

    /// Changes the chosen bands, and counts them.
    pub fn update_all(
        &mut self,
        is_chosen: impl Fn(&Band) -> bool,
        change: impl Fn(&mut Band),
    ) -> usize {
        let chosen = self.chosen_bands(is_chosen);
        (chosen.iter()).for_each(|&(slot, link)| self.update_at(slot, link, &change));
        chosen.len()
    }

    /// Pins the chosen statements, and counts their bands.
    pub fn pin_all(&mut self, is_chosen: impl Fn(&StatementId) -> bool, to_stock: bool) -> usize {
        // A statement that is still being searched has no band to hold the pin.
        let unsettled = self
            .all()
            .filter(|(_, it)| it.bands.is_empty() && is_chosen(&it.id));
        let stocks = unsettled.filter_map(|(_, it)| Some((it.id, it.activity.as_ref()?.stock)));
        for (id, stock) in Vec::from_iter(stocks) {
            self.add_if_new(id, stock, Newcomer::Verdict);
        }
        let now_us = self.now_us;
        self.update_all(
            |band| is_chosen(&band.statement),
            |band| band.pin(to_stock, now_us),
        )
    }

    /// Lifts the chosen pins, and counts them. A verdict that only a pin made goes with it, and the
    /// statement is sampled anew.
    pub fn unpin_all(&mut self, is_chosen: impl Fn(&StatementId) -> bool) -> usize {
        let pinned = self.chosen_bands(|band| band.is_pinned && is_chosen(&band.statement));
        for &(slot, link) in &pinned {
            self.update_at(slot, link, |band| band.is_pinned = false);
            if (self.bands.get(link)).is_some_and(|it| it.band.reason == Reason::Pinned) {
                self.remove_band(slot, link);
            }
            self.drop_samples(slot);
            self.tidy(slot);
        }
        pinned.len()
    }

    /// Inserts a settled band, replacing a matching one. Only a pinned band can displace a pin.
    pub fn insert(&mut self, band: Band) -> bool {
        let id = band.statement;
        if !band.is_pinned && self.has(id, |held| held.is_pinned) {
            return false;
        }
        let place = (self.find_band(id, &band.stock)).or_else(|| {
            self.add_band(
                Band::observed(id, band.stock, self.now_us),
                Newcomer::Verdict,
            )
        });
        let Some((slot, held)) =
            place.and_then(|(slot, link)| Some((slot, self.bands.get_mut(link)?)))
        else {
            return false;
        };
        let before = std::mem::replace(held, HeldBand::new(band)).band;
        let had_or_has = [before, band]
            .iter()
            .any(|it| it.winner(Consent::Guard).is_some() || it.kept_costs().is_some());
        self.note_change(
            slot,
            Event::between(None, &band, None, self.now_us),
            had_or_has,
        );
        true
    }

    pub(super) fn holds(&self, entry: &Entry, is_wanted: impl Fn(&Band) -> bool) -> bool {
        self.bands.values(entry.bands).any(|it| is_wanted(&it.band))
    }

    pub(super) fn has_a_winner(&self, entry: &Entry) -> bool {
        self.holds(entry, |band| band.proved().is_some())
    }

    /// Finds the band of this stock plan. If two bands overlap there, it takes the nearer.
    pub(super) fn nearest(
        &self,
        entry: &Entry,
        stock: &PlanFingerprint,
    ) -> Option<(Link, &HeldBand)> {
        let distance = |held: &HeldBand| held.band.stock.cost_factor(stock);
        (self.bands.iter(entry.bands))
            .filter(|(_, held)| held.band.stock.is_like(stock))
            .min_by(|one, other| distance(one.1).total_cmp(&distance(other.1)))
    }

    pub(super) fn find_band(
        &self,
        id: StatementId,
        stock: &PlanFingerprint,
    ) -> Option<(usize, Link)> {
        let slot = self.find(id)?;
        Some((slot, self.nearest(self.at(slot)?, stock)?.0))
    }

    pub(super) fn remove_band(&mut self, slot: usize, link: Link) {
        let entry = self.entries[slot].as_mut();
        if let Some(HeldBand { band, .. }) =
            entry.and_then(|it| self.bands.remove(&mut it.bands, link))
        {
            let drops = band.winner(Consent::Guard).is_some() || band.kept_costs().is_some();
            self.note_change(slot, Event::of_removal(&band, self.now_us), drops);
        }
    }

    pub(super) fn remember(&mut self, slot: usize, event: Event) {
        let list = self.at(slot).map(|it| it.history).unwrap_or_default();
        if self.events.iter(list).count() >= MOST_EVENTS {
            self.drop_oldest_event(slot);
        }
        self.make_room_for_an_event();
        if let Some(entry) = &mut self.entries[slot] {
            self.events.push(&mut entry.history, event);
        }
    }

    pub(super) fn drop_oldest_event(&mut self, slot: usize) -> Option<Event> {
        let history: &mut List = &mut self.entries[slot].as_mut()?.history;
        let (oldest, _) = self.events.iter(*history).last()?;
        self.events.remove(history, oldest)
    }

    pub(super) fn chosen_bands(&self, is_chosen: impl Fn(&Band) -> bool) -> Vec<(usize, Link)> {
        let all =
            (self.all()).flat_map(|(slot, it)| self.bands.iter(it.bands).map(move |it| (slot, it)));
        (all.filter(|(_, (_, held))| is_chosen(&held.band)))
            .map(|(slot, (link, _))| (slot, link))
            .collect()
    }

    fn add_if_new(&mut self, id: StatementId, stock: PlanFingerprint, newcomer: Newcomer) {
        if self.find_band(id, &stock).is_none() && !self.has(id, |band| band.is_pinned) {
            self.add_band(Band::observed(id, stock, self.now_us), newcomer);
        }
    }

    fn add_band(&mut self, band: Band, newcomer: Newcomer) -> Option<(usize, Link)> {
        let (slot, _) = self.slot_for(band.statement, newcomer)?;
        let link = (self.make_room_for_a_band(slot, newcomer)).and_then(|()| {
            self.bands
                .push(&mut self.entries[slot].as_mut()?.bands, HeldBand::new(band))
        });
        self.tidy(slot);
        Some((slot, link?))
    }

    fn update_at(&mut self, slot: usize, link: Link, change: impl FnOnce(&mut Band)) {
        let Some(held) = self.bands.get_mut(link) else {
            return;
        };
        let before = held.current();
        let mut after = before;
        change(&mut after);
        let times = after.deciding_times.take();
        let slow_runs = if after.is_suspended() {
            0
        } else {
            held.slow_runs.get()
        };
        *held = HeldBand::new(after);
        held.slow_runs.add(slow_runs);
        self.common
            .net_saved_ms
            .add(after.saved_ms - before.saved_ms);

        let status = |band: &Band| {
            (
                band.verdict(),
                band.is_pinned,
                band.answer,
                band.decided_at_us,
            )
        };
        let [was, is] = [&before, &after].map(|band| {
            let allowed = [Consent::Guard, Consent::Dba].map(|consent| band.winner(consent));
            allowed.into_iter().flatten().count()
        });
        if after.is_refuted()
            && !before.is_refuted()
            && let Some(activity) = self.entries[slot]
                .as_mut()
                .and_then(|it| it.activity.as_mut())
        {
            activity.failed_at_us = Some(self.now_us);
        }
        if status(&after) != status(&before) {
            let event = Event::between(Some(&before), &after, times, self.now_us);
            self.note_change(slot, event, is != was);
        }
    }

    fn note_change(&mut self, slot: usize, event: Option<Event>, changes_a_plan: bool) {
        let named = self.at(slot).map(|it| (it.id, self.queryids_of(it)[0]));
        if let (Some(event), Some((statement, queryid))) = (event, named) {
            self.remember(slot, event);
            self.common.changes += 1;
            self.changes.push(Change {
                statement,
                queryid,
                event,
                changes_a_plan,
            });
        }
    }
}
