//! Draws lines over two linear axes, as inline SVG.

use std::ops::Range;

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use super::plot::{colour, key, quiet};
use super::text::tick;

pub struct Line {
    pub label: &'static str,
    /// The colour is an index into the palette.
    pub colour: usize,
    /// A point without a value breaks the line.
    pub points: Vec<(f64, Option<f64>)>,
}

pub struct Chart {
    pub size: (u32, u32),
    pub x: Range<f64>,
    /// The vertical axis runs from zero to a little above this, or above the highest point.
    pub least_top: f64,
    pub x_label: fn(f64) -> String,
    pub y_unit: &'static str,
    pub lines: Vec<Line>,
    pub marks: Vec<Mark>,
}

/// A mark is a named vertical line. A mark outside the axis appears only in the legend.
pub struct Mark {
    pub label: String,
    pub colour: usize,
    pub x: f64,
}

impl Chart {
    pub(crate) fn draw(&self) -> Result<Markup> {
        let Self { lines, marks, .. } = self;
        let points = lines.iter().flat_map(|line| &line.points);
        let highest = points
            .filter_map(|point| point.1)
            .fold(self.least_top, f64::max);
        // plotters needs axes that are finite and not empty.
        let top = if highest > 0.0 {
            highest.clamp(1e-9, 1e18) * 1.1
        } else {
            1.0
        };
        let is_drawable = (1e-6..1e18).contains(&(self.x.end - self.x.start));
        let x = if is_drawable {
            self.x.clone()
        } else {
            0.0..1.0
        };
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, self.size).into_drawing_area();
            let mut chart = (ChartBuilder::on(&area)
                .margin(10)
                .margin_right(30)
                .x_label_area_size(28)
                .y_label_area_size(75))
            .build_cartesian_2d(x.clone(), 0.0..top)?;
            quiet(&mut chart.configure_mesh())
                .x_labels((self.size.0 as usize / 60).max(2))
                .y_labels(6)
                .x_label_formatter(&|&x| (self.x_label)(x))
                .y_label_formatter(&|&y| format!("{}{}", tick(y), self.y_unit))
                .draw()?;
            for mark in marks
                .iter()
                .filter(|mark| (x.start..=x.end).contains(&mark.x))
            {
                let style = colour(mark.colour).stroke_width(2);
                chart.draw_series(DashedLineSeries::new(
                    [(mark.x, 0.0), (mark.x, top)],
                    6,
                    4,
                    style,
                ))?;
            }
            for line in lines {
                for stretch in line.points.split(|point| point.1.is_none()) {
                    let points = stretch.iter().filter_map(|&(at, y)| {
                        Some((at.clamp(x.start, x.end), y?.clamp(0.0, top)))
                    });
                    let series =
                        LineSeries::new(points, colour(line.colour).filled().stroke_width(2));
                    chart.draw_series(series.point_size(if stretch.len() == 1 { 2 } else { 0 }))?;
                }
            }
            area.present()?;
        }
        Ok(html! { figure {
            (PreEscaped(svg))
            figcaption {
                @for line in lines { (key(line.colour, line.label)) }
                @for mark in marks { (key(mark.colour, &mark.label)) }
            }
        } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                y_unit: "",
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
