//! Draws the latency curve in a terminal.

use textplots::{Chart, Plot, Shape};

use super::text;
use cvmtune_probe::LatencyPoint;

/// The plot is this many steps wide, so that with its margin it fits 80 columns.
const COLUMNS: usize = 63;
const ROWS: usize = 10;
/// A braille character is two dots wide and four high.
const DOTS: (usize, usize) = (2, 4);
/// The width of the latency labels.
const MARGIN: usize = 9;

/// Draws latency against the logarithm of size, and names each of `marks` under its size.
pub fn draw(curve: &[LatencyPoint], marks: &[(&str, u64)]) -> String {
    let [first, .., last] = curve else {
        return String::new();
    };
    let axis = SizeAxis {
        first_bytes: first.size_bytes,
        last_bytes: last.size_bytes,
    };
    let mut lines = plot(curve, axis);
    lines.extend(axis.ruler());
    lines.extend(marks.iter().map(|&(name, bytes)| axis.mark(name, bytes)));
    let trimmed: Vec<_> = lines.iter().map(|line| line.trim_end()).collect();
    trimmed.join("\n")
}

fn plot(curve: &[LatencyPoint], axis: SizeAxis) -> Vec<String> {
    let slowest_ns = curve
        .iter()
        .map(|point| point.latency_ns)
        .fold(1.0, f64::max);
    // Every other row has a label, and they come out as multiples of ten.
    let top_ns = (slowest_ns / 50.0).ceil() * 50.0;
    let points: Vec<_> = (curve.iter())
        .map(|point| (axis.share(point.size_bytes) as f32, point.latency_ns as f32))
        .collect();
    let shape = Shape::Lines(&points);
    let (width, height) = ((COLUMNS * DOTS.0) as u32, (ROWS * DOTS.1) as u32);
    let mut chart = Chart::new_with_y_range(width, height, 0.0, 1.0, 0.0, top_ns as f32);
    let chart = chart.lineplot(&shape);
    chart.figures();

    let frame = chart.frame().replace('\u{2800}', " ");
    let label = |(row, dots): (usize, &str)| match ROWS.checked_sub(row) {
        Some(above_zero) if above_zero % 2 == 0 => {
            let label = format!("{:.0} ns ", top_ns * above_zero as f64 / ROWS as f64);
            format!("{label:>MARGIN$}┤{dots}")
        }
        _ => format!("{:MARGIN$}│{dots}", ""),
    };
    frame.lines().enumerate().map(label).collect()
}

#[derive(Clone, Copy)]
struct SizeAxis {
    first_bytes: u64,
    last_bytes: u64,
}

impl SizeAxis {
    /// Returns how far along the axis `bytes` is, from 0 to 1.
    fn share(self, bytes: u64) -> f64 {
        let doublings = |bytes| (bytes as f64 / self.first_bytes as f64).log2();
        (doublings(bytes) / doublings(self.last_bytes)).clamp(0.0, 1.0)
    }

    /// Returns the terminal column of `bytes`, counting the margin.
    fn column(self, bytes: u64) -> usize {
        MARGIN + 1 + (self.share(bytes) * (COLUMNS * DOTS.0) as f64).round() as usize / DOTS.0
    }

    /// Draws the axis and its labels, with a tick at each power of four that has room for a label.
    fn ruler(self) -> [String; 2] {
        let mut rule: Vec<_> = format!("{:MARGIN$}└{}", "", "─".repeat(COLUMNS + 1))
            .chars()
            .collect();
        let mut labels = String::new();
        let sizes = (0..32).map(|power| 1 << (2 * power));
        for bytes in sizes.filter(|bytes| (self.first_bytes..=self.last_bytes).contains(bytes)) {
            let (column, label) = (self.column(bytes), text::bytes(bytes).replace(".0 ", " "));
            let start = column - label.len() / 2;
            if start > labels.len() {
                rule[column] = '┬';
                labels = format!("{labels:start$}{label}");
            }
        }
        [rule.into_iter().collect(), labels]
    }

    fn mark(self, name: &str, bytes: u64) -> String {
        let label = format!("{name}, {}", text::bytes(bytes));
        let column = self.column(bytes);
        let arrow = match bytes {
            _ if bytes > self.last_bytes => '→',
            _ if bytes < self.first_bytes => '←',
            _ => '↑',
        };
        if column > label.len() {
            format!("{:>column$}{arrow}", label + " ")
        } else {
            format!("{:column$}{arrow} {label}", "")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Draws a synthetic curve of 5 ns up to 4 MiB, and then 95 ns up to 256 MiB.
    fn drawn(marks: &[(&str, u64)]) -> String {
        let point = |power: u32| LatencyPoint {
            size_bytes: 1 << power,
            latency_ns: if power <= 22 { 5.0 } else { 95.0 },
        };
        draw(&(14..=28).map(point).collect::<Vec<_>>(), marks)
    }

    fn column_of(drawing: &str, needle: &str) -> usize {
        let line = drawing.lines().find(|line| line.contains(needle)).unwrap();
        line[..line.find(needle).unwrap()].chars().count()
    }

    #[test]
    fn a_mark_stands_under_its_label_where_the_curve_rises() {
        let drawing = drawn(&[("budget", 4 << 20)]);
        let mark = column_of(&drawing, "↑");
        assert_eq!(mark, column_of(&drawing, " 4 MiB") + 3, "{drawing}");
        let low_plateau = drawing.lines().nth(ROWS - 1).unwrap();
        assert!(low_plateau.chars().count().abs_diff(mark) <= 2, "{drawing}");
        assert!(drawing.trim_start().starts_with("100 ns ┤"), "{drawing}");
    }

    #[test]
    fn a_size_off_the_axis_points_outward_and_all_fits_80_columns() {
        let drawing = drawn(&[("reported L3", 480 << 20), ("tiny", 1)]);
        assert!(drawing.contains("reported L3, 480.0 MiB →"), "{drawing}");
        assert!(drawing.contains('←'), "{drawing}");
        assert!(drawing.lines().all(|line| line.chars().count() <= 80));
    }
}
