//! Plots times as inline SVG.

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use plotters::chart::MeshStyle;
use plotters::prelude::*;

use super::text::milliseconds;

const WIDTH: u32 = 900;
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

pub struct Series {
    pub label: &'static str,
    /// The colour is an index into the palette, so that a series looks the same in every plot.
    pub colour: usize,
    pub values_ms: Vec<f64>,
}

pub(super) fn colour(place: usize) -> RGBColor {
    COLOURS[place % COLOURS.len()]
}

/// Styles a grid so that it shows on both a light and a dark page.
pub(super) fn quiet<'m, 'a, 'b, X: Ranged, Y: Ranged, B: DrawingBackend>(
    mesh: &'m mut MeshStyle<'a, 'b, X, Y, B>,
) -> &'m mut MeshStyle<'a, 'b, X, Y, B> {
    mesh.max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(FONT)
}

/// Draws one entry of a legend.
pub(super) fn key(place: usize, label: &str) -> Markup {
    let RGBColor(red, green, blue) = colour(place);
    html! { span { b style={ "color: rgb(" (red) "," (green) "," (blue) ")" } { "■ " } (label) } " " }
}

/// Returns a range of times that is positive and never empty, as an axis needs.
fn extent_ms(series: &[Series]) -> (f64, f64) {
    let values = || {
        series
            .iter()
            .flat_map(|series| &series.values_ms)
            .map(|ms| ms.clamp(1e-3, 1e12))
    };
    (
        values().reduce(f64::min).unwrap_or(1.0) / 1.1,
        values().reduce(f64::max).unwrap_or(1.0) * 1.1,
    )
}

/// Labels only 1, 2 and 5 times a power of ten, as the other ticks are too close together.
fn sparse_label(ms: &f64) -> String {
    let is_round = format!("{ms:.0e}").starts_with(['1', '2', '5']);
    if is_round {
        milliseconds(*ms)
    } else {
        String::new()
    }
}

/// Draws the cumulative distribution of each series, over a logarithmic axis of time.
pub(crate) fn distributions(series: &[Series], share_of: &str) -> Result<Markup> {
    let (least_ms, most_ms) = extent_ms(series);
    let decades_ms = 10f64.powf(least_ms.log10().floor())..10f64.powf(most_ms.log10().ceil());
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, 340)).into_drawing_area();
        let mut chart = (ChartBuilder::on(&area)
            .margin(12)
            .margin_right(30)
            .x_label_area_size(28)
            .y_label_area_size(70))
        .build_cartesian_2d(decades_ms.log_scale(), 0.0..1.0)?;
        quiet(&mut chart.configure_mesh())
            .y_labels(6)
            .y_desc(share_of)
            .x_label_formatter(&sparse_label)
            .y_label_formatter(&|share| format!("{:.0}%", share * 100.0))
            .draw()?;
        for series in series {
            let mut sorted = series.values_ms.clone();
            sorted.sort_by(f64::total_cmp);
            let share = |count: usize| count as f64 / sorted.len() as f64;
            let steps = sorted
                .iter()
                .enumerate()
                .flat_map(|(at, ms)| [(*ms, share(at)), (*ms, share(at + 1))]);
            chart.draw_series(LineSeries::new(
                steps,
                colour(series.colour).stroke_width(2),
            ))?;
        }
        area.present()?;
    }
    Ok(html! {
        figure {
            (PreEscaped(svg))
            figcaption {
                @for series in series { (key(series.colour, series.label)) }
            }
        }
    })
}

/// Draws a row for each series, with a dot for each value.
pub(crate) fn strips(series: &[Series]) -> Result<Markup> {
    let rows = series.len().max(1) as i32;
    let label = |&row: &i32| {
        series
            .get((rows - row) as usize)
            .map_or("", |series| series.label)
            .to_owned()
    };
    let mut svg = String::new();
    {
        let area =
            SVGBackend::with_string(&mut svg, (WIDTH, 60 + 20 * rows as u32)).into_drawing_area();
        let mut chart = (ChartBuilder::on(&area)
            .margin(4)
            .margin_right(30)
            .x_label_area_size(28)
            .y_label_area_size(100))
        .build_cartesian_2d(0.0..extent_ms(series).1, 0..rows + 1)?;
        quiet(&mut chart.configure_mesh())
            .x_labels(8)
            .y_labels(series.len() + 2)
            .x_label_formatter(&|&ms| milliseconds(ms))
            .y_label_formatter(&label)
            .draw()?;
        for (row, series) in (1..=rows).rev().zip(series) {
            chart.draw_series(
                series
                    .values_ms
                    .iter()
                    .map(|&ms| Circle::new((ms, row), 4, colour(series.colour).mix(0.8).filled())),
            )?;
        }
        area.present()?;
    }
    Ok(html! { figure { (PreEscaped(svg)) } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_series_and_any_times_can_be_drawn() {
        for values_ms in [&[][..], &[0.0], &[5.0, 5.0], &[1e-3, 6e8]] {
            for count in 0..9 {
                let one = |colour| Series {
                    label: "<i>",
                    colour,
                    values_ms: values_ms.into(),
                };
                let series: Vec<_> = (0..count).map(one).collect();
                let dots = strips(&series).unwrap().into_string();
                assert_eq!(dots.matches("<circle").count(), count * values_ms.len());
                assert_eq!(dots.matches("&lt;i&gt;").count(), count);
                let lines = distributions(&series, "").unwrap().into_string();
                assert_eq!(lines.matches("&lt;i&gt;").count(), count);
            }
        }
    }
}
