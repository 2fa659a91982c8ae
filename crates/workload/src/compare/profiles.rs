//! Compares two results of `cvmtune profile`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::result::{Comparison, Row, SIDES, Section, Side, TimeRatios};
use crate::profile::report;
use crate::profile::{Measure, Stretch, WorkloadProfile};
use cvmtune_report::unit::Unit;

pub fn check(profile: &WorkloadProfile) -> Result<()> {
    ensure!(!profile.runs.is_empty(), "it holds no finished run");
    let spans = profile.runs.iter().flat_map(|run| {
        run.phases
            .iter()
            .map(|phase| &phase.span)
            .chain([&run.total])
    });
    let mut figures = spans.flat_map(|span| span.measures.values());
    ensure!(
        figures.all(|figure| (0.0..1e100).contains(figure)),
        "it holds a time or a count that is negative, or absurdly large"
    );
    Ok(())
}

pub fn compare(profiles: [&WorkloadProfile; 2]) -> Comparison {
    let stretches = profiles.map(WorkloadProfile::stretches);
    let by_phase = stretches.each_ref().map(|all| {
        all.iter()
            .map(|stretch| (&stretch.phase, stretch))
            .collect::<BTreeMap<_, _>>()
    });
    let only_second = stretches[1]
        .iter()
        .filter(|stretch| !by_phase[0].contains_key(&stretch.phase));
    let section = |stretch: &Stretch| {
        section(
            stretch.name(),
            by_phase
                .each_ref()
                .map(|side| side.get(&stretch.phase).copied()),
        )
    };
    let mut sections: Vec<_> = stretches[0]
        .iter()
        .chain(only_second)
        .map(section)
        .collect();

    let is_long = |section: &&Section| {
        let time = section.rows.iter().find(|row| row.measure == "time");
        time.into_iter()
            .flat_map(|row| [&row.plain, &row.confidential])
            .flatten()
            .any(|side| side.median >= Stretch::LEAST_SPIKE_SECONDS)
    };
    let phases: Vec<_> = sections.iter().skip(1).filter(is_long).cloned().collect();
    sections.insert(1, values(profiles));
    let mut comparison = Comparison::new(profiles.map(report::headline), sections);
    comparison.time_ratios = TimeRatios::of(&phases, "time");

    comparison.note_machines(
        profiles.map(|profile| profile.technology),
        profiles.map(|profile| profile.hardware.as_ref()),
    );
    let notes = &mut comparison.notes;
    if !by_phase[0].keys().eq(by_phase[1].keys()) {
        notes.push("The phases differ, so the totals may not cover the same work.".into());
    }
    if let [Some(a), Some(b)] = profiles.map(|profile| profile.includes_kernel)
        && a != b
    {
        notes.push(
            "Only one side counts the kernel, so the counts cannot be compared. Use sudo for both."
                .into(),
        );
    }
    let caveats = profiles.map(report::caveats);
    notes.extend(
        caveats[0]
            .iter()
            .filter(|line| caveats[1].contains(line))
            .cloned(),
    );
    for (side, own, other) in [
        (SIDES[0], &caveats[0], &caveats[1]),
        (SIDES[1], &caveats[1], &caveats[0]),
    ] {
        notes.extend(
            own.iter()
                .filter(|line| !other.contains(line))
                .map(|line| format!("{side}: {line}")),
        );
    }
    comparison
}

fn section(name: &str, stretches: [Option<&Stretch>; 2]) -> Section {
    let side = |stretch: Option<&Stretch>, measure| {
        let stretch = stretch.filter(|stretch| !stretch.timed_out())?;
        let mut side = Side::of(&stretch.values(measure), false)?;
        let is_watched = matches!(measure, Measure::Seconds | Measure::Cycles);
        side.spikes
            .retain(|spike| is_watched && stretch.may_spike(spike.run));
        Some(side)
    };
    let row = |(measure, label, unit)| {
        Row::new(label, unit, stretches.map(|stretch| side(stretch, measure)))
    };
    Section {
        bounced_bytes_each_second: stretches
            .map(|stretch| Some(stretch?.typical_timeline()?.to_vec())),
        ..Section::new(name, Measure::SHOWN.map(row))
    }
}

fn values(profiles: [&WorkloadProfile; 2]) -> Section {
    let values = profiles.map(WorkloadProfile::values);
    let names: BTreeSet<_> = values.iter().flat_map(BTreeMap::keys).collect();
    let row = |name: &&str| {
        let is_rate = name.ends_with("_per_second");
        Row::new(
            name,
            Unit::Plain,
            values
                .each_ref()
                .map(|side| Side::of(side.get(name)?, is_rate)),
        )
    };
    Section::new("reported by the command", names.into_iter().map(row))
}
