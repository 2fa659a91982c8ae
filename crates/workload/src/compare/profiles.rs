//! Compares two results of `cvmtune profile`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use cvmtune_advisor::advice::Item;
use cvmtune_advisor::overhead::Cause;

use super::answer::Answer;
use super::result::{Comparison, Section, TimeRatios};
use super::row::{Row, Side};
use crate::profile::report;
use crate::profile::{Measure, Span, Stretch, WorkloadProfile};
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
    let values = values(profiles);
    let main_sections = 1 + usize::from(!values.rows.is_empty());
    sections.insert(1, values);
    let mut comparison = Comparison::new(profiles.map(report::headline), sections);
    comparison.time_ratios = TimeRatios::of(&phases, "time");
    comparison.main_sections = main_sections;
    let do_counts_differ =
        matches!(profiles.map(|it| it.includes_kernel), [Some(a), Some(b)] if a != b);
    let totals = stretches.each_ref().map(|all| all.first());
    comparison.answer = answer(&comparison, totals, do_counts_differ);

    comparison.note_machines(
        profiles.map(|profile| profile.technology),
        profiles.map(|profile| profile.hardware.as_ref()),
    );
    let notes = &mut comparison.notes;
    if !by_phase[0].keys().eq(by_phase[1].keys()) {
        notes.push("The phases differ, so the totals may not cover the same work.".into());
    }
    if do_counts_differ {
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
        (comparison.sides[0], &caveats[0], &caveats[1]),
        (comparison.sides[1], &caveats[1], &caveats[0]),
    ] {
        notes.extend(
            own.iter()
                .filter(|line| !other.contains(line))
                .map(|line| format!("{side}: {line}")),
        );
    }
    comparison
}

fn answer(
    comparison: &Comparison,
    totals: [Option<&Stretch>; 2],
    do_counts_differ: bool,
) -> Answer {
    /// A few faults or bytes can grow manyfold and cost nothing, so each cost has a least value.
    const COSTS: [(Measure, f64, &[Item]); 7] = [
        (Measure::Cpi, 0.0, &[Item::HugePages, Item::CostUnits]),
        (Measure::DtlbMissesPerCycle, 0.0, &[Item::HugePages]),
        (Measure::ItlbMissesPerCycle, 0.0, &[]),
        (Measure::CacheMissesPerCycle, 0.0, &[Item::CostUnits]),
        (
            Measure::MinorFaults,
            10e3,
            &[Item::Allocator, Item::HugePages],
        ),
        (Measure::MajorFaults, 100.0, &[]),
        (
            Measure::BouncedBytes,
            1e6,
            &[Item::SharedBuffers, Item::WorkMem, Item::BouncePool],
        ),
    ];
    let reaches = |row: &Row, least: f64| row.confidential.iter().any(|side| side.median >= least);
    let cost = |(measure, least, advice)| {
        let (_, label, _) = Measure::SHOWN
            .into_iter()
            .find(|shown| shown.0 == measure)?;
        Some((
            comparison
                .row("total", label)
                .filter(|row| reaches(row, least)),
            advice,
        ))
    };
    // Parallel work has more CPU time than time, and then this shows nothing.
    let waiting = |total: Option<&Stretch>| {
        let seconds = |span: &Span, measure| span.measures.get(&measure).copied();
        let off_cpu = |(run, span): &(usize, Span)| {
            Some((
                *run,
                seconds(span, Measure::Seconds)? - seconds(span, Measure::CpuSeconds)?,
            ))
        };
        let runs = total
            .filter(|total| !total.timed_out())?
            .runs
            .iter()
            .map(off_cpu);
        Side::of(&runs.collect::<Option<Vec<_>>>()?, false).filter(|side| side.median >= 0.0)
    };
    let time = comparison.row("total", "time");
    let tenth_of_time = time
        .iter()
        .flat_map(|row| &row.confidential)
        .map(|side| side.median / 10.0)
        .sum();
    let waiting = Row::new("time off the CPU", Unit::Seconds, totals.map(waiting));
    let cause =
        |(_, cause): (Measure, Cause)| Some((cause, comparison.row("total", cause.label())?));
    let mut causes = Vec::from_iter(Measure::CAUSES.into_iter().filter_map(cause));
    causes.retain(|(_, row)| row.plain.is_some() && row.confidential.is_some());
    let has = |cause| causes.iter().any(|it| it.0 == cause);
    // A file without the waits does not say what the time off the CPU went to, so no advice follows.
    let waiting = waiting.filter(|row| reaches(row, tenth_of_time) && !has(Cause::CoreWait));
    let waiting = (waiting, &[][..]);
    // Counts with the kernel's work and without it cannot be compared.
    let costs = COSTS.into_iter().filter(|cost| match cost.0 {
        Measure::BouncedBytes => !has(Cause::BounceCopies),
        Measure::MinorFaults if has(Cause::PageFaults) => false,
        _ => !do_counts_differ,
    });
    let mut answer = Answer::new(time, costs.filter_map(cost).chain([waiting]));
    let parts = ["CPU time"]
        .into_iter()
        .chain(Cause::WAITS.map(Cause::label));
    let second = |label| Some(comparison.row("total", label)?.confidential?.median);
    let busy_seconds: f64 = parts.filter_map(second).sum();
    // A process that was mostly idle has not been slowed by a large share of next to nothing.
    answer.lead_with(causes, busy_seconds.max(10.0 * tenth_of_time));
    answer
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
