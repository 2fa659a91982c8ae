//! Builds the breakdown as `status`, `advise` and the status page show it.

use std::time::Duration;

use cvmtune_report::Block;
use cvmtune_report::text::{age, number, percent};
use cvmtune_telemetry::sample::Reading;

use super::{Absent, Breakdown, Share};

/// A smaller share is not worth a remedy.
const LEAST_NAMED: f64 = 0.01;

pub fn document(breakdown: &Reading<Breakdown>) -> Vec<Block> {
    let breakdown = match breakdown {
        Ok(breakdown) => breakdown,
        Err(why) => {
            let fix = String::from_iter(why.fix.iter().map(|fix| format!(" Fix: {fix}.")));
            let text = format!("The overhead is not known, as {}.{fix}", why.cause);
            return vec![Block::Paragraph(text)];
        }
    };
    let has_baseline = breakdown.shares.iter().any(|it| it.over_baseline.is_some());
    let mut header = vec!["overhead", "share", "basis"];
    header.extend(has_baseline.then_some("over the baseline"));
    header.push("what can lower it");
    let row = |it: &Share| {
        let mut row = vec![
            it.cause.label().into(),
            percent(it.share),
            it.basis().into(),
        ];
        row.extend(has_baseline.then(|| it.over_baseline.map_or("-".into(), percent)));
        row.push(match it.share >= LEAST_NAMED {
            true => it.cause.remedy(),
            false => String::new(),
        });
        row
    };
    let absent = |it: &Absent| {
        Block::Note(format!(
            "No figure for {}: {}.",
            it.cause.label(),
            it.reason
        ))
    };
    let mut blocks = vec![
        Block::Paragraph(format!(
            "In the last {}, PostgreSQL's processes ran or waited to run for {} s. Of that time:",
            age(Duration::try_from_secs_f64(breakdown.seconds.round()).unwrap_or_default()),
            number(breakdown.busy_seconds)
        )),
        Block::table(&header, breakdown.shares.iter().map(row)),
    ];
    blocks.extend(breakdown.absent.iter().map(absent));
    blocks
}
