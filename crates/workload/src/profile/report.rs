//! Builds the document that reports a workload profile.

use std::collections::BTreeMap;

use super::{Measure, Stretch, WorkloadProfile};
use crate::spikes::spikes;
use cvmtune_model::statistics::median;
use cvmtune_report::Block;
use cvmtune_report::text::{count, printable};
use cvmtune_report::timelines::{Timeline, Timelines};
use cvmtune_report::unit::Unit;

const COLUMNS_PER_TABLE: usize = 6;

pub fn document(profile: &WorkloadProfile) -> Vec<Block> {
    let stretches = profile.stretches();
    let mut blocks = vec![Block::Paragraph(headline(profile))];
    blocks.extend(stretches.chunks(COLUMNS_PER_TABLE).map(medians));
    let remarks = Block::List(remarks(profile, &stretches));
    blocks.push(Block::Summary(vec![remarks]));
    let value =
        |(name, runs): (&str, Vec<_>)| Some([name.into(), write_median(Unit::Plain, &runs)?]);
    let values: Vec<_> = profile.values().into_iter().filter_map(value).collect();
    if !values.is_empty() {
        blocks.push(Block::Heading("Medians reported by the command".into()));
        blocks.push(Block::table(&[], values));
    }
    let plot = |stretch: &Stretch| {
        let timeline = Timeline {
            label: "mapped",
            colour: 5,
            bytes_each_second: stretch.typical_timeline()?.into(),
        };
        Some((stretch.name().into(), vec![timeline]))
    };
    blocks.extend(Timelines::of(stretches.iter().filter_map(plot)).map(Block::Timelines));
    blocks
}

/// Describes the profile on one line, which `compare` also puts in its JSON.
pub fn headline(profile: &WorkloadProfile) -> String {
    let runs = count(profile.runs.len(), "run", "runs");
    let mut parts = vec![profile.subject.clone(), runs];
    parts.extend(profile.technology.map(machine));
    parts.extend(profile.hardware.iter().map(|it| it.cpu_model.clone()));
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

/// Makes a table with a row for each measure that any of them has, and a column for each of `stretches`.
fn medians(stretches: &[Stretch]) -> Block {
    let row = |(measure, label, unit): (Measure, &str, Unit)| {
        let cell = |stretch: &Stretch| match write_median(unit, &stretch.values(measure)) {
            Some(written) if stretch.timed_out() => format!("{written} (cut off)"),
            written => written.unwrap_or("unavailable".into()),
        };
        std::iter::once(label.into())
            .chain(stretches.iter().map(cell))
            .collect::<Vec<_>>()
    };
    let names = stretches.iter().map(Stretch::name);
    let header: Vec<_> = ["median"].into_iter().chain(names).collect();
    let is_known = |(measure, ..): &(Measure, _, _)| {
        stretches.iter().any(|it| !it.values(*measure).is_empty())
    };
    Block::table(
        &header,
        Measure::SHOWN.into_iter().filter(is_known).map(row),
    )
}

/// Lists what is unavailable or bears on the figures. `compare` also puts the lines in its JSON.
pub fn caveats(profile: &WorkloadProfile) -> Vec<String> {
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    for (measure, label, _) in Measure::SHOWN {
        if let Some(why) = profile.why_not(measure) {
            let labels = missing.entry((&why.cause, &why.fix)).or_default();
            labels.push(label);
        }
    }
    let stopped = |why| format!("Stopped early: {why}.");
    let mut lines: Vec<_> = profile.stopped.iter().map(stopped).collect();
    for ((cause, fix), labels) in missing {
        let fix: String = fix.iter().map(|fix| format!(" Fix: {fix}.")).collect();
        let labels = labels.join(", ");
        lines.push(format!("Unavailable ({labels}): {cause}.{fix}"));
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

fn remarks(profile: &WorkloadProfile, stretches: &[Stretch]) -> Vec<String> {
    let mut lines = caveats(profile);
    for stretch in stretches {
        let name = stretch.name();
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
