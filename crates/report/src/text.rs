//! Renders a document for a terminal, without control characters, and formats numbers.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::presets;
use cvmtune_model::{Name, Parameters};
use cvmtune_probe::{Interval, Uncertainty};

pub use crate::numbers::{milliseconds, nanoseconds, number, tick};
use crate::timelines::{LEGEND, Timeline, Timelines};
use crate::{Block, Check, Field, Table};

const MOST_BARS: usize = 60;
const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn render(document: &[Block]) -> String {
    let mut ordered: Vec<_> = document.iter().collect();
    ordered.sort_by_key(|block| matches!(block, Block::Summary(_)));
    let mut all = String::new();
    for block in ordered {
        let text = match block {
            Block::Paragraph(text) | Block::Note(text) | Block::Verdict(_, text) => printable(text),
            Block::List(list) => lines(list, "\n"),
            Block::TitledList(title, list) if !list.is_empty() => {
                format!("{title}:\n  {}", lines(list, "\n  "))
            }
            Block::Table(table) => columns(table),
            Block::Checks(checks) => checks.iter().map(check).collect::<Vec<_>>().join("\n"),
            Block::Card(title, fields) => fields
                .iter()
                .fold(printable(title), |all, it| all + "\n" + &field(it)),
            Block::Preformatted(text) => lines(text.lines(), "\n"),
            Block::Timelines(timelines) => timeline_bars(timelines),
            Block::Summary(inner) => render(inner),
            _ => continue,
        };
        if !all.is_empty() && !text.is_empty() {
            all += if matches!(block, Block::Note(_)) {
                "\n"
            } else {
                "\n\n"
            };
        }
        all += &text;
    }
    all
}

fn lines(lines: impl IntoIterator<Item: AsRef<str>>, separator: &str) -> String {
    let lines = lines.into_iter().map(|line| printable(line.as_ref()));
    lines.collect::<Vec<_>>().join(separator)
}

/// A detail keeps its line breaks, because a config error quotes and underlines the bad line.
fn check(check: &Check) -> String {
    let (name, detail) = (printable(&check.name), lines(check.detail.lines(), "\n"));
    let fix = |fix| format!("\n{:>27} {}", "fix:", printable(fix));
    let fix = check.fix.as_deref().map(fix).unwrap_or_default();
    format!("{:<8} {name:<18} {detail}{fix}", check.state)
}

fn field(field: &Field) -> String {
    const COLUMNS: usize = 110;
    let (label, text) = (format!("   {:<10}", field.label), printable(&field.text));
    if field.is_verbatim {
        return label + &text;
    }
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(COLUMNS)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(
        &text,
        options.initial_indent(&label).subsequent_indent(&indent),
    )
}

fn timeline_bars(all: &Timelines) -> String {
    let seconds_per_bar = all.seconds.div_ceil(MOST_BARS).max(1);
    let bar = |seconds: &[u64]| {
        let share = *seconds.iter().max()? as f64 / all.peak_bytes as f64;
        BARS.get((share * 8.0).ceil() as usize)
    };
    let rows = all.plots.iter().flat_map(|(title, timelines)| {
        let bars = |line: &Timeline| {
            line.bytes_each_second
                .chunks(seconds_per_bar)
                .filter_map(bar)
                .collect()
        };
        timelines
            .iter()
            .map(move |line| [title.clone(), bars(line)])
    });
    let (peak, rows) = (bytes(all.peak_bytes), table(&[], rows));
    format!("{LEGEND}; {seconds_per_bar} s a bar, up to {peak}:\n{rows}\n{MAPPED_ONCE}")
}

fn columns(table: &Table) -> String {
    let mut text = comfy_table::Table::new();
    text.load_style(presets::NOTHING);
    if !table.header.is_empty() {
        text.set_header(table.header.iter().map(|name| printable(name)));
    }
    for (name, rows) in &table.groups {
        text.add_rows(name.iter().map(|name| [printable(name)]));
        for row in rows {
            let mut cells: Vec<_> = row.iter().map(|cell| printable(cell)).collect();
            if let (Some(_), Some(first)) = (name, cells.first_mut()) {
                first.insert_str(0, "  ");
            }
            text.add_row(cells);
        }
    }
    text.trim_fmt()
}

/// Renders one table, as aligned columns with no borders.
pub fn table(
    header: &[&str],
    rows: impl IntoIterator<Item: IntoIterator<Item: ToString>>,
) -> String {
    columns(&Table::new(header, rows))
}

/// Writes a time, with `≥` before it if a timeout cut it off.
pub fn at_least(ms: f64, is_cut_off: bool) -> String {
    format!("{}{}", if is_cut_off { "≥ " } else { "" }, milliseconds(ms))
}

pub fn percent(share: f64) -> String {
    // Adding zero turns a rounded -0 into 0.
    format!("{:.1}%", (share * 1000.0).round() / 10.0 + 0.0)
}

/// Writes a count with its noun, such as `1 query` or `2 queries`.
pub fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Puts someone else's text on one line, with nothing that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn bytes(count: u64) -> String {
    ByteSize(count).to_string()
}

/// Writes an age to the second, such as `2h 5m 3s`.
pub fn age(age: Duration) -> String {
    humantime::format_duration(Duration::from_secs(age.as_secs())).to_string()
}

/// This caveat says what the swiotlb tracepoint misses.
pub const MAPPED_ONCE: &str = "A driver that maps a buffer once and reuses it, as gVNIC does to receive, copies more than is shown.";

/// Writes both ends, and their unit once if they share it: `27.1 to 30.0 ns`.
pub fn interval(interval: Interval, write: impl Fn(f64) -> String) -> String {
    let [low, high] = [interval.low, interval.high].map(write);
    let shared = (low.split_once(' ')).filter(|(_, unit)| high.ends_with(&format!(" {unit}")));
    format!("{} to {high}", shared.map_or(&*low, |(number, _)| number))
}

pub fn parameters(parameters: &Parameters, intervals: &BTreeMap<String, Uncertainty>) -> Block {
    let rows = parameters.iter().map(|(name, parameter)| {
        let (write, unit): (fn(f64) -> String, _) = match name {
            Name::CacheBudgetBytes => (|value| bytes(value as u64), String::new()),
            _ => (number, format!(" {}", name.unit())),
        };
        let within = match intervals.get(name.as_str()) {
            Some(Uncertainty::Within(within)) => interval(*within, write),
            Some(Uncertainty::Absent { absent }) => format!("none: {absent}"),
            None => "none".into(),
        };
        [
            name.as_str().into(),
            write(parameter.value) + &unit,
            parameter.source.as_str().into(),
            within,
        ]
    });
    Block::table(&["parameter", "value", "source", "interval"], rows)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_interval_names_a_shared_unit_once() {
        let written =
            |low, high| super::interval(super::Interval { low, high }, super::nanoseconds);
        assert_eq!(written(27.1, 30.0), "27.1 to 30.0 ns");
        assert_eq!(written(900.0, 1100.0), "900 ns to 1.10 µs");
    }

    #[test]
    fn numbers_keep_three_digits() {
        let printed = [0.0, 1.9e-5, 0.0077, 2.2, 33.33, 5000.4].map(super::number);
        assert_eq!(printed, ["0", "1.90e-5", "0.00770", "2.20", "33.3", "5000"]);
    }
}
