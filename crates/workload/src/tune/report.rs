//! Builds the document that reports what tuning found.

use super::{Outcome, Search, TunedStatement, Tuning};
use crate::evaluate::report::{left_alone, left_out};
use crate::evaluate::summary::set_field;
use crate::sources::abridge;
use cvmtune_report::Block;
use cvmtune_report::text::{at_least, count, milliseconds, percent};
use cvmtune_report::unit::Unit;

pub fn document(tuning: &Tuning) -> Vec<Block> {
    let mut blocks = Vec::from(left_out("Failed", &tuning.failed, &tuning.skipped));
    if tuning.server.no_search.is_none() {
        blocks.extend(search(&tuning.search));
    }
    if !tuning.statements.is_empty() {
        let header = [
            "statement",
            "queryid",
            "other plans",
            "stock",
            "winner",
            "saving",
            "settings",
            "why",
            "query",
        ];
        let texts = abridge(&Vec::from_iter(
            tuning.statements.iter().map(|it| it.sql.as_str()),
        ));
        blocks.push(Block::table(
            &header,
            tuning
                .statements
                .iter()
                .zip(texts)
                .map(|(it, text)| row(it, text, tuning.by_the_worker)),
        ));
    }
    let by_hand = |it: &TunedStatement| {
        Some(Block::Card(
            format!("{} needs no extension", it.name),
            vec![set_field(&it.settings)?],
        ))
    };
    blocks.extend(tuning.statements.iter().filter_map(by_hand));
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
    let row = |((name, &start), &found): ((&String, &f64), &f64)| {
        let is_size = name.ends_with("_bytes");
        let unit = if is_size { Unit::Bytes } else { Unit::Plain };
        [name.clone(), unit.write(start), unit.write(found)]
    };
    let rows = search.start.iter().zip(search.found.values()).map(row);
    vec![sentence, Block::table(&["parameter", "was", "found"], rows)]
}

/// A winner's times are its medians, summed over the sets of constants that it wins on.
fn row(statement: &TunedStatement, text: String, is_by_the_worker: bool) -> Vec<String> {
    let sets = || statement.constants.iter();
    let wins = || sets().filter(|set| set.outcome == Outcome::Faster);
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
    // The server's worker does not list its candidates.
    let tried = if is_by_the_worker {
        "-".into()
    } else {
        statement.tried.len().to_string()
    };
    let mut row = vec![
        statement.name.clone(),
        statement.query_id.map_or("-".into(), |id| id.to_string()),
        tried,
    ];
    row.extend(times.into_iter().chain([statement.reason.clone(), text]));
    row
}

fn remarks(tuning: &Tuning) -> Vec<String> {
    let queries = |names: &[String]| count(names.len(), "query", "queries");
    let winners = tuning.statements.iter().flat_map(|it| &it.winner).count();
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
    remarks.extend(left_alone(tuning.cheap.len()));
    if let Some(cause) = &tuning.server.no_search {
        remarks.push(format!(
            "Only PostgreSQL's own settings were tried, as {cause}."
        ));
        return remarks;
    }
    if let Some(cause) = &tuning.server.no_units {
        remarks.push(format!("No variant has measured units: {cause}."));
    }
    match &tuning.applied {
        Some(applied) => {
            remarks.push(format!("The guard adopted plans for {}, for the role {}. It goes on checking them: see cvmtune queries.", queries(&applied.adopted), applied.role));
            for it in &applied.refused {
                remarks.push(format!("Not adopted for {}: {}.", it.name, it.error));
            }
            remarks.extend(applied.warning.clone());
        }
        None if winners > 0 => remarks
            .push("No plan is handed to the guard; a whole run with --apply does that.".into()),
        None => {}
    }
    remarks
}
