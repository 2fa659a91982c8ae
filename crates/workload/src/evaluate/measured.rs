//! What an evaluation measured of one query.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Arm;
use crate::runner::Agreement;
use crate::sources::Query;
use cvmtune_model::experiment::FAR_SLOWER_RATIO;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    #[serde(flatten)]
    pub query: Query,
    pub row_count: Option<u64>,
    pub rows: Agreement,
    pub arms: BTreeMap<Arm, Times>,
    /// The different plans, stock's first.
    pub plans: Vec<String>,
    pub learning: Option<Learning>,
    /// The fastest run of its generic plan, which is run only if it was far slower in the log.
    pub generic_plan_ms: Option<f64>,
    /// Where a slow query's time goes, and what to do about it.
    #[serde(default)]
    pub finding: Option<String>,
}

impl Measured {
    /// A few milliseconds more can be a busy moment, however many times the replay's time they are.
    pub fn is_far_slower(ms: f64, replayed_ms: f64) -> bool {
        ms > FAR_SLOWER_RATIO * replayed_ms + 10.0
    }

    pub fn was_slower_in_the_log(&self) -> bool {
        let times = self.query.logged.zip(self.arms.get(&Arm::Stock));
        times.is_some_and(|(logged, stock)| Self::is_far_slower(logged.mean_ms, stock.ms))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Times {
    /// The median, or the timeout if a run reached it.
    pub ms: f64,
    pub runs_ms: Vec<f64>,
    pub timed_out: bool,
    /// The index of this arm's plan in `plans`.
    pub plan: usize,
    /// The arm with the same plan whose times these are, if this arm did not run.
    pub shared_with: Option<Arm>,
    pub rows_differ: bool,
}

/// How the guard came to its verdict, before the timed runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Learning {
    pub executions: usize,
    pub ms: f64,
    /// The verdict is absent for a query that the guard leaves alone.
    pub verdict: Option<String>,
    pub candidate: Option<String>,
    pub reason: Option<String>,
    /// The time that the search took, which the guard counts as lost.
    pub lost_ms: f64,
    /// What to `SET` for the winner, if it was found without the extension.
    #[serde(default)]
    pub settings: Vec<String>,
}
