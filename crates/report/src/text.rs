//! Numbers and tables as a terminal shows them.

use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use cvmtune_model::{Name, Parameters};

/// Aligned columns with no borders. An empty `header` prints no header row.
pub fn table<Row: Into<comfy_table::Row>>(
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.trim_fmt()
}

/// Three significant digits, which is as many as any of our measurements has.
pub fn number(value: f64) -> String {
    let magnitude = value.abs();
    if magnitude == 0.0 || magnitude >= 100.0 {
        format!("{value:.0}")
    } else if magnitude < 1e-3 {
        format!("{value:.2e}")
    } else {
        let decimals = (2.0 - magnitude.log10().floor()) as usize;
        format!("{value:.decimals$}")
    }
}

/// A round number on an axis, without the zeros that end it.
pub fn tick(value: f64) -> String {
    ((value * 1e6).round() / 1e6 + 0.0).to_string()
}

pub fn milliseconds(ms: f64) -> String {
    if ms.abs() < 1000.0 {
        format!("{} ms", number(ms))
    } else {
        format!("{} s", number(ms / 1000.0))
    }
}

pub fn percent(share: f64) -> String {
    // Adding zero turns a rounded -0 into 0.
    format!("{:.1}%", (share * 1000.0).round() / 10.0 + 0.0)
}

/// Such as `1 query` or `2 queries`.
pub fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Someone else's text on one line, with nothing that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn bytes(count: u64) -> String {
    ByteSize(count).to_string()
}

/// To the second, such as `2h 5m 3s`.
pub fn age(age: Duration) -> String {
    humantime::format_duration(Duration::from_secs(age.as_secs())).to_string()
}

/// What the swiotlb tracepoint misses.
pub const MAPPED_ONCE: &str = "A driver that maps a buffer once and reuses it, as gVNIC does to receive, copies more than is shown.";

pub const PARAMETERS_HEADER: [&str; 3] = ["parameter", "value", "source"];

pub fn parameters(parameters: &Parameters) -> String {
    table(&PARAMETERS_HEADER, parameter_rows(parameters))
}

pub fn parameter_rows(parameters: &Parameters) -> impl Iterator<Item = Vec<String>> {
    parameters.iter().map(|(name, parameter)| {
        let value = match name {
            Name::CacheBudgetBytes => bytes(parameter.value as u64),
            _ => format!("{} {}", number(parameter.value), name.unit()),
        };
        vec![
            name.as_str().into(),
            value,
            parameter.source.as_str().into(),
        ]
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_keep_three_digits() {
        let printed = [0.0, 1.9e-5, 0.0077, 2.2, 33.33, 5000.4].map(super::number);
        assert_eq!(printed, ["0", "1.90e-5", "0.00770", "2.20", "33.3", "5000"]);
    }
}
