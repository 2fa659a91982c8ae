//! Compares two machine profiles. Each recent sweep counts as one run.

use std::collections::BTreeSet;

use super::result::{Comparison, Row, Section, Side};
use crate::profile::report::machine;
use cvmtune_calibrate::{Level, Profile};
use cvmtune_report::text;
use cvmtune_report::unit::Unit;

pub fn compare(profiles: [&Profile; 2]) -> Comparison {
    let level = |name, unit, of: fn(&Level) -> f64| {
        let side = |profile: &Profile| {
            let sweeps: Vec<_> = (1..).zip(profile.recent_levels.iter().map(of)).collect();
            let side = Side::of(&sweeps, unit != Unit::Nanoseconds).or(once(of(&profile.level)))?;
            Some(Side {
                median: of(&profile.level),
                ..side
            })
        };
        Row::new(name, unit, profiles.map(side))
    };
    let levels = [
        level("effective cache", Unit::Bytes, |level| {
            level.cache_budget_bytes as f64
        }),
        level("cache latency", Unit::Nanoseconds, |level| {
            level.cache_latency_ns
        }),
        level("DRAM latency", Unit::Nanoseconds, |level| {
            level.dram_latency_ns
        }),
        level("translation", Unit::Nanoseconds, |level| {
            level.translation_ns
        }),
        level("bandwidth", Unit::BytesPerSecond, |level| {
            level.bandwidth_bytes_per_second
        }),
        level("copying", Unit::BytesPerSecond, |level| {
            level.copy_bytes_per_second
        }),
    ];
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
        Section::new("probes", levels),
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
    comparison.note_machines(
        profiles.map(|profile| Some(profile.hardware.technology)),
        profiles.map(|profile| Some(&profile.hardware)),
    );
    comparison
}

fn once(value: f64) -> Option<Side> {
    Side::of(&[(1, value)], false)
}
