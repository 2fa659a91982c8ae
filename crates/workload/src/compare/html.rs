//! A comparison as one page that needs no other file.

use anyhow::Result;
use maud::html;

use super::result::SIDES;
use super::{Comparison, Section, wording};
use crate::profile::wording::TIMELINES_LEGEND;
use cvmtune_report::html::{cells, header, list, page};
use cvmtune_report::timelines::{self, Timeline};

const COLOURS: [usize; 2] = [0, 5];

pub fn render(comparison: &Comparison) -> Result<String> {
    let names = wording::header(comparison);
    let plots: Vec<_> = comparison
        .sections
        .iter()
        .filter_map(plot)
        .take(50)
        .collect();
    let body = html! {
        p.quiet { @for [side, file] in wording::files(comparison) { b { (side) } " " (file) br; } }
        (list(&wording::remarks(comparison)))
        div.wide { table.figures {
            (header(names))
            @for section in &comparison.sections {
                tbody {
                    tr.group { th colspan=(names.len()) { (section.name) } }
                    @for row in &section.rows { tr { (cells(&wording::cells(row, names.len()))) } }
                }
            }
        } }
        p.quiet { (wording::LEGEND) }
        @if !plots.is_empty() {
            h2 { "Mapped through bounce buffers" }
            p.quiet { (TIMELINES_LEGEND) ". " (cvmtune_report::text::MAPPED_ONCE) }
            (timelines::side_by_side(&plots)?)
        }
    };
    Ok(page("cvmtune comparison", body))
}

/// None where nothing bounced.
fn plot(section: &Section) -> Option<(&str, Vec<Timeline<'_>>)> {
    let sides = &section.bounced_bytes_each_second;
    let timeline = |at: usize| {
        Some(Timeline {
            label: SIDES[at],
            colour: COLOURS[at],
            bytes_each_second: sides[at].as_ref()?,
        })
    };
    let has_bounces = sides.iter().flatten().flatten().any(|&bytes| bytes > 0);
    has_bounces.then(|| (section.name.as_str(), (0..2).filter_map(timeline).collect()))
}
