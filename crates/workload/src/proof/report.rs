//! Words what a proof has found.

use cvmtune_model::proof::{Finding, Gain, Harm, LEAST_SAVING};

use super::CostProof;
use crate::sources::Query;
use cvmtune_report::text::{count, milliseconds, percent};

const SHOWN_LOSERS: usize = 5;

/// The answer comes first, and then a line for each candidate and for each of its losers.
pub fn lines(proof: &CostProof) -> Vec<String> {
    let mut lines = vec![match (&proof.proved, &proof.refusal) {
        (Some(name), _) => format!("Proved: {name}."),
        (None, why) => format!(
            "Nothing is proved, as {}.",
            why.as_deref().unwrap_or_default()
        ),
    }];
    for candidate in &proof.candidates {
        lines.push(format!("  With {}, {}.", candidate.name, candidate.finding));
        let (shown, more) = candidate
            .losers
            .split_at(candidate.losers.len().min(SHOWN_LOSERS));
        lines.extend(
            shown
                .iter()
                .map(|it| format!("    {} {}.", it.name, harm(it.harm))),
        );
        lines.extend((!more.is_empty()).then(|| format!("    --json lists {} more.", more.len())));
    }
    let planned = proof.chosen_on.len() + proof.confirmed_on.len();
    let share = match proof.coverage.zip(proof.weights) {
        Some((share, weights)) => format!("with {} of {}", percent(share), weights.time()),
        None => "whose share of the server's time is unknown".into(),
    };
    lines.push(format!(
        "The proof covers {}, {share}.",
        count(planned, "query", "queries")
    ));
    let left_out = (proof.skipped.iter().map(|it| it.describe())).chain(
        proof
            .failed
            .iter()
            .map(|it| format!("{}: {}", it.name, it.error)),
    );
    lines.extend(
        left_out
            .take(SHOWN_LOSERS)
            .map(|it| format!("  Not covered: {it}")),
    );
    lines
}

/// Gives a clause, such as "no plan changes".
pub fn finding(finding: &Finding, queries: &[&Query]) -> String {
    match finding {
        Finding::Proved(gain) => format!("{}, and no query loses", saving(gain)),
        Finding::ChangesNoPlan => "no plan changes".into(),
        Finding::NoFaster => "the half of the statements that chooses is no faster".into(),
        Finding::Unconfirmed => {
            "the half of the statements that confirms keeps its plans, so nothing shows a gain for others".into()
        }
        Finding::NoClearGain(gain) => {
            format!("{}, which is not {} beyond noise", saving(gain), percent(LEAST_SAVING))
        }
        Finding::Harms(losers) => match losers[..] {
            [(at, _)] => format!("{} would lose", queries[at].name),
            _ => format!("{} queries would lose", losers.len()),
        },
        Finding::Outranked => "the gain is no larger than another candidate's".into(),
    }
}

fn saving(gain: &Gain) -> String {
    let interval =
        (gain.interval).map(|[low, high]| format!(" ({} to {})", percent(low), percent(high)));
    format!(
        "the half of the statements that did not choose them saves {}{}",
        percent(gain.saving),
        interval.unwrap_or_default()
    )
}

fn harm(harm: Harm) -> String {
    match harm {
        Harm::Slower {
            present_ms,
            ms: Some(ms),
        } => {
            format!(
                "would take {} instead of {}",
                milliseconds(ms),
                milliseconds(present_ms)
            )
        }
        Harm::Slower {
            present_ms,
            ms: None,
        } => {
            format!(
                "takes {}, and its new plan was cut off as too slow",
                milliseconds(present_ms)
            )
        }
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
    }
}
