//! An evaluation in a terminal.

use super::{Evaluation, wording};
use cvmtune_report::text::{printable, table};

fn cells(row: &[String]) -> Vec<String> {
    row.iter().map(|cell| printable(cell)).collect()
}

/// The totals come last, where they stay in sight.
pub fn describe(evaluation: &Evaluation) -> String {
    let mut parts = Vec::new();
    for (title, lines) in wording::left_out(evaluation) {
        parts.push(format!("{title}:\n  {}", cells(&lines).join("\n  ")));
    }
    if !evaluation.queries.is_empty() {
        let queries = evaluation
            .queries
            .iter()
            .map(|query| cells(&wording::query_row(query)));
        parts.push(format!(
            "{}\n{}",
            table(&wording::queries_header(evaluation), queries),
            wording::QUERIES_LEGEND
        ));
        let mut rows = Vec::new();
        for (group, members) in wording::totals(evaluation) {
            rows.push(vec![group.to_owned()]);
            for member in members {
                let mut row = cells(&member);
                row.iter_mut()
                    .take(1)
                    .for_each(|label| label.insert_str(0, "  "));
                rows.push(row);
            }
        }
        parts.push(printable(&wording::headline(evaluation)));
        parts.push(format!(
            "{}\n{}",
            table(&wording::TOTALS_HEADER, rows),
            wording::LEGEND
        ));
    }
    parts.push(cells(&wording::remarks(evaluation)).join("\n"));
    parts.join("\n\n")
}
