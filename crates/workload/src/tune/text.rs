//! Tuning's findings in a terminal.

use super::{Outcome, Search, Statement, Tuning};
use cvmtune_report::text::{bytes, count, milliseconds, number, percent, printable, table};

pub fn describe(tuning: &Tuning) -> String {
    let mut parts = Vec::new();
    let failed = tuning
        .failed
        .iter()
        .map(|failed| printable(&format!("{}: {}", failed.name, failed.error)));
    let skipped = tuning.skipped.iter().map(|skipped| skipped.describe());
    for (title, lines) in [
        ("Failed", failed.collect::<Vec<_>>()),
        ("Skipped", skipped.collect()),
    ] {
        if !lines.is_empty() {
            parts.push(format!("{title}:\n  {}", lines.join("\n  ")));
        }
    }
    parts.push(search(&tuning.search));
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
        parts.push(table(&header, tuning.statements.iter().map(row)));
    }
    parts.push(
        remarks(tuning)
            .iter()
            .map(|remark| printable(remark) + "\n")
            .collect(),
    );
    parts.join("\n\n")
}

fn search(search: &Search) -> String {
    let outcome = match (&search.stored_in, search.won) {
        (Some(path), _) => format!(
            "Better parameters are stored in {}, for its daemon to publish",
            path.display()
        ),
        (None, true) => "Better parameters were found, but are not stored".into(),
        (None, false) => "The parameters stay as they are".into(),
    };
    let sentence = printable(&format!("{outcome}: {}.", search.reason));
    if !search.won {
        return sentence;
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
    format!(
        "{sentence}\n{}",
        table(&["parameter", "was", "found"], rows)
    )
}

/// A winner's times are its fresh runs, summed over the sets of constants that it wins on.
fn row(statement: &Statement) -> Vec<String> {
    let at_least =
        |ms, is_cut_off| format!("{}{}", if is_cut_off { "≥ " } else { "" }, milliseconds(ms));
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
    let start = [
        printable(&statement.name),
        statement.tried.len().to_string(),
    ];
    start
        .into_iter()
        .chain(times)
        .chain([printable(&statement.reason)])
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
