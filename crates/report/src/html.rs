//! Renders a document as one page, which may load and run nothing. `maud` escapes all text.

use std::time::Duration;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use similar::{ChangeTag, TextDiff};

use crate::plot::{Chart, Line};
use crate::text::{MAPPED_ONCE, tick};
use crate::timelines::{LEGEND, Timeline, Timelines};
use crate::{Block, Table};

pub fn render(title: &str, document: &[Block]) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                (blocks(document)?)
                footer.quiet { "cvmtune " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    Ok(page.into_string())
}

fn blocks(document: &[Block]) -> Result<Markup> {
    let list = |lines: &[String]| html! { ul { @for line in lines { li { (line) } } } };
    Ok(html! { @for block in document { @match block {
        Block::Heading(text) => h2 { (text) },
        Block::Subheading(text) => h3 { (text) },
        Block::Paragraph(text) => p { (text) },
        Block::Note(text) => p.quiet { (text) },
        Block::Verdict(state, text) => p.verdict.(state) { (text) },
        Block::List(lines) => (list(lines)),
        Block::TitledList(title, lines) => @if !lines.is_empty() { h2 { (title) } (list(lines)) },
        Block::Table(it) => (table(it)),
        Block::Checks(checks) => div.wide { table.findings { @for check in checks { tr.(check.state) {
            td { (check.state) }
            td { (check.name) }
            td { (check.detail) @if let Some(fix) = &check.fix { div.quiet { "Fix: " (fix) } } }
        } } } },
        Block::Card(title, fields) => {
            h3 { (title) }
            dl { @for field in fields {
                dt { (field.label) }
                dd { @if field.is_verbatim { code { (field.text) } } @else { (field.text) } }
            } }
        },
        Block::Preformatted(text) => pre { (text) },
        Block::Difference(old, new) => (difference(old, new)),
        Block::Timelines(timelines) => (blocks(&timeline_charts(timelines))?),
        Block::Chart(chart) => (chart.draw()?),
        Block::Summary(inner) | Block::PageOnly(inner) => (blocks(inner)?),
        Block::Details { row, title, note, body } => details {
            summary { (title) " " span.quiet { (note) } }
            // A browser opens the details when a link leads inside them.
            div id={ "row-" (row) } { (blocks(body)?) }
        },
        Block::Columns(columns) => div.beside { @for column in columns { section { (blocks(column)?) } } },
        Block::Links(label, links) => p.quiet { (label) ": " @for [text, address] in links { a href=(address) { (text) } " " } },
    } } })
}

fn table(table: &Table) -> Markup {
    html! { div.wide { table.figures[table.is_numeric] {
        @if !table.header.is_empty() { thead { tr { @for name in &table.header { th { (name) } } } } }
        @for (name, rows) in &table.groups { tbody {
            @if let Some(name) = name { tr.group { th colspan=(table.header.len()) { (name) } } }
            @for (row, cells) in rows.iter().enumerate() { tr {
                @for (column, cell) in cells.iter().enumerate() { td {
                    @if table.is_linked && column == 0 { a href={ "#row-" (row) } { (cell) } } @else { (cell) }
                } }
            } }
        } }
    } } }
}

fn difference(old: &str, new: &str) -> Markup {
    let lines = TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(old, new);
    html! {
        pre {
            @for change in lines.iter_all_changes() {
                @match change.tag() {
                    ChangeTag::Equal => { "  " (change.value()) }
                    ChangeTag::Delete => del { "- " (change.value()) },
                    ChangeTag::Insert => ins { "+ " (change.value()) },
                }
            }
        }
    }
}

const MEBIBYTE: f64 = 1_048_576.0;

fn timeline_charts(all: &Timelines) -> [Block; 3] {
    let plot = |(title, timelines): &(String, Vec<Timeline>)| {
        let chart = Chart {
            size: (340, 220),
            x: 0.0..all.seconds as f64,
            least_top: all.peak_bytes as f64 / MEBIBYTE,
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
        Block::Columns(all.plots.iter().map(plot).collect()),
    ]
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
