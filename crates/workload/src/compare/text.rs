//! A comparison in a terminal.

use super::{Comparison, wording};
use cvmtune_report::text::{printable, table};

pub fn describe(comparison: &Comparison) -> String {
    let header = wording::header(comparison);
    let mut rows = Vec::new();
    for section in &comparison.sections {
        rows.push(vec![printable(&section.name)]);
        for row in &section.rows {
            let mut cells = wording::cells(row, header.len());
            cells[0].insert_str(0, "  ");
            rows.push(cells);
        }
    }
    [
        table(&[], wording::files(comparison)),
        table(header, rows),
        [wording::LEGEND.into()]
            .into_iter()
            .chain(wording::remarks(comparison))
            .collect::<Vec<_>>()
            .join("\n"),
    ]
    .join("\n\n")
}
