//! What has happened to a statement's verdicts, and why.

use super::band::BandState;
use super::{Answer, Band, Reason};
use crate::PlanSummary;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum EventKind {
    /// A search has found nothing faster.
    Searched,
    Recommended,
    Adopted,
    Suspended,
    Restored,
    Withdrawn,
    /// The winner is kept, but the planner no longer gives it.
    Lost,
    Regained,
    Accepted,
    Undone,
    Pinned,
    Unpinned,
    /// The statement keeps the earlier cost settings.
    Kept,
    Removed,
}

/// The times of the two plans. One that was not measured is absent.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct RunTimes {
    pub stock_ms: Option<f64>,
    pub winner_ms: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Event {
    pub at_us: i64,
    pub kind: EventKind,
    reason: Reason,
    /// It tells the statement's bands apart.
    pub stock_cost: f64,
    pub plan: Option<PlanSummary>,
    /// The times that decided it.
    pub times: RunTimes,
}

impl EventKind {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Searched => "searched",
            Self::Recommended => "recommended",
            Self::Adopted => "adopted",
            Self::Suspended => "suspended",
            Self::Restored => "restored",
            Self::Withdrawn => "withdrawn",
            Self::Lost => "lost",
            Self::Regained => "regained",
            Self::Accepted => "accepted",
            Self::Undone => "undone",
            Self::Pinned => "pinned",
            Self::Unpinned => "unpinned",
            Self::Kept => "kept",
            Self::Removed => "removed",
        }
    }

    fn of_the_dba(before: &Band, after: &Band) -> Option<Self> {
        let is_accepted = after.answer == Some(Answer::Accepted) || before.is_undone();
        match after.is_pinned {
            true if !before.is_pinned || after.reason == Reason::Pinned => Some(Self::Pinned),
            false if before.is_pinned => Some(Self::Unpinned),
            _ if after.answer == before.answer => None,
            _ if after.is_undone() => Some(Self::Undone),
            _ => is_accepted.then_some(Self::Accepted),
        }
    }

    fn of_the_guard(before: Option<&Band>, after: &Band) -> Option<Self> {
        let was = |is: fn(&Band) -> bool| before.is_some_and(is);
        Some(match after.state {
            BandState::Observed => return None,
            BandState::Kept(_) => Self::Kept,
            BandState::Stock if was(|it| it.proved().is_some()) => Self::Withdrawn,
            BandState::Stock if after.is_pinned => Self::Pinned,
            BandState::Stock => Self::Searched,
            BandState::Recommended(_) if was(Band::can_be_undone) => Self::Withdrawn,
            BandState::Recommended(_) => Self::Recommended,
            BandState::Adopted(_) if after.is_lost => Self::Lost,
            BandState::Adopted(_) if was(Band::is_lost) => Self::Regained,
            BandState::Adopted(_) if was(Band::is_suspended) => Self::Restored,
            BandState::Adopted(_) => Self::Adopted,
            BandState::Suspended(_) => Self::Suspended,
        })
    }
}

impl Event {
    /// The event that has made `after` of `before`. Without `times` of its own, it has the verdict's,
    /// unless it goes against the verdict.
    pub(super) fn between(
        before: Option<&Band>,
        after: &Band,
        times: Option<RunTimes>,
        at_us: i64,
    ) -> Option<Self> {
        let kind = (before.and_then(|before| EventKind::of_the_dba(before, after)))
            .or_else(|| EventKind::of_the_guard(before, after))?;
        let winner = after.proved().or(before.and_then(Band::proved));
        let verdicts = match kind {
            EventKind::Suspended | EventKind::Withdrawn | EventKind::Lost => RunTimes::default(),
            _ => RunTimes {
                stock_ms: after.stock_ms,
                winner_ms: winner.map(|winner| winner.ms),
            },
        };
        Some(Self {
            at_us,
            kind,
            reason: after.reason,
            stock_cost: after.stock.cost,
            plan: winner.map(|winner| winner.candidate.config.summary()),
            times: times.unwrap_or(verdicts),
        })
    }

    pub(super) fn of_removal(band: &Band, at_us: i64) -> Option<Self> {
        Some(Self {
            kind: EventKind::Removed,
            times: RunTimes::default(),
            ..Self::between(None, band, None, at_us)?
        })
    }

    pub fn cause(&self) -> &'static str {
        use EventKind::*;
        match self.kind {
            Accepted | Undone | Pinned | Unpinned => "the DBA asked for it",
            Suspended => Reason::Suspended.as_str(),
            Restored => "its replays found it no slower than the stock plan",
            Lost => Reason::Lost.as_str(),
            Regained => "the planner gives the winner again",
            Removed => "its verdict was reset, or gave way to another",
            Searched | Recommended | Adopted | Withdrawn | Kept => self.reason.as_str(),
        }
    }

    /// The whole event as a clause, for the log.
    pub fn describe(&self) -> String {
        let took = |plan, ms: Option<f64>| Some(format!("; the {plan} plan took {:.1} ms", ms?));
        let parts = [
            Some(format!("{}, as {}", self.kind.as_str(), self.cause())),
            took("new", self.times.winner_ms),
            took("stock", self.times.stock_ms),
            (self.plan).map(|plan| format!("; the new plan has {}", plan.describe())),
        ];
        parts.into_iter().flatten().collect()
    }
}
