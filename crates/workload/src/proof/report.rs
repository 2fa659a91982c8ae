//! Words what a proof has found.

use super::CostProof;
use cvmtune_report::text::{count, percent};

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
        lines.extend(shown.iter().map(|it| format!("    {}.", it.describe())));
        lines.extend((!more.is_empty()).then(|| format!("    --json lists {} more.", more.len())));
    }
    let time = proof.weights.map_or("the server's time", |it| it.time());
    let share = match proof.coverage {
        Some(share) => format!("with {} of {time}", percent(share)),
        None => "whose share of the server's time is unknown".into(),
    };
    let queries = |number| count(number, "query", "queries");
    lines.extend(
        (proof.queries > 0)
            .then(|| format!("The proof covers {}, {share}.", queries(proof.queries))),
    );
    lines.extend((proof.kept > 0).then(|| {
        format!(
            "The present costs stay for {}. They stay for any that would lose, cannot be replayed or has a winner.",
            queries(proof.kept)
        )
    }));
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
