//! A settled band, as it is stored and exported. `docs/guard.md` gives the format.

use super::band::State;
use super::candidate::named;
use super::watch::Watch;
use super::{Band, Basis, Candidate, Kind, PlanFingerprint, Reading, Reason, StatementId};
use crate::PlanConfig;
use crate::cost::Formula;

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Winner {
    pub candidate: Candidate,
    pub ms: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Record {
    pub statement: StatementId,
    pub stock: PlanFingerprint,
    pub stock_ms: Option<f64>,
    pub reading: Reading,
    /// The winning plan, or `None` if the verdict is stock.
    pub winner: Option<Winner>,
    /// Whether the winner waits for the DBA to accept it.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "std::ops::Not::not")
    )]
    pub recommended: bool,
    pub loser: Option<(Kind, Option<f64>)>,
    pub reason: Reason,
    pub pinned: bool,
    pub basis: Option<Basis>,
    pub tuned: Option<PlanConfig>,
    pub runs: u64,
    pub trials: u64,
    pub saved_ms: f64,
    pub lost_ms: f64,
    pub decided_at_us: i64,
    pub last_used_us: i64,
    pub resting_since_us: Option<i64>,
    pub reopening_owed: bool,
}

/// The valid timestamps, from 1970 to the year 5138.
const INSTANTS_US: std::ops::Range<i64> = 0..100_000_000_000_000_000;
/// The two limits are far apart, so that no sum of runs makes a total that the next load refuses.
const MOST_RUN_MS: f64 = 1e12;
const MOST_TOTAL_MS: f64 = 1e30;
/// A limit on counts, so that they can grow and a statement's sum still fits an `int8`.
const MOST_COUNT: u64 = 1 << 56;

impl Record {
    /// Makes the record of a winner that `cvmtune tune` timed.
    pub fn tuned(
        statement: StatementId,
        stock: PlanFingerprint,
        stock_ms: f64,
        winner: Winner,
        now_us: i64,
    ) -> Option<Self> {
        let mut band = Band::new(statement, stock, now_us);
        band.reading = Reading::Whole;
        band.adopt(
            Watch::new(winner.candidate, winner.ms, stock_ms, now_us),
            Reason::Tuned,
            now_us,
        );
        band.record()
    }

    pub fn to_band(&self) -> Result<Band, String> {
        self.check()?;
        let state = match (self.winner, self.stock_ms) {
            // An audit time of 0 makes an audit due at once.
            (Some(winner), Some(stock_ms)) => {
                let watch = Watch::new(winner.candidate, winner.ms, stock_ms, 0);
                match self.recommended {
                    true => State::Recommended(watch),
                    false => State::Adopted(watch),
                }
            }
            (Some(_), None) => return Err("a winner has no stock_ms to be checked against".into()),
            (None, _) => State::Stock,
        };
        Ok(Band {
            state,
            reason: self.reason,
            is_pinned: self.pinned,
            reading: self.reading,
            settled_stock_ms: self.stock_ms,
            loser: self.loser,
            basis: self.basis,
            tuned: self.tuned,
            runs: self.runs.min(MOST_COUNT),
            trials: self.trials.min(MOST_COUNT),
            saved_ms: self.saved_ms,
            lost_ms: self.lost_ms,
            decided_at_us: Some(self.decided_at_us),
            resting_since_us: self.resting_since_us,
            is_reopening_owed: self.reopening_owed,
            ..Band::new(self.statement, self.stock, self.last_used_us)
        })
    }

    fn check(&self) -> Result<(), String> {
        let winner = self.winner.map(|winner| winner.candidate);
        let configs = winner
            .map(|winner| winner.config)
            .into_iter()
            .chain(self.tuned);
        for prices in configs
            .filter_map(|config| config.penalties)
            .chain(self.basis.map(|basis| basis.prices))
        {
            for (name, value) in named(&prices) {
                name.check(value).map_err(|error| error.to_string())?;
            }
            if matches!(prices.formula, Formula::Table(table) if !table.is_valid()) {
                return Err("an operator's price is negative or absurdly large".into());
            }
        }
        let costs = [Some(self.stock.cost), winner.map(|winner| winner.plan.cost)];
        let totals_ms = [Some(self.lost_ms), Some(self.saved_ms.abs())];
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
    /// Returns `None` if there is no verdict, or only that it writes, which any run shows again.
    pub fn record(&self) -> Option<Record> {
        let winner = match self.state {
            State::Recommended(watch) | State::Adopted(watch) | State::Suspended(watch) => {
                Some(Winner {
                    candidate: watch.winner,
                    ms: watch.winner_ms,
                })
            }
            State::Stock if self.is_pinned || self.reason != Reason::Writes => None,
            _ => return None,
        };
        Some(Record {
            statement: self.statement,
            stock: self.stock,
            stock_ms: self.settled_stock_ms,
            reading: self.reading,
            winner,
            // The samples that could clear a suspended winner do not outlive a restart.
            recommended: winner.is_some() && self.winner().is_none(),
            loser: self.loser,
            reason: self.reason,
            pinned: self.is_pinned,
            // Only the four parameters are compared later, and a table would double the record.
            basis: self.basis.map(|mut basis| {
                basis.prices.formula = Formula::Knee;
                basis
            }),
            tuned: self.tuned,
            runs: self.runs,
            trials: self.trials,
            saved_ms: self.saved_ms,
            lost_ms: self.lost_ms,
            decided_at_us: self.decided_at_us?,
            last_used_us: self.last_used_us,
            resting_since_us: self.resting_since_us,
            reopening_owed: self.is_reopening_owed,
        })
    }
}
