//! A profile as one page that needs no other file.

use anyhow::Result;
use maud::html;

use super::{WorkloadProfile, wording};
use cvmtune_report::html::{list, page, table};
use cvmtune_report::timelines::{self, Timeline};

pub fn render(profile: &WorkloadProfile) -> Result<String> {
    let stretches = profile.stretches();
    let mut rows = wording::table(&stretches).into_iter();
    let header = rows.next().unwrap_or_default();
    let plot = |(name, bytes_each_second)| {
        (
            name,
            vec![Timeline {
                label: "mapped",
                colour: 5,
                bytes_each_second,
            }],
        )
    };
    let plots: Vec<_> = wording::timelines(&stretches)
        .into_iter()
        .map(plot)
        .collect();
    let values = wording::values(profile);
    let body = html! {
        p.quiet { (wording::headline(profile)) }
        (table(&header.iter().map(String::as_str).collect::<Vec<_>>(), rows))
        (list(&wording::remarks(profile, &stretches)))
        @if !values.is_empty() {
            h2 { "Reported by the command" }
            (table(&["value", "median"], values))
        }
        @if !plots.is_empty() {
            h2 { "Mapped through bounce buffers" }
            p.quiet { (wording::TIMELINES_LEGEND) ". " (cvmtune_report::text::MAPPED_ONCE) }
            (timelines::side_by_side(&plots)?)
        }
    };
    Ok(page("cvmtune profile", body))
}
