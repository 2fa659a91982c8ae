//! Draws lines and dots as inline SVG. Every plot on a page is a [`Chart`].

use std::ops::Range;

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use super::numbers::{milliseconds, tick};

const FONT: (&str, u32) = ("sans-serif", 15);
const GRID: RGBAColor = RGBAColor(128, 128, 128, 0.25);
/// The palette has two greys for the baselines, and hues that colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(110, 110, 110),
    RGBColor(175, 175, 175),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
];

pub struct Chart {
    pub size: (u32, u32),
    pub x: Range<f64>,
    /// The vertical axis runs from zero to a little above this, or above the highest point.
    pub least_top: f64,
    pub x_label: fn(f64) -> String,
    /// Without a unit, the vertical axis names the lines from the top, and there is no legend.
    pub y_unit: Option<&'static str>,
    pub lines: Vec<Line>,
    pub marks: Vec<Mark>,
}

pub struct Line {
    pub label: &'static str,
    /// The colour is an index into the palette, so that a line looks the same in every plot.
    pub colour: usize,
    /// A point without a value breaks the line, and a point that stands alone is a dot.
    pub points: Vec<(f64, Option<f64>)>,
}

/// A mark is a named vertical line. A mark outside the axis appears only in the legend.
pub struct Mark {
    pub label: String,
    pub colour: usize,
    pub x: f64,
}

