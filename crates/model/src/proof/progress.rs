//! How far the worker has come with a server's proof, and what it has found.

use super::{Costs, Finding, Gain, MOST_CANDIDATES};
use crate::Units;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Request {
    pub candidates: [Option<Costs>; MOST_CANDIDATES],
    /// For this long at a time, the cheap statements' runs are counted too.
    pub count_seconds: u16,
    /// The most that the replays may take.
    pub budget_seconds: u32,
    /// Whether the DBA waits for it. The replays then do not rest.
    pub is_awaited: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Stage {
    #[default]
    Idle,
    Requested,
    Counting,
    Proving,
    Refused,
    Proved,
    /// The statements that must keep their plans do so, and the settings may change.
    Protected,
    Watching,
    /// The clients' runs have become slower under the new settings.
    Slower,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Refusal {
    Stopped,
    Mode,
    NoSamples,
    LittleCoverage,
    NoCandidate,
    NoRoom,
    OverBudget,
    Interrupted,
    Cancelled,
    CostsChanged,
    NotApplied,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Progress {
    /// It also tells one proof from another.
    pub requested_at_us: i64,
    pub request: Request,
    pub stage: Stage,
    pub refusal: Option<Refusal>,
    /// The server's costs when the proof began.
    pub earlier: Units,
    pub findings: [Option<Finding<()>>; MOST_CANDIDATES],
    /// The statements that were planned, and their share of the time of all that were counted.
    pub statements: usize,
    pub coverage: Option<f64>,
    /// The statements that keep their plans, as they would lose, could not be checked or have winners.
    pub kept: usize,
    pub replay_ms: f64,
    /// The share of their time that the clients have saved since the change.
    pub saving_since: Option<f64>,
    /// The statements that have become slower since.
    pub slower: usize,
}

impl Refusal {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Stopped => "cvmtune.enabled is off, or cvmtune.max_trials is 0",
            Self::Mode => {
                "the worker sees only sessions under recommend or guarded; set cvmtune.mode to one of them for the whole server"
            }
            Self::NoSamples => {
                "it needs two statements or more of one login that can be replayed, and clients ran too few"
            }
            Self::LittleCoverage => {
                "the statements that can be replayed account for under a fifth of the time"
            }
            Self::NoCandidate => "none of the candidates is both faster and harmless",
            Self::NoRoom => {
                "there is no room for all the statements that must keep their plans; raise cvmtune.max_verdicts"
            }
            Self::OverBudget => "its replays have spent their budget",
            Self::Interrupted => {
                "its replays could not connect, or were interrupted again and again"
            }
            Self::Cancelled => "it was cancelled",
            Self::CostsChanged => "the server's costs have changed meanwhile",
            Self::NotApplied => "the proved settings were not applied within an hour",
        }
    }
}

impl Progress {
    /// The candidate that has won so far, with its place.
    pub fn chosen(&self) -> Option<(usize, Costs, Gain)> {
        let mut all = self
            .findings
            .iter()
            .zip(self.request.candidates)
            .enumerate();
        all.find_map(|(at, found)| match found {
            (Some(Finding::Proved(gain)), Some(costs)) => Some((at, costs, *gain)),
            _ => None,
        })
    }

    pub fn is_under_way(&self) -> bool {
        matches!(
            self.stage,
            Stage::Requested | Stage::Counting | Stage::Proving
        )
    }
}
