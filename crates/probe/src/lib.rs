//! Measures memory latency, address translation and bandwidth by running short loads, since a guest
//! cannot look these up. `docs/probes.md` gives the method.

mod arena;
mod bandwidth;
mod budget;
mod chain;
mod error;
mod latency;
mod pin;
mod sweep;
mod timer;
mod translation;

pub use budget::{Budget, DEFAULT_MEMORY_BYTES, usable_memory};
pub use error::ProbeError;
pub use latency::SLOWEST_CACHE_NS;
pub use sweep::{LatencyPoint, Sweep, Translation};
pub use timer::median;

use arena::{Arena, Pages};
use timer::Timer;

/// The step that a sweep is about to take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    pub steps_done: u64,
    pub steps: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Allocating,
    Latency { size_bytes: u64 },
    Bandwidth,
    Translation,
}

/// Runs every probe once, on the calling thread, which stays on one CPU meanwhile.
pub fn run(budget: Budget, mut progress: impl FnMut(Progress)) -> Result<Sweep, ProbeError> {
    let arena_bytes = budget.arena_bytes()?;
    let passes = latency::passes(arena_bytes);
    let steps = passes
        .iter()
        .map(|sizes| sizes.len() as u64 + 1)
        .sum::<u64>()
        + 2;
    let mut steps_done = 0;
    let mut begin = |stage| {
        progress(Progress {
            stage,
            steps_done,
            steps,
        });
        steps_done += 1;
    };
    let _pinned = pin::to_current_cpu();
    let mut timer = Timer::start();

    begin(Stage::Allocating);
    let mut arena = Arena::new(arena_bytes, Pages::Huge, &timer)?;
    let huge_pages = arena.is_on_huge_pages();

    let mut curve = latency::Curve::default();
    let (mut streams, mut copies) = (Vec::new(), Vec::new());
    for sizes in passes {
        for size_bytes in sizes {
            begin(Stage::Latency { size_bytes });
            curve.measure(&mut arena, size_bytes, &mut timer)?;
        }
        begin(Stage::Bandwidth);
        streams.push(bandwidth::stream(&mut arena, &mut timer)?);
        copies.push(bandwidth::copy(&mut arena, &mut timer)?);
    }
    let latency_curve = curve.medians();
    budget.check_reached_dram(&latency_curve)?;

    begin(Stage::Translation);
    let translation = translation::measure(arena, huge_pages, &mut timer)?;

    Ok(Sweep {
        latency_curve,
        huge_pages,
        translation,
        stream_bytes_per_second: median(&mut streams),
        copy_bytes_per_second: median(&mut copies),
        samples_kept: timer.samples_kept,
        samples_preempted: timer.samples_preempted,
        duration_seconds: timer.elapsed().as_secs_f64(),
    })
}
