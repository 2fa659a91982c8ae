//! Bytes in each second, in plots that stand side by side on the same scales.

use anyhow::Result;
use maud::{Markup, html};

use super::lines::{self, Axes, Line};
use super::text::tick;

const MEBIBYTE: f64 = 1_048_576.0;

pub struct Timeline<'a> {
    pub label: &'a str,
    pub colour: usize,
    pub bytes_each_second: &'a [u64],
}

pub fn side_by_side(plots: &[(&str, Vec<Timeline>)]) -> Result<Markup> {
    let all = || {
        plots
            .iter()
            .flat_map(|(_, timelines)| timelines)
            .map(|timeline| timeline.bytes_each_second)
    };
    let axes = Axes {
        size: (340, 220),
        x: 0.0..all().map(<[_]>::len).max().unwrap_or(1) as f64,
        highest: all()
            .flatten()
            .max()
            .map_or(0.0, |&bytes| bytes as f64 / MEBIBYTE),
        x_label: &|seconds| format!("{} s", tick(seconds)),
        y_label: &|mebibytes| format!("{} MiB", tick(mebibytes)),
    };
    Ok(html! {
        div.beside.small {
            @for (title, timelines) in plots {
                section { h3 { (title) } (lines::draw(&axes, &timelines.iter().map(steps).collect::<Vec<_>>(), &[])?) }
            }
        }
    })
}

fn steps<'a>(timeline: &Timeline<'a>) -> Line<'a> {
    let step = |(second, &bytes): (usize, &u64)| {
        [second, second + 1].map(|at| (at as f64, Some(bytes as f64 / MEBIBYTE)))
    };
    Line {
        label: timeline.label,
        colour: timeline.colour,
        points: timeline
            .bytes_each_second
            .iter()
            .enumerate()
            .flat_map(step)
            .collect(),
    }
}
