//! Builds the document that reports what tuning found.

use super::{Outcome, Search, Statement, Tuning};
use cvmtune_report::Block;
use cvmtune_report::text::{at_least, bytes, count, milliseconds, number, percent};

pub fn document(tuning: &Tuning) -> Vec<Block> {
    let failed = (tuning.failed.iter()).map(|failed| format!("{}: {}", failed.name, failed.error));
    let skipped = tuning.skipped.iter().map(|skipped| skipped.describe());
    let mut blocks = vec![
        Block::TitledList("Failed", failed.collect()),
        Block::TitledList("Skipped", skipped.collect()),
    ];
    blocks.extend(search(&tuning.search));
    if !tuning.statements.is_empty() {
        let header = [
            "statement",
            "other plans",
            "stock",
            "winner",
            "saving",
            "variant",
            "why",
        ];
        blocks.push(Block::table(&header, tuning.statements.iter().map(row)));
    }
    blocks.push(Block::List(remarks(tuning)));
    blocks
}

fn search(search: &Search) -> Vec<Block> {
    let outcome = match (&search.stored_in, search.won) {
        (Some(path), _) => format!(
            "Better parameters are stored in {}, for its daemon to publish",
            path.display()
        ),
        (None, true) => "Better parameters were found, but are not stored".into(),
        (None, false) => "The parameters stay as they are".into(),
    };
    let sentence = Block::Paragraph(format!("{outcome}: {}.", search.reason));
    if !search.won {
        return vec![sentence];
    }
    let rows = search
        .start
        .iter()
        .zip(search.found.values())
        .map(|((name, &start), &found)| {
            let spelled = |value: f64| {
                if name.ends_with("_bytes") {
                    bytes(value as u64)
                } else {
                    number(value)
                }
            };
            [name.clone(), spelled(start), spelled(found)]
        });
    vec![sentence, Block::table(&["parameter", "was", "found"], rows)]
}

/// A winner's times are its fresh runs, summed over the sets of constants that it wins on.
fn row(statement: &Statement) -> Vec<String> {
    let wins = || {
        statement
            .constants
            .iter()
            .filter(|set| set.outcome == Outcome::Faster)
    };
    let stock_ms: f64 = wins().filter_map(|set| set.stock_ms).sum();
    let winner_ms: f64 = wins().filter_map(|set| set.candidate_ms).sum();
    let times = match &statement.winner {
        Some(winner) => [
            at_least(stock_ms, wins().any(|set| set.stock_timed_out)),
            milliseconds(winner_ms),
            percent(1.0 - winner_ms / stock_ms),
            winner.clone(),
        ],
        None => [
            at_least(statement.stock_ms, statement.stock_timed_out),
            String::new(),
            String::new(),
            "stock".into(),
        ],
    };
    let start = [statement.name.clone(), statement.tried.len().to_string()];
    start
        .into_iter()
        .chain(times)
        .chain([statement.reason.clone()])
        .collect()
}

fn remarks(tuning: &Tuning) -> Vec<String> {
    let queries = |names: &[String]| count(names.len(), "query", "queries");
    let winners = tuning
        .statements
        .iter()
        .filter(|statement| statement.winner.is_some())
        .count();
    let mut remarks = vec![format!(
        "A faster plan is confirmed for {winners} of {}.",
        count(tuning.statements.len(), "statement", "statements")
    )];
    if let Some(reason) = &tuning.stopped {
        remarks.push(format!(
            "Stopped early, with {} not tuned: {reason}.",
            queries(&tuning.not_run)
        ));
    }
    if let (false, Some(above_cost)) = (tuning.cheap.is_empty(), tuning.server.above_cost) {
        remarks.push(format!("cvmtune leaves {} alone, for reading no table or costing under {above_cost} (--above-cost).", queries(&tuning.cheap)));
    }
    remarks.extend(
        tuning
            .server
            .no_units
            .as_ref()
            .map(|cause| format!("No variant has measured units: {cause}.")),
    );
    match &tuning.applied {
        Some(applied) => {
            remarks.push(format!("The guard adopted plans for {}, for the role {}. It goes on checking them: see cvmtune.queries.", queries(&applied.adopted), applied.role));
            remarks.extend(
                applied
                    .refused
                    .iter()
                    .map(|refused| format!("Not adopted for {}: {}.", refused.name, refused.error)),
            );
            remarks.extend(applied.warning.clone());
        }
        None if winners > 0 => remarks
            .push("No plan is handed to the guard; a whole run with --apply does that.".into()),
        None => {}
    }
    remarks
}
