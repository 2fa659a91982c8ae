//! A settled band, as it is stored and exported.
//!
//! The file and the export have `version` (1), `postgres_major`, `system_identifier`, and in
//! `verdicts` one record for each band. A record holds ids, hashes of plans, parameters, row counts
//! and times, but no query text. Besides the fields that are described below:
//!
//! - `answer` says whether the DBA has accepted or undone the winner.
//! - `lost` marks a winner that cannot be planned.
//! - `formulas` is the version of the cost formulas that gave the winner.
//! - `followed` marks a standby's copy of its primary's verdict.
//! - `statement.relations` is a hash of the statement's tables, from PostgreSQL 18 on. A record
//!   without it goes to the first statement with its query id and stock plan, or to each of them if
//!   the DBA has pinned, accepted or undone it.
//! - `statement.queryid` is the id that the statement has with one value in each `IN` list. A
//!   record with another length's id goes to that statement when that length is next planned.

use super::band::BandState;
use super::candidate::named;
use super::{
    Answer, Band, Candidate, Decision, Kind, PlanFingerprint, Reason, StatementId, Totals, Winner,
};
use crate::Units;
use crate::cost::Formula;

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Record {
    pub statement: StatementId,
    pub stock: PlanFingerprint,
    pub stock_ms: Option<f64>,
    /// The winning plan, or `None` if the verdict is stock.
    pub winner: Option<Winner>,
    /// Whether the winner waits for the DBA to accept it.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "std::ops::Not::not")
    )]
    pub recommended: bool,
    /// Whether the winner waits for a replay to clear it.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "std::ops::Not::not")
    )]
    pub suspended: bool,
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub answer: Option<Answer>,
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub followed: Option<Decision>,
    pub loser: Option<(Kind, Option<f64>)>,
    pub reason: Reason,
    pub pinned: bool,
    pub runs: u64,
    pub trials: u64,
    pub saved_ms: f64,
    pub lost_ms: f64,
    pub decided_at_us: i64,
    pub last_used_us: i64,
    #[cfg_attr(feature = "serde", serde(default))]
    formulas: u32,
    /// The clients' runs of the stock plan.
    #[cfg_attr(feature = "serde", serde(default))]
    before: Totals,
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "std::ops::Not::not")
    )]
    lost: bool,
    /// The earlier costs that all of the statement's stock plans are made with.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    kept: Option<Units>,
}

/// The valid timestamps, from 1970 to the year 5138.
pub(super) const INSTANTS_US: std::ops::Range<i64> = 0..100_000_000_000_000_000;
/// The two limits are far apart, so that no sum of runs makes a total that the next load refuses.
const MOST_RUN_MS: f64 = 1e12;
pub(super) const MOST_TOTAL_MS: f64 = 1e30;
/// A limit on counts, so that they can grow and a statement's sum still fits an `int8`.
pub(super) const MOST_COUNT: u64 = 1 << 56;
/// The values that PostgreSQL allows.
const WORK_MEM_KIB: std::ops::Range<u32> = 64..1 << 31;

impl Record {
    /// Makes the record of a plan that has not been timed. It cannot be loaded until it has its times.
    pub fn untimed(
        statement: StatementId,
        stock: PlanFingerprint,
        candidate: Candidate,
        now_us: i64,
    ) -> Option<Self> {
        let band = Band {
            state: BandState::Adopted(Winner { candidate, ms: 0.0 }),
            reason: Reason::Tuned,
            answer: Some(Answer::Accepted),
            decided_at_us: Some(now_us),
            ..Band::observed(statement, stock, now_us)
        };
        band.record()
    }

    pub fn to_band(&self) -> Result<Band, String> {
        self.check()?;
        let state = match self.winner {
            None => self.kept.map_or(BandState::Stock, BandState::Kept),
            Some(_) if self.stock_ms.is_none() => {
                return Err("a winner has no stock_ms to be checked against".into());
            }
            Some(winner) if self.recommended => BandState::Recommended(winner),
            Some(winner) if self.suspended => BandState::Suspended(winner),
            Some(winner) => BandState::Adopted(winner),
        };
        Ok(Band {
            state,
            reason: self.reason,
            answer: self.answer,
            followed: self.followed,
            is_pinned: self.pinned,
            stock_ms: self.stock_ms,
            loser: self.loser,
            runs: self.runs.min(MOST_COUNT),
            trials: self.trials.min(MOST_COUNT),
            saved_ms: self.saved_ms,
            saved_when_checked_ms: self.saved_ms,
            lost_ms: self.lost_ms,
            decided_at_us: Some(self.decided_at_us),
            formulas: self.formulas,
            before: self.before,
            is_lost: self.lost,
            ..Band::observed(self.statement, self.stock, self.last_used_us)
        })
    }

    fn check(&self) -> Result<(), String> {
        let winner = self.winner.map(|winner| winner.candidate);
        if let Some(prices) = winner.and_then(|winner| winner.config.prices) {
            for (name, value) in named(&prices) {
                name.check(value).map_err(|error| error.to_string())?;
            }
            if matches!(prices.formula, Formula::Table(table) if !table.is_valid()) {
                return Err("an operator's price is negative or absurdly large".into());
            }
        }
        let work_mem_kib = winner.and_then(|winner| winner.config.work_mem_kib);
        if work_mem_kib.is_some_and(|kib| !WORK_MEM_KIB.contains(&kib)) {
            return Err("a winner's work_mem is out of range".into());
        }
        let costs = [Some(self.stock.cost), winner.map(|winner| winner.plan.cost)];
        let totals_ms = [self.lost_ms, self.saved_ms.abs(), self.before.ms].map(Some);
        let runs_ms = [
            self.stock_ms,
            self.winner.map(|winner| winner.ms),
            winner.map(|winner| winner.extra_planning_ms),
        ];
        let are_within = |amounts: &[Option<f64>], most| {
            amounts
                .iter()
                .flatten()
                .all(|amount| (0.0..=most).contains(amount))
        };
        if !(are_within(&costs, f64::MAX)
            && self.before.calls <= MOST_COUNT
            && are_within(&totals_ms, MOST_TOTAL_MS)
            && are_within(&runs_ms, MOST_RUN_MS))
        {
            return Err("a time or a cost is negative, absurdly large, or not a number".into());
        }
        if ![self.decided_at_us, self.last_used_us]
            .iter()
            .all(|at| INSTANTS_US.contains(at))
        {
            return Err("a date is out of range".into());
        }
        Ok(())
    }
}

impl Band {
    /// Returns `None` if there is no verdict.
    pub fn record(&self) -> Option<Record> {
        Some(Record {
            statement: self.statement,
            stock: self.stock,
            stock_ms: self.stock_ms,
            winner: self.proved().copied(),
            recommended: matches!(self.state, BandState::Recommended(_)),
            suspended: matches!(self.state, BandState::Suspended(_)),
            answer: self.answer,
            followed: self.followed,
            loser: self.loser,
            reason: self.reason,
            pinned: self.is_pinned,
            runs: self.runs,
            trials: self.trials,
            saved_ms: self.saved_ms,
            lost_ms: self.lost_ms,
            decided_at_us: self.decided_at_us?,
            last_used_us: self.last_used_us,
            formulas: self.formulas,
            before: self.before,
            lost: self.is_lost,
            kept: self.kept_costs(),
        })
    }
}
