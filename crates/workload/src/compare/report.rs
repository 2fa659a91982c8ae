//! Builds the document that reports a comparison.

use super::result::{Comparison, Row, SIDES, Section, Side};
use cvmtune_report::Block;
use cvmtune_report::text::number;
use cvmtune_report::timelines::{Timeline, Timelines};

const COLOURS: [usize; 2] = [0, 5];
const LEGEND: &str = "Medians of the runs, and then the worst run. A ratio is confidential over plain; ! marks a spike.";
const HEADER: [&str; 7] = [
    "",
    "plain",
    "confidential",
    "ratio",
    "worst plain",
    "worst confidential",
    "ratio",
];

pub fn document(comparison: &Comparison) -> Vec<Block> {
    // A single run has no worst run, so the last three columns are left out.
    let has_repeats = sides(comparison).any(|(.., side)| side.runs > 1);
    let header = &HEADER[..if has_repeats { 7 } else { 4 }];
    let group = |section: &Section| {
        let rows = section.rows.iter().map(|row| cells(row, header.len()));
        (section.name.clone(), rows.collect())
    };
    let files = [
        [SIDES[0], &comparison.plain],
        [SIDES[1], &comparison.confidential],
    ];
    let plots = Timelines::block(comparison.sections.iter().filter_map(plot));
    vec![
        Block::table(&[], files),
        Block::Summary(vec![Block::List(remarks(comparison))]),
        Block::grouped(header, comparison.sections.iter().map(group)),
        Block::Note(LEGEND.into()),
        Block::PageOnly(plots.into_iter().collect()),
    ]
}

/// A section in which nothing bounced has no plot.
fn plot(section: &Section) -> Option<(String, Vec<Timeline>)> {
    let sides = &section.bounced_bytes_each_second;
    let timeline = |at: usize| {
        Some(Timeline {
            label: SIDES[at],
            colour: COLOURS[at],
            bytes_each_second: sides[at].clone()?,
        })
    };
    let has_bounces = sides.iter().flatten().flatten().any(|&bytes| bytes > 0);
    has_bounces.then(|| (section.name.clone(), (0..2).filter_map(timeline).collect()))
}

fn cells(row: &Row, count: usize) -> Vec<String> {
    let cell = |side: &Option<Side>, write: &dyn Fn(&Side) -> String| {
        side.as_ref().map_or("unavailable".into(), write)
    };
    let median = |side: &Side| row.unit.write(side.median);
    let worst =
        |side: &Side| row.unit.write(side.worst) + if side.spikes.is_empty() { "" } else { " !" };
    let ratio = |ratio: Option<f64>| ratio.map_or("-".into(), number);
    let cells = [
        row.measure.clone(),
        cell(&row.plain, &median),
        cell(&row.confidential, &median),
        ratio(row.ratio),
        cell(&row.plain, &worst),
        cell(&row.confidential, &worst),
        ratio(row.worst_ratio),
    ];
    cells.into_iter().take(count).collect()
}

fn remarks(comparison: &Comparison) -> Vec<String> {
    let spread = comparison.time_ratios.iter().map(|ratios| {
        let (median, worst, part) = (
            number(ratios.median),
            number(ratios.worst),
            &ratios.worst_in,
        );
        format!("Time over the parts: a median of {median}×, and at worst {worst}×, in {part}.")
    });
    let spikes = sides(comparison).flat_map(|(section, row, name, side)| {
        side.spikes.iter().map(move |spike| {
            format!(
                "Spike: {name} run {} had {}× the others' {} in {section}.",
                spike.run,
                number(spike.ratio),
                row.measure
            )
        })
    });
    let lines = spread.chain(comparison.notes.iter().cloned()).chain(spikes);
    lines.collect()
}

fn sides(comparison: &Comparison) -> impl Iterator<Item = (&str, &Row, &str, &Side)> {
    let rows = comparison
        .sections
        .iter()
        .flat_map(|section| section.rows.iter().map(|row| (section.name.as_str(), row)));
    rows.flat_map(|(section, row)| {
        let named = SIDES.into_iter().zip([&row.plain, &row.confidential]);
        named.filter_map(move |(name, side)| Some((section, row, name, side.as_ref()?)))
    })
}
