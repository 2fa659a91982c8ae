//! Moves verdicts that were stored under a query id alone to the statements that they are about.
//!
//! Release 0.2.0 kept each length of an `IN` list apart, and on PostgreSQL 18 it did not store which
//! tables a statement reads. Only a client's run can tell those, so such a band waits until a
//! statement with its stock plan is planned.

use super::{Step, Table};
use crate::statement::{Band, Consent, PlanFingerprint, StatementId};

impl StatementId {
    /// The other ids under which the verdicts for a run with this query id may be stored.
    pub fn stored_ids(self, queryid: i64) -> impl Iterator<Item = Self> {
        let by_queryid = Self { queryid, ..self };
        let without_relations = (self.relations != 0).then_some(Self {
            relations: 0,
            ..by_queryid
        });
        (queryid != self.queryid)
            .then_some(by_queryid)
            .into_iter()
            .chain(without_relations)
    }
}

impl Table {
    /// The stored bands that this statement has yet to get, or that its own have made needless.
    pub fn inheritance(&self, id: StatementId, queryid: i64, stock: &PlanFingerprint) -> Vec<Band> {
        let stored = id
            .stored_ids(queryid)
            .filter_map(|stored| self.entry(stored));
        (stored.flat_map(|it| self.bands.values(it.bands)))
            .filter(|it| it.band.is_pinned || it.band.is_undone() || it.band.stock.is_like(stock))
            .filter(|it| it.band.is_settled())
            .filter(|it| self.is_wanted_by(id, &it.band) || !it.band.is_shared_with(id))
            .map(|it| it.current())
            .collect()
    }

    pub fn inherit(&mut self, id: StatementId, queryid: i64, stock: &PlanFingerprint) {
        for stored in self.inheritance(id, queryid, stock) {
            let mut band = stored;
            band.statement = id;
            let is_spent = !self.is_wanted_by(id, &stored) || self.insert(band);
            if is_spent && !stored.is_shared_with(id) {
                self.take_step(Step::Remove(stored));
                if let Some(slot) = self
                    .find(stored.statement)
                    .filter(|_| !self.has(stored.statement, |_| true))
                {
                    self.remove(slot);
                }
            }
        }
        self.note_queryid(id, queryid);
    }

    fn is_wanted_by(&self, id: StatementId, stored: &Band) -> bool {
        !(self.band(id, &stored.stock)).is_some_and(|own| own.outranks(stored))
            && (stored.is_pinned || !self.has(id, |own| own.is_pinned))
    }
}

impl Band {
    /// What the DBA has decided was meant for the whole query id, so each schema gets a copy.
    fn is_shared_with(&self, id: StatementId) -> bool {
        self.statement.relations != id.relations && (self.is_pinned || self.answer.is_some())
    }

    /// A stored pin, undo or acceptance of one length must not be lost to the verdict of another.
    fn outranks(&self, stored: &Self) -> bool {
        let runs = |band: &Self| band.winner(Consent::Dba).is_some();
        let is_the_dba_s = stored.is_pinned || stored.is_undone() || runs(stored) && !runs(self);
        let is_a_copy = stored.statement.relations != self.statement.relations;
        self.is_settled() && (!is_the_dba_s || is_a_copy || self.is_pinned || self.is_undone())
    }
}
