//! Defines the result of an evaluation, and its JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::answer::Answer;
use super::figures::Totals;
use super::{Arm, Measured};
use crate::runner::{Failed, Server};
use crate::sources::{Refused, Skipped};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub kind: String,
    pub version: u64,
    pub started_at: jiff::Timestamp,
    pub server: Server,
    pub runs: usize,
    pub timeout_ms: f64,
    /// The settings of each arm that ran.
    pub settings: BTreeMap<Arm, Vec<String>>,
    /// The cause and the fix for each arm that could not run.
    pub unavailable: BTreeMap<Arm, String>,
    /// Why the command ended early and left the queries in `not_run`.
    pub stopped: Option<String>,
    /// A result of release 0.1.0 has none.
    pub answer: Option<Answer>,
    pub totals: Totals,
    pub queries: Vec<Measured>,
    pub failed: Vec<Failed>,
    pub skipped: Vec<Skipped>,
    /// The roles whose statements are among the skipped ones for the sake of their rights.
    #[serde(default)]
    pub refused: Vec<Refused>,
    pub not_run: Vec<String>,
}

impl Evaluation {
    pub const KIND: &str = "evaluation";
    pub const VERSION: u64 = 1;
}
