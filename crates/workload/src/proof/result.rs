//! Defines the result of a proof of cost settings, and its JSON.

use cvmtune_client::settings::findings::{Candidate, Loser};
use cvmtune_model::proof::{Finding, Gain, Harm, Progress, Stage};
use serde::{Deserialize, Serialize};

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
    /// The queries that were planned, and those of them that keep their plans.
    pub queries: usize,
    pub kept: usize,
    /// The worker does not list its halves, and has no `weights`. It gives its replays' time.
    pub chosen_on: Vec<String>,
    pub confirmed_on: Vec<String>,
    pub weights: Option<Weights>,
    pub replay_ms: Option<f64>,
    /// The logged time, or that in pg_stat_statements, and the share that the two halves have of it.
    pub total_ms: Option<f64>,
    pub coverage: Option<f64>,
    pub failed: Vec<Failed>,
    pub skipped: Vec<Skipped>,
}

impl From<&Progress> for CostProof {
    fn from(progress: &Progress) -> Self {
        let chosen = progress
            .chosen()
            .filter(|_| progress.stage == Stage::Proved);
        Self {
            proved: chosen.map(|(_, costs, _)| costs.name.as_str().into()),
            gain: chosen.map(|(.., gain)| gain),
            refusal: progress.refusal.map(|it| it.as_str().into()),
            candidates: Candidate::all_of(progress),
            queries: progress.statements,
            kept: chosen.map_or(0, |_| progress.kept),
            replay_ms: Some(progress.replay_ms),
            coverage: progress.coverage,
            ..Self::default()
        }
    }
}

pub(crate) fn candidate(name: &str, finding: Finding, queries: &[&Query]) -> Candidate {
    let loser = |(at, harm): (usize, Harm)| Loser {
        name: queries[at].name.clone(),
        sql: queries[at].sql.clone(),
        harm,
    };
    Candidate::new(
        name,
        finding.map(|all| all.into_iter().map(loser).collect()),
    )
}
