//! Defines the result of tuning, and its JSON.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::runner::{Agreement, Failed, Server};
use crate::sources::Skipped;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub kind: String,
    pub version: u64,
    pub started_at: jiff::Timestamp,
    pub server: Server,
    /// Why the command ended early and left the queries in `not_run`.
    pub stopped: Option<String>,
    pub search: Search,
    pub statements: Vec<TunedStatement>,
    /// Whether the server's worker has judged the plans, as under `--apply`.
    #[serde(default)]
    pub by_the_worker: bool,
    pub applied: Option<Applied>,
    /// The queries that read no table, or are too fast or too cheap for the guard.
    pub cheap: Vec<String>,
    pub failed: Vec<Failed>,
    pub skipped: Vec<Skipped>,
    pub not_run: Vec<String>,
}

impl Tuning {
    pub const KIND: &str = "tuning";
    pub const VERSION: u64 = 1;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub won: bool,
    pub reason: String,
    pub start: BTreeMap<String, f64>,
    pub found: BTreeMap<String, f64>,
    pub searched_on: Vec<String>,
    pub judged_on: Vec<String>,
    /// The total time of the statements in `judged_on`, with the starting parameters.
    pub start_ms: Option<f64>,
    pub found_ms: Option<f64>,
    pub stored_in: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TunedStatement {
    pub name: String,
    /// The text of its first query.
    #[serde(default)]
    pub sql: String,
    /// The id is absent without the extension.
    pub query_id: Option<i64>,
    /// What to `SET` for the winner, if it was found without the extension.
    #[serde(default)]
    pub settings: Vec<String>,
    /// Stock's time for the most expensive set of constants, on which the variants were tried.
    pub stock_ms: f64,
    pub stock_timed_out: bool,
    /// There is one entry for each plan that differs from stock's.
    pub tried: Vec<Tried>,
    pub winner: Option<String>,
    pub reason: String,
    /// The runs of the winner, or else of the last variant that had any.
    pub constants: Vec<Confirmation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tried {
    pub variant: String,
    /// The time is absent if the variant failed.
    pub ms: Option<f64>,
    pub cut_off: bool,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Faster,
    SamePlan,
    Unclear,
    Slower,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Confirmation {
    pub name: String,
    pub outcome: Outcome,
    /// The times are medians. They are absent if the plan is stock's, which is not run again.
    pub stock_ms: Option<f64>,
    pub candidate_ms: Option<f64>,
    pub stock_timed_out: bool,
    pub rows: Agreement,
    pub plan: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub role: String,
    /// The role's `cvmtune.mode` in this database, where that can be told.
    pub mode: Option<String>,
    pub adopted: Vec<String>,
    pub refused: Vec<Failed>,
    /// Why the role will not run the plans as things are, and the fix.
    pub warning: Option<String>,
}
