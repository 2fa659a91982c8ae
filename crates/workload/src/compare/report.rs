//! Builds the document that reports a comparison.

use super::answer::Grown;
use super::result::{Comparison, Section};
use super::row::{Row, Side};
use cvmtune_advisor::overhead::Cause;
use cvmtune_report::Block;
use cvmtune_report::text::{count, number, percent};
use cvmtune_report::timelines::{Timeline, Timelines};

const COLOURS: [usize; 2] = [0, 5];

/// The whole report, with every section and spike.
pub fn document(comparison: &Comparison) -> Vec<Block> {
    let mut blocks = opening(comparison);
    blocks.extend(figures(comparison, &comparison.sections));
    blocks.push(Block::List(spikes(comparison).collect()));
    let plots = comparison
        .sections
        .iter()
        .filter_map(|section| plot(section, comparison.sides));
    blocks.push(Block::PageOnly(Vec::from_iter(
        Timelines::of(plots).map(Block::Timelines),
    )));
    blocks
}

/// The answer and the totals.
pub fn summary(comparison: &Comparison) -> Vec<Block> {
    let (main, rest) =
        (comparison.sections).split_at(comparison.main_sections.min(comparison.sections.len()));
    let mut blocks = opening(comparison);
    blocks.extend(figures(comparison, main));
    let more = [
        (rest.len(), "more part", "more parts"),
        (spikes(comparison).count(), "spike", "spikes"),
    ];
    let more = more
        .into_iter()
        .filter(|it| it.0 > 0)
        .map(|(number, one, many)| count(number, one, many));
    let more = Vec::from_iter(more).join(" and ");
    blocks.extend((!more.is_empty()).then(|| Block::Paragraph(format!("--details shows {more}."))));
    blocks
}

fn opening(comparison: &Comparison) -> Vec<Block> {
    let (answer, [first, second]) = (&comparison.answer, comparison.sides);
    let total = answer
        .time_ratio
        .map(|ratio| match ((ratio - 1.0) * 100.0).round() {
            0.0 => format!("The {second} run took as long as the {first} one."),
            percent @ ..0.0 => format!(
                "The {second} run took {}% less time than the {first} one.",
                -percent
            ),
            percent => format!("The {second} run took {percent}% longer than the {first} one."),
        });
    let parts = comparison.time_ratios.as_ref().map(|ratios| {
        let (median, worst, part) = (
            number(ratios.median),
            number(ratios.worst),
            &ratios.worst_in,
        );
        format!("Its parts took {median}× as long at the median, and at worst {worst}×, in {part}.")
    });
    let costs = match (answer.costs_compared, answer.grown.is_empty()) {
        (0, _) => "These files show no cost that could explain a difference. Compare `cvmtune calibrate --json` of the two machines.".into(),
        (_, true) if !answer.uncertain.is_empty() => format!("No measured cost is clearly higher on the {second} side."),
        (_, true) => format!("No measured cost is 10% higher on the {second} side."),
        (_, false) => format!("These costs are higher on the {second} side. `cvmtune advise` there says what to change."),
    };
    let uncertain = (!answer.uncertain.is_empty()).then(|| {
        format!(
            "Noise may explain the rise in: {}.",
            answer.uncertain.join(", ")
        )
    });
    let mut blocks = vec![Block::List(
        total
            .into_iter()
            .chain(parts)
            .chain([costs])
            .chain(uncertain)
            .collect(),
    )];
    if !answer.grown.is_empty() {
        blocks.push(Block::table(
            &[
                "cost",
                first,
                second,
                "growth",
                "share added",
                "what can lower it",
            ],
            answer.grown.iter().map(grown),
        ));
    }
    blocks.push(Block::List(comparison.notes.clone()));
    blocks.push(Block::table(
        &[],
        [
            [first, &comparison.plain],
            [second, &comparison.confidential],
        ],
    ));
    blocks
}

fn grown(cost: &Grown) -> [String; 6] {
    let advice = Vec::from_iter(cost.advice.iter().map(|item| item.as_str())).join(", ");
    let advice = cost.cause.map_or(advice, Cause::remedy);
    [
        cost.measure.clone(),
        cost.unit.write(cost.plain),
        cost.unit.write(cost.confidential),
        cost.growth
            .map_or("new".into(), |growth| format!("{}×", number(growth))),
        cost.added_share.map_or("-".into(), percent),
        if advice.is_empty() {
            "none".into()
        } else {
            advice
        },
    ]
}

fn figures(comparison: &Comparison, sections: &[Section]) -> [Block; 2] {
    let [first, second] = comparison.sides;
    let worst = comparison.sides.map(|side| format!("worst {side}"));
    let header = ["", first, second, "ratio", &worst[0], &worst[1], "ratio"];
    // A single run has no worst run, so the last three columns are left out.
    let has_repeats = sides(comparison).any(|(.., side)| side.runs > 1);
    let header = &header[..if has_repeats { 7 } else { 4 }];
    let group = |section: &Section| {
        let rows = section.rows.iter().map(|row| cells(row, header.len()));
        (section.name.clone(), rows.collect())
    };
    let legend = format!(
        "Medians of the runs, and then the worst run. A ratio is {second} over {first}; ! marks a spike."
    );
    [
        Block::grouped(header, sections.iter().map(group)),
        Block::Note(legend),
    ]
}

/// A section in which nothing bounced has no plot.
fn plot(section: &Section, labels: [&'static str; 2]) -> Option<(String, Vec<Timeline>)> {
    let sides = &section.bounced_bytes_each_second;
    let timeline = |at: usize| {
        Some(Timeline {
            label: labels[at],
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

fn spikes(comparison: &Comparison) -> impl Iterator<Item = String> {
    sides(comparison).flat_map(|(section, row, name, side)| {
        side.spikes.iter().map(move |spike| {
            format!(
                "Spike: run {} of the {name} side had {}× the others' {} in {section}.",
                spike.run,
                number(spike.ratio),
                row.measure
            )
        })
    })
}

fn sides(comparison: &Comparison) -> impl Iterator<Item = (&str, &Row, &str, &Side)> {
    let rows = comparison
        .sections
        .iter()
        .flat_map(|section| section.rows.iter().map(|row| (section.name.as_str(), row)));
    rows.flat_map(|(section, row)| {
        let named = comparison
            .sides
            .into_iter()
            .zip([&row.plain, &row.confidential]);
        named.filter_map(move |(name, side)| Some((section, row, name, side.as_ref()?)))
    })
}
