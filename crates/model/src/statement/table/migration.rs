//! Moves verdicts that were stored by query id alone to the statements that they are about.
//!
//! On PostgreSQL 18, release 0.2.0 did not store which tables a statement reads. Only a client's
//! run can tell, so such a band waits until a statement with its stock plan is planned.

use super::{Step, Table};
use crate::statement::{Band, PlanFingerprint, StatementId};

impl StatementId {
    /// The id under which a verdict without tables is held, if that is another id.
    pub fn without_relations(self) -> Option<Self> {
        (self.relations != 0).then_some(Self {
            relations: 0,
            ..self
        })
    }
}

impl Table {
    /// The stored bands that this statement has yet to get.
    pub fn inheritance(&self, id: StatementId, stock: &PlanFingerprint) -> Vec<Band> {
        let stored = id.without_relations().and_then(|stored| self.entry(stored));
        let bands = stored.into_iter().flat_map(|it| self.bands.values(it.bands));
        (bands.filter(|it| it.band.is_pinned || it.band.stock.is_like(stock)))
            .filter(|it| self.find_band(id, &it.band.stock).is_none())
            .map(|it| it.current())
            .collect()
    }

    /// What the DBA has decided was meant for the whole query id, so each statement gets a copy.
    pub fn inherit(&mut self, id: StatementId, stock: &PlanFingerprint) {
        for mut band in self.inheritance(id, stock) {
            if !band.is_pinned && band.answer.is_none() {
                self.take_step(Step::Remove(band));
            }
            band.statement = id;
            self.insert(band);
        }
    }
}
