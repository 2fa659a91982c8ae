//! Whether each source works, and why not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use cvmtune_telemetry::sample::{
    Counts, Event, KernelReadings, Reading, SystemReadings, Unavailable,
};

/// By name, not by an enum, so that one release's `doctor` can read another's daemon.
pub type Healths = BTreeMap<String, Health>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub up: bool,
    #[serde(flatten)]
    pub why_not: Option<Unavailable>,
}

impl Health {
    pub fn of<T>(reading: &Reading<T>) -> Self {
        Self {
            up: reading.is_ok(),
            why_not: reading.as_ref().err().cloned(),
        }
    }

    pub fn of_outcome<T>(outcome: &anyhow::Result<T>, fix: &str) -> Self {
        let why_not = outcome.as_ref().err().map(|error| Unavailable {
            cause: format!("{error:#}"),
            fix: Some(fix.to_owned()),
        });
        Self {
            up: outcome.is_ok(),
            why_not,
        }
    }

    /// The first of `events` that is missing gives the cause.
    fn of_events(counts: &Counts, events: &[Event]) -> Self {
        let missing = |event| match counts.get(event) {
            Some(count) => count.as_ref().err().cloned(),
            None => Some(Unavailable {
                cause: "the event was not opened".into(),
                fix: None,
            }),
        };
        Self::of(&events.iter().find_map(missing).map_or(Ok(()), Err))
    }
}

pub fn of_kernel(readings: &KernelReadings) -> [(&'static str, Health); 7] {
    const CPI: [Event; 2] = [Event::Cycles, Event::Instructions];
    const MISSES: [Event; 3] = [Event::DtlbMisses, Event::ItlbMisses, Event::CacheMisses];
    [
        (
            "machine_counters",
            Health::of_events(&readings.machine, &CPI),
        ),
        (
            "machine_misses",
            Health::of_events(&readings.machine, &MISSES),
        ),
        (
            "postgres_cgroup",
            Health::of_events(&readings.postgres, &[Event::CpuClockNs]),
        ),
        (
            "postgres_counters",
            Health::of_events(&readings.postgres, &CPI),
        ),
        (
            "postgres_misses",
            Health::of_events(&readings.postgres, &MISSES),
        ),
        ("swiotlb_bounces", Health::of(&readings.bounces)),
        ("swiotlb_pool", Health::of(&readings.pool)),
    ]
}

pub fn of_system(readings: &SystemReadings) -> [(&'static str, Health); 4] {
    [
        ("faults", Health::of(&readings.faults)),
        ("memory", Health::of(&readings.memory)),
        ("pressure", Health::of(&readings.pressure)),
        ("steal", Health::of(&readings.cpu)),
    ]
}
