//! Defines the result of a proof of cost settings, and its JSON.

use cvmtune_model::proof::{Finding, Gain, Harm};
use serde::{Deserialize, Serialize};

use super::report;
use crate::runner::Failed;
use crate::sources::{Query, Skipped, Weights};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CostProof {
    /// The name of the candidate that is proved.
    pub proved: Option<String>,
    pub gain: Option<Gain>,
    /// Why none is proved.
    pub refusal: Option<String>,
    pub candidates: Vec<Candidate>,
    pub chosen_on: Vec<String>,
    pub confirmed_on: Vec<String>,
    pub weights: Option<Weights>,
    /// The logged time, or that in pg_stat_statements, and the share that the two halves have of it.
    pub total_ms: Option<f64>,
    pub coverage: Option<f64>,
    pub failed: Vec<Failed>,
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub name: String,
    pub finding: String,
    pub losers: Vec<Loser>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loser {
    pub name: String,
    pub sql: String,
    #[serde(flatten)]
    pub harm: Harm,
}

impl Candidate {
    pub(super) fn new(name: &str, finding: &Finding, queries: &[&Query]) -> Self {
        let loser = |&(at, harm): &(usize, Harm)| Loser {
            name: queries[at].name.clone(),
            sql: queries[at].sql.clone(),
            harm,
        };
        Self {
            name: name.into(),
            finding: report::finding(finding, queries),
            losers: match finding {
                Finding::Harms(losers) => losers.iter().map(loser).collect(),
                _ => Vec::new(),
            },
        }
    }
}
