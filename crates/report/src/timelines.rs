//! Plots the bytes that were bounced in each second. All plots share the same scales.

use crate::Block;
use crate::plot::{Chart, Line};
use crate::text::{self, MAPPED_ONCE, tick};

const MEBIBYTE: f64 = 1_048_576.0;
const MOST_PLOTS: usize = 50;
const MOST_BARS: usize = 60;
const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LEGEND: &str =
    "Bytes that the whole machine mapped through bounce buffers in each second of the middle run";

pub struct Timeline {
    pub label: &'static str,
    pub colour: usize,
    pub bytes_each_second: Vec<u64>,
}

pub struct Timelines {
    plots: Vec<(String, Vec<Timeline>)>,
    seconds: usize,
    peak_bytes: u64,
}

impl Timelines {
    /// Makes a block of titled plots, unless nothing bounced in any of them.
    pub fn block(plots: impl Iterator<Item = (String, Vec<Timeline>)>) -> Option<Block> {
        let mut plots: Vec<_> = plots.collect();
        let all = || plots.iter().flat_map(|plot| &plot.1);
        all()
            .flat_map(|line| &line.bytes_each_second)
            .find(|&&bytes| bytes > 0)?;
        plots.truncate(MOST_PLOTS);
        let shown = || {
            plots
                .iter()
                .flat_map(|plot| &plot.1)
                .map(|line| &line.bytes_each_second)
        };
        let (seconds, peak_bytes) = (shown().map(Vec::len).max()?, *shown().flatten().max()?);
        Some(Block::Timelines(Self {
            plots,
            seconds,
            peak_bytes,
        }))
    }

    pub(crate) fn charts(&self) -> [Block; 3] {
        let plot = |(title, timelines): &(String, Vec<Timeline>)| {
            let chart = Chart {
                size: (340, 220),
                x: 0.0..self.seconds as f64,
                least_top: self.peak_bytes as f64 / MEBIBYTE,
                x_label: |seconds| format!("{} s", tick(seconds)),
                y_unit: Some(" MiB"),
                lines: timelines.iter().map(steps).collect(),
                marks: Vec::new(),
            };
            vec![Block::Subheading(title.clone()), Block::Chart(chart)]
        };
        [
            Block::Heading("Mapped through bounce buffers".into()),
            Block::Note(format!("{LEGEND}. {MAPPED_ONCE}")),
            Block::Columns(self.plots.iter().map(plot).collect()),
        ]
    }

    pub(crate) fn bars(&self) -> String {
        let seconds_per_bar = self.seconds.div_ceil(MOST_BARS).max(1);
        let bar = |seconds: &[u64]| {
            let share = *seconds.iter().max()? as f64 / self.peak_bytes as f64;
            BARS.get((share * 8.0).ceil() as usize)
        };
        let rows = self.plots.iter().flat_map(|(title, timelines)| {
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
        let (peak, rows) = (text::bytes(self.peak_bytes), text::table(&[], rows));
        format!("{LEGEND}; {seconds_per_bar} s a bar, up to {peak}:\n{rows}\n{MAPPED_ONCE}")
    }
}

fn steps(timeline: &Timeline) -> Line {
    let step = |(second, &bytes): (usize, &u64)| {
        [second, second + 1].map(|at| (at as f64, Some(bytes as f64 / MEBIBYTE)))
    };
    let seconds = timeline.bytes_each_second.iter().enumerate();
    Line {
        label: timeline.label,
        colour: timeline.colour,
        points: seconds.flat_map(step).collect(),
    }
}