/// A series is a label, a colour and times in milliseconds.
pub type Series = (&'static str, usize, Vec<f64>);

fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

impl Chart {
    /// Plots the cumulative distribution of each series, over a logarithmic axis of time.
    pub fn distributions(series: Vec<Series>) -> Self {
        let line = |(label, colour, mut times): Series| {
            times.sort_by(f64::total_cmp);
            let point = |ms: f64, count| {
                (
                    ms.clamp(1e-3, 1e12).log10(),
                    Some(100.0 * count as f64 / times.len() as f64),
                )
            };
            let steps = times.iter().enumerate();
            let steps = steps.flat_map(|(at, &ms)| [point(ms, at), point(ms, at + 1)]);
            Line {
                label,
                colour,
                points: steps.collect(),
            }
        };
        let lines: Vec<_> = series.into_iter().map(line).collect();
        let powers = || lines.iter().flat_map(|line| &line.points).map(|it| it.0);
        Self {
            size: (900, 340),
            x: powers().fold(f64::MAX, f64::min).floor()
                ..powers().fold(f64::MIN, f64::max).floor() + 1.0,
            least_top: 100.0,
            x_label: |power| milliseconds(10f64.powf(power)),
            y_unit: Some("%"),
            lines,
            marks: Vec::new(),
        }
    }

    /// Plots a row for each series, with a dot for each time.
    pub fn strips(series: Vec<Series>) -> Self {
        let rows = series.len();
        let longest_ms = series
            .iter()
            .flat_map(|it| &it.2)
            .fold(0.0, |a, &b| b.max(a));
        let line = |((label, colour, times), row): (Series, usize)| {
            let dot = |ms| [(ms, Some(row as f64)), (ms, None)];
            Line {
                label,
                colour,
                points: times.into_iter().flat_map(dot).collect(),
            }
        };
        Self {
            size: (900, 60 + 20 * rows as u32),
            x: 0.0..longest_ms * 1.1,
            least_top: rows as f64 + 0.5,
            x_label: milliseconds,
            y_unit: None,
            lines: series.into_iter().zip((1..=rows).rev()).map(line).collect(),
            marks: Vec::new(),
        }
    }

    pub(crate) fn draw(&self) -> Result<Markup> {
        let Self { lines, marks, .. } = self;
        let points = lines.iter().flat_map(|line| &line.points);
        let highest = points.filter_map(|it| it.1).fold(self.least_top, f64::max);
        // plotters needs axes that are finite and not empty.
        let top = Some(highest)
            .filter(|&y| y > 0.0)
            .map_or(1.0, |y| y.clamp(1e-9, 1e18) * 1.1);
        let is_drawable = |x: &Range<f64>| (1e-6..1e18).contains(&(x.end - x.start));
        let x = Some(self.x.clone()).filter(is_drawable).unwrap_or(0.0..1.0);
        let y_label = |&y: &f64| match self.y_unit {
            Some(unit) => tick(y) + unit,
            None => {
                let mut rows = lines.iter().rev().zip(1..);
                let named = rows.find(|(_, row)| (f64::from(*row) - y).abs() < 1e-6);
                named.map_or("", |(line, _)| line.label).into()
            }
        };
        let (y_ticks, y_width) = self.y_unit.map_or((top as usize + 2, 100), |_| (6, 75));
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, self.size).into_drawing_area();
            let mut chart = ChartBuilder::on(&area)
                .margin(10)
                .margin_right(30)
                .x_label_area_size(28)
                .y_label_area_size(y_width)
                .build_cartesian_2d(x.clone(), 0.0..top)?;
            chart
                .configure_mesh()
                .light_line_style(TRANSPARENT)
                .max_light_lines(1)
                .bold_line_style(GRID)
                .axis_style(GRID)
                .label_style(FONT)
                .x_labels((self.size.0 as usize / 60).clamp(2, 10))
                .y_labels(y_ticks)
                .x_label_formatter(&|&x| (self.x_label)(x))
                .y_label_formatter(&y_label)
                .draw()?;
            for mark in marks.iter().filter(|it| (x.start..=x.end).contains(&it.x)) {
                let style = colour(mark.colour).stroke_width(2);
                let ends = [(mark.x, 0.0), (mark.x, top)];
                chart.draw_series(DashedLineSeries::new(ends, 6, 4, style))?;
            }
            let inside = |&(at, y): &(f64, Option<f64>)| {
                Some((at.clamp(x.start, x.end), y?.clamp(0.0, top)))
            };
            for line in lines {
                let style = colour(line.colour).filled().stroke_width(2);
                for stretch in line.points.split(|point| point.1.is_none()) {
                    let series = LineSeries::new(stretch.iter().filter_map(inside), style);
                    chart.draw_series(series.point_size(if stretch.len() == 1 { 3 } else { 0 }))?;
                }
            }
            area.present()?;
        }
        let key = |index, label: &str| {
            let RGBColor(red, green, blue) = colour(index);
            html! { span { b style={ "color: rgb(" (red) "," (green) "," (blue) ")" } { "■ " } (label) } " " }
        };
        Ok(
            html! { figure { (PreEscaped(svg)) @if self.y_unit.is_some() { figcaption {
                @for line in lines { (key(line.colour, line.label)) }
                @for mark in marks { (key(mark.colour, &mark.label)) }
            } } } },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_series_and_any_times_can_be_drawn() {
        for values_ms in [&[][..], &[0.0], &[5.0, 5.0], &[1e-3, 6e8]] {
            for count in 0..9 {
                let series = || (0..count).map(|colour| ("<i>", colour, values_ms.into()));
                let drawn = |chart: Chart| chart.draw().unwrap().into_string();
                let dots = drawn(Chart::strips(series().collect()));
                assert_eq!(dots.matches("<circle").count(), count * values_ms.len());
                assert_eq!(dots.matches("&lt;i&gt;").count(), count);
                let lines = drawn(Chart::distributions(series().collect()));
                assert_eq!(lines.matches("&lt;i&gt;").count(), count);
            }
        }
    }

    #[test]
    fn any_points_can_be_drawn_and_labels_stay_text() {
        for (x, y) in [
            (0.0, 0.0),
            (1e300, 1e300),
            (-1.0, -1.0),
            (1e-300, 1e-300),
            (f64::NAN, f64::NAN),
        ] {
            let lines = vec![Line {
                label: "<i>",
                colour: 9,
                points: vec![(0.0, Some(y)), (x, None), (x, Some(y))],
            }];
            let mark = Mark {
                label: "<s>".into(),
                colour: 0,
                x,
            };
            let chart = Chart {
                size: (400, 200),
                x: 0.0..x,
                least_top: 0.0,
                x_label: |_| "<u>".into(),
                y_unit: Some(""),
                lines,
                marks: vec![mark],
            };
            let drawn = chart.draw().unwrap().into_string();
            for tag in ["i", "u", "s"] {
                assert!(
                    drawn.contains(&format!("&lt;{tag}&gt;"))
                        && !drawn.contains(&format!("<{tag}>"))
                );
            }
        }
    }
}
