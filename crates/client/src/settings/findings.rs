//! Words what a proof has found of each candidate, wherever it was made.

use cvmtune_model::proof::{Finding, Gain, Harm, LEAST_SAVING, Progress};
use cvmtune_report::text::{milliseconds, percent};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub name: String,
    pub finding: String,
    pub losers: Vec<Loser>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loser {
    pub name: String,
    /// The worker gives only a query id.
    pub sql: Option<String>,
    #[serde(flatten)]
    pub harm: Harm,
}

impl Candidate {
    /// The losers come with their number, as they may be only the first few.
    pub fn new(name: &str, finding: Finding<(usize, Vec<Loser>)>) -> Self {
        let clause = match &finding {
            Finding::Proved(gain) => format!("{}, and no statement loses", saving(gain)),
            Finding::ChangesNoPlan => "no plan changes".into(),
            Finding::NoFaster => "the half of the statements that chooses is no faster".into(),
            Finding::Unconfirmed => "the half of the statements that confirms keeps its plans, so nothing shows a gain for others".into(),
            Finding::NoClearGain(gain) => format!("{}, which is not {} beyond noise", saving(gain), percent(LEAST_SAVING)),
            Finding::SlowerUnseen(share) => format!("the half of the statements that did not choose them takes {} more time", percent(*share)),
            Finding::Harms((count, losers)) => match &losers[..] {
                [loser] => format!("{} would lose", loser.name),
                _ => format!("{count} queries would lose"),
            },
            Finding::Outranked => "the gain is no larger than another candidate's".into(),
        };
        Self {
            name: name.into(),
            finding: clause,
            losers: match finding {
                Finding::Harms((_, losers)) => losers,
                _ => Vec::new(),
            },
        }
    }

    pub fn all_of(progress: &Progress) -> Vec<Self> {
        let loser = |(queryid, harm)| Loser {
            name: format!("query {queryid}"),
            sql: None,
            harm,
        };
        let all = progress
            .request
            .candidates
            .into_iter()
            .zip(progress.findings);
        all.filter_map(|(costs, finding)| {
            let finding = finding?.map(|it| {
                (
                    it.count,
                    it.first.into_iter().flatten().map(loser).collect(),
                )
            });
            Some(Self::new(costs?.name.as_str(), finding))
        })
        .collect()
    }
}

impl Loser {
    pub fn describe(&self) -> String {
        let harm = match self.harm {
            Harm::Slower {
                present_ms,
                ms: Some(ms),
            } => format!(
                "would take {} instead of {}",
                milliseconds(ms),
                milliseconds(present_ms)
            ),
            Harm::Slower {
                present_ms,
                ms: None,
            } => format!(
                "takes {}, and its new plan was cut off as too slow",
                milliseconds(present_ms)
            ),
            Harm::Fails => "would fail".into(),
            Harm::OtherRows => "gave other rows".into(),
            Harm::OtherOrder => {
                "gave rows that tie in another order; add a unique column to its ORDER BY".into()
            }
            Harm::RowsUncompared => {
                "would get a plan whose rows could not be compared with the present one's".into()
            }
            Harm::ApproximateIndex => {
                "would get another plan, and one of the two scans an index that can be approximate"
                    .into()
            }
            Harm::NotSafe { reason } => reason
                .as_str()
                .replace("the candidate is faster, but", "would get a plan that"),
            Harm::Compiled => "would be compiled by JIT, which no replay can time".into(),
        };
        format!("{} {harm}", self.name)
    }
}

/// A saving with its interval, such as "12.0% (9.1% to 14.8%)".
pub fn share_saved(gain: &Gain) -> String {
    let interval =
        (gain.interval).map(|[low, high]| format!(" ({} to {})", percent(low), percent(high)));
    percent(gain.saving) + &interval.unwrap_or_default()
}

fn saving(gain: &Gain) -> String {
    format!(
        "the half of the statements that did not choose them saves {}",
        share_saved(gain)
    )
}
