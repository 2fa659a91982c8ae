//! The words and rows that a comparison's text and page share.

use super::result::{Comparison, Row, SIDES, Side, TimeRatios};
use cvmtune_report::text::{number, printable};

pub const LEGEND: &str = "Medians of the runs, and then the worst run. A ratio is confidential over plain; ! marks a spike.";
const HEADER: [&str; 7] = [
    "",
    "plain",
    "confidential",
    "ratio",
    "worst plain",
    "worst confidential",
    "ratio",
];

/// Single runs have no worst.
pub fn header(comparison: &Comparison) -> &'static [&'static str] {
    let has_repeats = sides(comparison).any(|(.., side)| side.runs > 1);
    &HEADER[..if has_repeats { 7 } else { 4 }]
}

pub fn cells(row: &Row, count: usize) -> Vec<String> {
    let cell = |side: &Option<Side>, write: &dyn Fn(&Side) -> String| {
        side.as_ref().map_or("unavailable".into(), write)
    };
    let median = |side: &Side| row.unit.write(side.median);
    let worst =
        |side: &Side| row.unit.write(side.worst) + if side.spikes.is_empty() { "" } else { " !" };
    let ratio = |ratio: Option<f64>| ratio.map_or("-".into(), number);
    let cells = [
        printable(&row.measure),
        cell(&row.plain, &median),
        cell(&row.confidential, &median),
        ratio(row.ratio),
        cell(&row.plain, &worst),
        cell(&row.confidential, &worst),
        ratio(row.worst_ratio),
    ];
    cells.into_iter().take(count).collect()
}

pub fn files(comparison: &Comparison) -> [[String; 2]; 2] {
    [
        [SIDES[0], &comparison.plain],
        [SIDES[1], &comparison.confidential],
    ]
    .map(|pair| pair.map(printable))
}

pub fn remarks(comparison: &Comparison) -> Vec<String> {
    let spread = comparison.time_ratios.iter().map(
        |TimeRatios {
             median,
             worst,
             worst_in,
         }| {
            format!(
                "Time over the parts: a median of {}×, and at worst {}×, in {worst_in}.",
                number(*median),
                number(*worst)
            )
        },
    );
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
    lines.map(|line| printable(&line)).collect()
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
