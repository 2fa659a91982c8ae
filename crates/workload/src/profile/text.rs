//! A profile in a terminal.

use super::{WorkloadProfile, wording};
use cvmtune_report::text::{self, printable};

const COLUMNS_IN_A_TABLE: usize = 6;
const MOST_BARS: usize = 60;
const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn describe(profile: &WorkloadProfile) -> String {
    let stretches = profile.stretches();
    let mut parts = vec![wording::headline(profile)];
    let tables = stretches.chunks(COLUMNS_IN_A_TABLE).map(wording::table);
    parts.extend(
        tables
            .chain([wording::values(profile)])
            .map(|rows| text::table(&[], rows)),
    );
    parts.extend(bars(&wording::timelines(&stretches)));
    parts.push(wording::remarks(profile, &stretches).join("\n"));
    parts.retain(|part| !part.trim().is_empty());
    parts.join("\n\n")
}

/// On the same two scales.
fn bars(timelines: &[(&str, &[u64])]) -> Option<String> {
    let seconds_a_bar = timelines
        .iter()
        .map(|(_, seconds)| seconds.len())
        .max()?
        .div_ceil(MOST_BARS)
        .max(1);
    let peak_bytes = *timelines.iter().flat_map(|(_, seconds)| *seconds).max()?;
    let bar = |seconds: &[u64]| {
        let share = *seconds.iter().max()? as f64 / peak_bytes as f64;
        BARS.get((share * 8.0).ceil() as usize)
    };
    let row = |(name, seconds): &(&str, &[u64])| {
        [
            printable(name),
            seconds.chunks(seconds_a_bar).filter_map(bar).collect(),
        ]
    };
    Some(format!(
        "{}; {seconds_a_bar} s a bar, up to {}:\n{}\n{}",
        wording::TIMELINES_LEGEND,
        text::bytes(peak_bytes),
        text::table(&[], timelines.iter().map(row)),
        text::MAPPED_ONCE
    ))
}
