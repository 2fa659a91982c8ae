//! Compares two machine profiles. Each recent sweep counts as one run.

use std::collections::BTreeSet;

use cvmtune_advisor::advice::Item;
use cvmtune_advisor::overhead::Cause;
use cvmtune_probe::{Interval, Overhead};

use super::answer::{Answer, LEAST_GROWTH};
use super::result::{Comparison, Section};
use super::row::{Row, Side};
use crate::profile::report::machine;
use cvmtune_calibrate::{Level, OLD_PROFILE, Profile};
use cvmtune_report::text;
use cvmtune_report::unit::Unit;

/// These probes have no interval, and sweeps of one quiet VM have differed by 1.4 times.
const LEAST_GROWTH_OF_AN_OVERHEAD: f64 = 1.5;

pub fn compare(profiles: [&Profile; 2]) -> Comparison {
    let level = |name, unit, of: &dyn Fn(&Level) -> Option<f64>| {
        let side = |profile: &Profile| {
            let median = of(&profile.level)?;
            let sweeps = (1..)
                .zip(&profile.recent_levels)
                .filter_map(|(run, level)| Some((run, of(level)?)));
            let side =
                Side::of(&Vec::from_iter(sweeps), unit != Unit::Nanoseconds).or(once(median))?;
            Some(Side { median, ..side })
        };
        Row::new(name, unit, profiles.map(side))
    };
    let (ns, rate) = (Unit::Nanoseconds, Unit::BytesPerSecond);
    let overhead = |it: Overhead| level(it.label(), ns, &|level| level.overheads.ns(it));
    let [first, second] = profiles.map(|profile| &profile.level);
    let for_translation: &[Item] = match profiles[1].huge_page_saving_ns() {
        Some(saving_ns) if saving_ns.low <= 0.0 => &[],
        _ => &[Item::HugePages],
    };
    // A row with advice is a cost that the answer may name.
    let levels: [(_, Option<&[Item]>); 11] = [
        (
            level("effective cache", Unit::Bytes, &|it| {
                Some(it.cache_budget_bytes as f64)
            }),
            None,
        ),
        (
            level("cache latency", ns, &|it| Some(it.cache_latency_ns)),
            None,
        ),
        (
            level("DRAM latency", ns, &|it| Some(it.dram_latency_ns)),
            Some(&[Item::CostUnits]),
        ),
        (
            level("translation", ns, &|it| Some(it.translation_ns)),
            Some(for_translation),
        ),
        (
            level("bandwidth", rate, &|it| Some(it.bandwidth_bytes_per_second)),
            Some(&[Item::CostUnits]),
        ),
        (
            level("copying", rate, &|it| Some(it.copy_bytes_per_second)),
            Some(&[Item::SharedBuffers, Item::WorkMem]),
        ),
        (overhead(Overhead::HostTrap), Some(&[Item::HaltPolling])),
        (overhead(Overhead::Wakeup), Some(Cause::Wakeups.items())),
        (overhead(Overhead::AwakeWakeup), None),
        (
            overhead(Overhead::FirstTouch),
            Some(&[Item::Allocator, Item::HugePages, Item::UnacceptedMemory]),
        ),
        (overhead(Overhead::ClockRead), Some(&[Item::ClockSource])),
    ];
    let mut answer = Answer::new(
        None,
        levels
            .iter()
            .filter_map(|(row, advice)| Some((row.clone(), (*advice)?))),
    );
    // The probe that gave no interval could read translation several times too high.
    let is_any_old = first.intervals.is_none() || second.intervals.is_none();
    for (measure, is_like) in [
        (
            "DRAM latency",
            first.is_like(second, |it| padded(it.dram_latency_ns)),
        ),
        (
            "translation",
            is_any_old || first.is_like(second, |it| padded(it.translation_ns)),
        ),
        (
            "bandwidth",
            first.is_like(second, |it| padded(it.bandwidth_bytes_per_second)),
        ),
        (
            "copying",
            first.is_like(second, |it| padded(it.copy_bytes_per_second)),
        ),
    ] {
        if is_like {
            answer.doubt(measure);
        }
    }
    for row in Overhead::ALL.into_iter().filter_map(overhead) {
        if row
            .ratio
            .is_some_and(|ratio| ratio < LEAST_GROWTH_OF_AN_OVERHEAD)
        {
            answer.doubt(&row.measure);
        }
    }
    let parameter = |name, of: fn(&Profile) -> f64| {
        Row::new(name, Unit::Plain, profiles.map(|profile| once(of(profile))))
    };
    let parameters = [
        parameter("eta_dm", |profile| profile.eta_dm),
        parameter("eta_rmp", |profile| profile.eta_rmp),
        parameter("alpha_rmp", |profile| profile.alpha_rmp),
    ];
    let curves = profiles.map(|profile| &profile.sweep.latency_curve);
    let sizes: BTreeSet<_> = curves
        .into_iter()
        .flatten()
        .map(|point| point.size_bytes)
        .filter(|bytes| bytes.is_power_of_two())
        .collect();
    let point = |bytes| {
        let sides = curves.map(|curve| {
            once(
                curve
                    .iter()
                    .find(|point| point.size_bytes == bytes)?
                    .latency_ns,
            )
        });
        Row::new(&text::bytes(bytes), Unit::Nanoseconds, sides)
    };
    let sections = vec![
        Section::new("probes", levels.map(|(row, _)| row)),
        Section::new("parameters", parameters),
        Section::new("latency by working set", sizes.into_iter().map(point)),
    ];
    let describe = |profile: &Profile| {
        format!(
            "{}; {}",
            machine(profile.hardware.technology),
            profile.hardware.cpu_model
        )
    };
    let mut comparison = Comparison::new(profiles.map(describe), sections);
    comparison.answer = answer;
    comparison.notes.extend(is_any_old.then(|| {
        format!(
            "A file has no intervals, as {OLD_PROFILE}. Calibrate again to compare translation."
        )
    }));
    comparison.note_machines(
        profiles.map(|profile| Some(profile.hardware.technology)),
        profiles.map(|profile| Some(&profile.hardware)),
    );
    comparison
}

/// Two padded intervals lie apart only if the least growth lies between their near ends.
fn padded(interval: Interval) -> Interval {
    Interval {
        low: interval.low / LEAST_GROWTH.sqrt(),
        high: interval.high * LEAST_GROWTH.sqrt(),
    }
}

fn once(value: f64) -> Option<Side> {
    Side::of(&[(1, value)], false)
}
