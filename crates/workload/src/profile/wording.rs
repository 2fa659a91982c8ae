//! The words and rows that a profile's text and page share.

use std::collections::BTreeMap;

use super::{Measure, Stretch, WorkloadProfile};
use crate::spikes::spikes;
use cvmtune_model::statistics::median;
use cvmtune_report::text::{count, printable};
use cvmtune_report::unit::Unit;

pub fn headline(profile: &WorkloadProfile) -> String {
    let mut parts = vec![
        profile.subject.clone(),
        count(profile.runs.len(), "run", "runs"),
    ];
    parts.extend(profile.technology.map(machine));
    parts.extend(
        profile
            .hardware
            .as_ref()
            .map(|hardware| hardware.cpu_model.clone()),
    );
    parts.retain(|part| !part.is_empty());
    printable(&parts.join("; "))
}

pub fn machine(technology: cvmtune_telemetry::platform::Technology) -> String {
    if technology.is_confidential() {
        format!("{} guest", technology.as_str().to_uppercase())
    } else {
        "not a confidential VM".into()
    }
}

fn write_median(unit: Unit, runs: &[(usize, f64)]) -> Option<String> {
    median(runs.iter().map(|run| run.1)).map(|value| unit.write(value))
}

/// Medians: a row for each measure, and a column for each of `stretches`. The header comes first.
pub fn table(stretches: &[Stretch]) -> Vec<Vec<String>> {
    let names = stretches.iter().map(|stretch| printable(stretch.name()));
    let row = |(measure, label, unit): (Measure, &str, Unit)| {
        let cell = |stretch: &Stretch| match write_median(unit, &stretch.values(measure)) {
            Some(written) if stretch.timed_out() => format!("{written} (cut off)"),
            written => written.unwrap_or("unavailable".into()),
        };
        [label.into()]
            .into_iter()
            .chain(stretches.iter().map(cell))
            .collect()
    };
    let header = ["median".into()].into_iter().chain(names).collect();
    [header]
        .into_iter()
        .chain(Measure::SHOWN.map(row))
        .collect()
}

pub fn values(profile: &WorkloadProfile) -> Vec<Vec<String>> {
    let row = |(name, runs): (&str, Vec<_>)| {
        Some(vec![printable(name), write_median(Unit::Plain, &runs)?])
    };
    profile.values().into_iter().filter_map(row).collect()
}

/// What is unavailable and why, and all else that bears on the figures.
pub fn caveats(profile: &WorkloadProfile) -> Vec<String> {
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    for (measure, label, _) in Measure::SHOWN {
        if let Some(why) = profile.why_not(measure) {
            missing
                .entry((&why.cause, &why.fix))
                .or_default()
                .push(label);
        }
    }
    let mut lines: Vec<_> = profile
        .stopped
        .iter()
        .map(|why| format!("Stopped early: {why}."))
        .collect();
    for ((cause, fix), labels) in missing {
        let fix = fix
            .as_ref()
            .map(|fix| format!(" Fix: {fix}."))
            .unwrap_or_default();
        lines.push(format!(
            "Unavailable ({}): {cause}.{fix}",
            labels.join(", ")
        ));
    }
    if profile.includes_kernel == Some(false) && profile.why_not(Measure::CpuSeconds).is_none() {
        lines.push(
            "Cycles, misses and faults are those of user code; with sudo, the kernel's count too."
                .into(),
        );
    }
    if profile.runs.iter().any(|run| run.total.timed_out) {
        lines.push(
            "A query was cut off at --timeout, so its figures are those of a part of it.".into(),
        );
    }
    lines.extend(profile.notes.iter().cloned());
    lines.iter().map(|line| printable(line)).collect()
}

pub fn remarks(profile: &WorkloadProfile, stretches: &[Stretch]) -> Vec<String> {
    let mut lines = caveats(profile);
    for stretch in stretches {
        let name = printable(stretch.name());
        for (run, ratio) in spikes(&stretch.values(Measure::Seconds), false) {
            if stretch.may_spike(run) {
                lines.push(format!(
                    "Spike: {name} took {ratio:.2}× the others' time in run {run}."
                ));
            }
        }
    }
    lines
}

/// Those to draw, which is none where nothing bounced.
pub fn timelines(stretches: &[Stretch]) -> Vec<(&str, &[u64])> {
    let all = stretches
        .iter()
        .filter_map(|stretch| Some((stretch.name(), stretch.typical_timeline()?)));
    let has_bounces = all
        .clone()
        .any(|(_, seconds)| seconds.iter().any(|&bytes| bytes > 0));
    all.filter(|_| has_bounces).take(50).collect()
}

pub const TIMELINES_LEGEND: &str =
    "Bytes that the whole machine mapped through bounce buffers in each second of the middle run";
