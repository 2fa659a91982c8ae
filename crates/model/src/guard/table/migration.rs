//! Moves verdicts that were stored by query id alone to the statements that they are about.
//!
//! On PostgreSQL 18, release 0.2.0 did not store which tables a statement reads. Only a client's
//! run can tell, so such a band waits until a statement with its stock plan is planned.

use super::{StatementId, Table};
use crate::guard::PlanFingerprint;

impl StatementId {
    /// The id under which a verdict without tables is held, if that is another id.
    pub fn without_relations(self) -> Option<Self> {
        (self.relations != 0).then_some(Self {
            relations: 0,
            ..self
        })
    }
}

impl Table<'_> {
    /// What the DBA has decided was meant for the whole query id, so each statement gets a copy.
    pub fn inherit(&mut self, statement: StatementId, stock: &PlanFingerprint, now_us: i64) {
        let stored = statement.without_relations().into_iter();
        let bands = stored.flat_map(|stored| self.bands_of(stored));
        for (at, mut band) in Vec::from_iter(bands.map(|(at, band)| (at, *band))) {
            let is_its_own = band.is_pinned || band.stock.is_like(stock);
            if is_its_own && self.find(statement, &band.stock).is_none() {
                if !band.is_pinned && band.answer.is_none() {
                    self.replace(at, None);
                }
                band.statement = statement;
                self.insert(band, now_us);
            }
        }
    }
}
