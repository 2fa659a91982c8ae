//! Defines the answer that an evaluation leads with, and its JSON.

use serde::{Deserialize, Serialize};

use super::Arm;
use crate::sources::Weights;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub arm: Option<Arm>,
    /// The share of the replayed statements' time that is saved. It is absent if it is `withheld`.
    pub saving: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub withheld: Option<String>,
    /// What settings for the whole server would save, where `arm` is a search.
    #[serde(default)]
    pub whole_server: Option<WholeServer>,
    pub weights: Weights,
    /// The share of the logged time, or of that in pg_stat_statements, that those statements took.
    pub coverage: Option<f64>,
    /// The statements that save or lose most, and then those that take most time.
    pub statements: Vec<StatementSaving>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StatementSaving {
    /// These two are of the set of constants that saves most.
    pub name: String,
    pub sql: String,
    pub calls: u64,
    /// The mean times of a call, over the sets of constants.
    pub stock_ms: f64,
    pub ms: f64,
    /// What the search found for that set, and the `SET`s that give it without the extension.
    pub candidate: Option<String>,
    pub settings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WholeServer {
    pub arm: Arm,
    pub saving: f64,
    pub interval: Option<[f64; 2]>,
    /// The statements that it makes over 10% slower.
    pub slower: usize,
}
