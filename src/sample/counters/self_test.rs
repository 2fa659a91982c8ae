//! Catches a PMU that opens and runs but does not count, as when the host starves it.

use std::hint::black_box;

use super::counter::EventCounter;
use crate::sample::perf::Scope;
use crate::sample::{Event, Reading, Unavailable};

/// About a millisecond.
const ITERATIONS: u32 = 1_000_000;
/// Instructions or cycles for one iteration. Wide enough for any CPU and any build.
const PLAUSIBLE: std::ops::RangeInclusive<f64> = 0.1..=1000.0;

pub fn run() -> Reading<()> {
    for (event, unit) in [
        (Event::Instructions, "instructions"),
        (Event::Cycles, "cycles"),
    ] {
        // An event that does not open, or is not scheduled, reports that for itself.
        if let Some(count) = count_known_loop(event) {
            verdict(unit, count, ITERATIONS)?;
        }
    }
    Ok(())
}

fn count_known_loop(event: Event) -> Option<f64> {
    let mut counter = EventCounter::open(event, Scope::OwnUserCode).ok()?;
    for step in 0..ITERATIONS {
        black_box(step);
    }
    counter.read().flatten().ok()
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
