//! What the table tells a session or a replay about one statement.

use super::{MOST_BANDS, StatementId, Table};
use crate::guard::{Band, Consent, End, PlanFingerprint, Run};

/// How a statement stands after one of its runs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Standing {
    /// Whether a search could give this run's band its first verdict.
    pub wants_a_search: bool,
    /// Whether any band of the statement runs a winner.
    pub is_adopted: bool,
    /// Whether this run has suspended its band's winner.
    pub is_suspended: bool,
    /// Whether this was a run of the winner, and raised an error.
    pub has_failed: bool,
    /// What the run's second planning took, by the verdict.
    pub extra_planning_ms: f64,
}

impl Table<'_> {
    pub fn is_adopted(&self, statement: StatementId, consent: Consent) -> bool {
        (self.bands(statement)).any(|band| band.winner(consent).is_some())
    }

    pub fn is_undone(&self, statement: StatementId) -> bool {
        self.bands(statement).any(Band::is_undone)
    }

    /// An undo holds for the whole statement, whose runs move to new bands as its tables grow.
    pub fn consent_to_adopt(&self, statement: StatementId, sessions: Consent) -> Consent {
        match self.is_undone(statement) {
            true => Consent::Dba,
            false => sessions,
        }
    }

    pub fn band(&self, statement: StatementId, stock: &PlanFingerprint) -> Option<&Band> {
        self.slots.get(self.find(statement, stock)?)?.as_ref()
    }

    pub fn bands(&self, statement: StatementId) -> impl Iterator<Item = &Band> {
        self.bands_of(statement).map(|(_, band)| band)
    }

    pub fn may_gain_a_verdict(&self, statement: StatementId, stock: &PlanFingerprint) -> bool {
        let settled = self.bands(statement).filter(|band| band.is_settled());
        let has_room = self.find(statement, stock).is_some() || settled.count() < MOST_BANDS;
        has_room && !self.is_pinned(statement)
    }

    pub fn note_run(
        &mut self,
        statement: StatementId,
        run: &Run,
        consent: Consent,
        now_us: i64,
    ) -> Standing {
        let band = self.band(statement, &run.stock);
        let winner = (band.and_then(|band| band.winner(consent))).filter(|_| run.shape.is_some());
        let to_adopt = self.consent_to_adopt(statement, consent);
        let note = |band: &mut Band| {
            let is_suspended = band.note_run(run, now_us);
            // The winner may have been found while the mode was still `recommend`.
            band.adopt_if_allowed(to_adopt);
            is_suspended
        };
        Standing {
            wants_a_search: !band.is_some_and(Band::is_settled)
                && self.may_gain_a_verdict(statement, &run.stock),
            is_adopted: self.is_adopted(statement, consent),
            has_failed: winner.is_some() && run.end == End::Failed,
            extra_planning_ms: winner.map_or(0.0, |winner| winner.extra_planning_ms),
            is_suspended: self.update(statement, &run.stock, note) == Some(true),
        }
    }
}
