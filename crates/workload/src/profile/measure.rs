//! Defines what a workload profile measures, and the quotients that follow.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use cvmtune_advisor::overhead::Cause;
use cvmtune_report::unit::Unit;
use cvmtune_telemetry::sample::{Counted, Event};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Seconds,
    CpuSeconds,
    Cycles,
    Instructions,
    Cpi,
    DtlbMisses,
    ItlbMisses,
    CacheMisses,
    DtlbMissesPerCycle,
    ItlbMissesPerCycle,
    CacheMissesPerCycle,
    MinorFaults,
    MajorFaults,
    BouncedBytes,
    WakeupSeconds,
    PageFaultSeconds,
    BounceCopySeconds,
    StorageWaitSeconds,
    StealSeconds,
    CoreWaitSeconds,
}

/// A measure that was not taken has no entry.
pub type Measures = BTreeMap<Measure, f64>;

impl Measure {
    /// Reports show these measures, with these labels and units.
    pub const SHOWN: [(Self, &str, Unit); 17] = [
        (Self::Seconds, "time", Unit::Seconds),
        (Self::CpuSeconds, "CPU time", Unit::Seconds),
        (Self::Cycles, "cycles", Unit::Count),
        (Self::Instructions, "instructions", Unit::Count),
        (Self::Cpi, "CPI", Unit::Plain),
        (Self::DtlbMissesPerCycle, "dTLB misses a cycle", Unit::Plain),
        (Self::ItlbMissesPerCycle, "iTLB misses a cycle", Unit::Plain),
        (
            Self::CacheMissesPerCycle,
            "cache misses a cycle",
            Unit::Plain,
        ),
        (Self::MinorFaults, "minor faults", Unit::Count),
        (Self::MajorFaults, "major faults", Unit::Count),
        (Self::BouncedBytes, "bounced", Unit::Bytes),
        Self::cause(0),
        Self::cause(1),
        Self::cause(2),
        Self::cause(3),
        Self::cause(4),
        Self::cause(5),
    ];

    /// The time that each cause of overhead took, summed over the processes.
    pub const CAUSES: [(Self, Cause); 6] = [
        (Self::WakeupSeconds, Cause::Wakeups),
        (Self::PageFaultSeconds, Cause::PageFaults),
        (Self::BounceCopySeconds, Cause::BounceCopies),
        (Self::StorageWaitSeconds, Cause::StorageWait),
        (Self::StealSeconds, Cause::Steal),
        (Self::CoreWaitSeconds, Cause::CoreWait),
    ];

    const fn cause(at: usize) -> (Self, &'static str, Unit) {
        (
            Self::CAUSES[at].0,
            Self::CAUSES[at].1.label(),
            Unit::Seconds,
        )
    }

    /// Each quotient is listed with its dividend and its divisor.
    pub const QUOTIENTS: [(Self, Self, Self); 4] = [
        (Self::Cpi, Self::Cycles, Self::Instructions),
        (Self::DtlbMissesPerCycle, Self::DtlbMisses, Self::Cycles),
        (Self::ItlbMissesPerCycle, Self::ItlbMisses, Self::Cycles),
        (Self::CacheMissesPerCycle, Self::CacheMisses, Self::Cycles),
    ];

    pub(super) fn of_count(counted: Counted) -> (Self, fn(f64) -> f64) {
        let measure = match counted {
            Counted::Event(Event::CpuClockNs) => return (Self::CpuSeconds, |ns| ns / 1e9),
            Counted::Event(Event::Cycles) => Self::Cycles,
            Counted::Event(Event::Instructions) => Self::Instructions,
            Counted::Event(Event::DtlbMisses) => Self::DtlbMisses,
            Counted::Event(Event::ItlbMisses) => Self::ItlbMisses,
            Counted::Event(Event::CacheMisses) => Self::CacheMisses,
            Counted::MinorFaults => Self::MinorFaults,
            Counted::MajorFaults => Self::MajorFaults,
        };
        (measure, f64::round)
    }
}

pub fn with_quotients(mut measures: Measures) -> Measures {
    for (quotient, dividend, divisor) in Measure::QUOTIENTS {
        if let (Some(dividend), Some(divisor)) = (measures.get(&dividend), measures.get(&divisor))
            && *divisor > 0.0
        {
            measures.insert(quotient, dividend / divisor);
        }
    }
    measures
}

/// Sums only the measures that every part has, as a partial sum would pass for the whole.
pub fn sum(parts: &[&Measures]) -> Measures {
    if let [only] = parts {
        // The measures may hold a quotient that was typed in without its terms.
        return with_quotients((*only).clone());
    }
    let is_quotient = |measure: &Measure| {
        Measure::QUOTIENTS
            .iter()
            .any(|quotient| quotient.0 == *measure)
    };
    let measures = parts.first().into_iter().flat_map(|first| first.keys());
    let sum = |measure: &Measure| {
        Some((
            *measure,
            parts
                .iter()
                .map(|part| part.get(measure))
                .sum::<Option<f64>>()?,
        ))
    };
    with_quotients(
        measures
            .filter(|measure| !is_quotient(measure))
            .filter_map(sum)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::Measure::*;
    use super::*;

    /// `compare --json` gives a row's label as its `measure`, so programs match on it.
    #[test]
    fn the_labels_of_misses_stay_as_released() {
        let labels = Measure::SHOWN.map(|(_, label, _)| label);
        for released in [
            "dTLB misses a cycle",
            "iTLB misses a cycle",
            "cache misses a cycle",
        ] {
            assert!(labels.contains(&released), "{released}");
        }
    }

    #[test]
    fn a_sum_divides_anew_and_drops_what_a_part_lacks() {
        let first =
            with_quotients([(Cycles, 10.0), (Instructions, 1.0), (MinorFaults, 5.0)].into());
        let second = with_quotients([(Cycles, 10.0), (Instructions, 9.0)].into());
        assert_eq!(
            sum(&[&first, &second]),
            [(Cycles, 20.0), (Instructions, 10.0), (Cpi, 2.0)].into()
        );
        assert_eq!(sum(&[&[(Cpi, 1.5)].into()]), [(Cpi, 1.5)].into());
    }
}
