//! Catches a PMU that opens and runs but does not count, as when the host starves it.

use std::hint::black_box;
use std::path::Path;

use super::counter::EventCounter;
use crate::sample::perf::PerfTarget;
use crate::sample::refusal::Circumstances;
use crate::sample::{Event, Reading, Unavailable};

/// A loop of this many iterations takes about a millisecond.
const ITERATIONS: u32 = 1_000_000;
/// The plausible instructions or cycles per iteration, on any CPU and in any build.
const PLAUSIBLE: std::ops::RangeInclusive<f64> = 0.1..=1000.0;

pub fn run() -> Reading<()> {
    for (event, unit) in [
        (Event::Instructions, "instructions"),
        (Event::Cycles, "cycles"),
    ] {
        // An event that does not open, or is not scheduled, reports that for itself.
        if let Ok(count) = count_known_loop(event, ITERATIONS) {
            verdict(unit, count, ITERATIONS)?;
        }
    }
    Ok(())
}

/// Counts an event over a loop whose steps are all alike, and take a few instructions each.
pub fn count_known_loop(event: Event, iterations: u32) -> Reading<f64> {
    let mut counter = EventCounter::open(event, PerfTarget::OwnUserCode).map_err(|error| {
        Circumstances::read(Path::new("/")).explain(&error, event.is_hardware())
    })?;
    for step in 0..iterations {
        black_box(step);
    }
    counter.read().flatten()
}

fn verdict(unit: &str, count: f64, iterations: u32) -> Reading<()> {
    if PLAUSIBLE.contains(&(count / f64::from(iterations))) {
        return Ok(());
    }
    Err(Unavailable::without_fix(format!(
        "the counters failed their self-test: {count:.0} {unit} for a loop of {iterations} steps; \
         the host does not give this guest a working PMU"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plausible_count_passes() {
        assert_eq!(verdict("instructions", 4e6, 1_000_000), Ok(()));
        let starved = verdict("instructions", 395.0, 1_000_000).unwrap_err();
        assert!(starved.cause.contains("395 instructions"), "{starved:?}");
        for count in [0.0, 2.8e14, f64::NAN] {
            assert!(verdict("cycles", count, 1_000_000).is_err());
        }
    }

    #[test]
    fn a_software_clock_sees_the_known_loop() {
        if let Err(error) = EventCounter::open(Event::CpuClockNs, PerfTarget::OwnUserCode) {
            assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied);
            return cvmtune_testkit::skip(
                "a_software_clock_sees_the_known_loop",
                &error.to_string(),
            );
        }
        // No CPU takes more than 20 steps in a nanosecond, so the loop was not optimised away.
        assert!(
            count_known_loop(Event::CpuClockNs, ITERATIONS).unwrap() > f64::from(ITERATIONS) / 20.0
        );
    }

    #[test]
    fn hardware_counters_see_the_known_loop() {
        let name = "hardware_counters_see_the_known_loop";
        let Ok(instructions) = count_known_loop(Event::Instructions, ITERATIONS) else {
            return cvmtune_testkit::skip_even_in_ci(name, "instructions cannot be counted here");
        };
        if let Err(reason) = run() {
            return cvmtune_testkit::skip_even_in_ci(name, &reason.cause);
        }
        let each_step = instructions / f64::from(ITERATIONS);
        assert!((1.0..200.0).contains(&each_step), "{each_step}");
    }
}
