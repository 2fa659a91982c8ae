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
    pub sql: String,
    #[serde(flatten)]
    pub harm: Harm,
}

impl Candidate {
    pub fn new(name: &str, finding: Finding<Vec<Loser>>) -> Self {
        let clause = match &finding {
            Finding::Proved(gain) => saving(gain),
            Finding::ChangesNoPlan => "no plan changes".into(),
            Finding::NoFaster => "the half of the statements that chooses is no faster".into(),
            Finding::Unconfirmed => "the half of the statements that confirms keeps its plans, so nothing shows a gain for others".into(),
            Finding::NoClearGain(gain) => format!("{}, which is not {} beyond noise", saving(gain), percent(LEAST_SAVING)),
            Finding::SlowerUnseen(share) => format!("the half of the statements that did not choose them takes {} more time", percent(*share)),
            Finding::Harms(losers) => match &losers[..] {
                [loser] => format!("{} would lose", loser.name),
                _ => format!("{} queries would lose", losers.len()),
            },
            Finding::Outranked => "the gain is no larger than another candidate's".into(),
        };
        Self {
            name: name.into(),
            finding: clause,
            losers: match finding {
                Finding::Harms(losers) => losers,
                _ => Vec::new(),
            },
        }
    }

    /// The worker's losers keep their plans, so it names none.
    pub fn all_of(progress: &Progress) -> Vec<Self> {
        let all = (progress.request.candidates.into_iter()).zip(progress.findings);
        all.filter_map(|(costs, finding)| {
            Some(Self::new(
                costs?.name.as_str(),
                finding?.map(|()| Vec::new()),
            ))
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
            Harm::NotSafe => "would get a plan that is not safe".into(),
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
