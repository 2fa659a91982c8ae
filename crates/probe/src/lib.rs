//! Measures memory, traps, wake-ups, page faults and the clock by running short loads, since a
//! guest cannot look their costs up. Each probe's module gives its method.
//!
//! A sweep keeps noise out in these ways. Every page is written before anything is timed, and the
//! thread is pinned. A sample that spent over 5% of its time off the CPU is discarded, and counted
//! in `samples_preempted`. Each figure is a median of samples or of rounds, against interrupts and
//! the time that the host steals. Bandwidth and sizes up to 32 MiB are medians of three passes,
//! against a burst of load from another guest.
//!
//! Only the memory that the kernel gives the pinned CPU is measured, which is usually its own NUMA
//! node's. Timings under software emulation say nothing of the hardware, but are not rejected.

mod arena;
mod bandwidth;
mod budget;
mod chain;
mod error;
mod interval;
mod latency;
mod operations;
mod overheads;
pub mod pin;
mod sweep;
mod timer;
mod translation;
mod wakeup;

pub use budget::{Budget, DEFAULT_MEMORY_BYTES, usable_memory};
pub use error::ProbeError;
pub use interval::{Interval, Uncertainty};
pub use latency::SLOWEST_CACHE_NS;
pub use overheads::{Overhead, Overheads};
pub use sweep::{LatencyPoint, Repeats, Sweep, Translation};
pub use timer::median;

use std::collections::BTreeMap;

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
    Overheads,
}

/// Runs every probe once, on the calling thread, which stays on one CPU meanwhile.
pub fn run(budget: Budget, mut progress: impl FnMut(Progress)) -> Result<Sweep, ProbeError> {
    let arena_bytes = budget.arena_bytes()?;
    let passes = latency::passes(arena_bytes);
    let steps = passes
        .iter()
        .map(|sizes| sizes.len() as u64 + 1)
        .sum::<u64>()
        + 3;
    let mut steps_done = 0;
    let mut begin = |stage| {
        progress(Progress {
            stage,
            steps_done,
            steps,
        });
        steps_done += 1;
    };
    let cpus = pin::two_cpus();
    let _pinned = pin::to_current_cpu();
    let mut timer = Timer::start();

    begin(Stage::Allocating);
    let mut arena = Arena::new(arena_bytes, Pages::Huge, &timer)?;
    let huge_pages = arena.is_on_huge_pages();

    let mut curve = latency::Curve::default();
    let mut repeats = Repeats::default();
    for sizes in passes {
        for size_bytes in sizes {
            begin(Stage::Latency { size_bytes });
            curve.measure(&mut arena, size_bytes, &mut timer)?;
        }
        begin(Stage::Bandwidth);
        (repeats.stream_bytes_per_second).push(bandwidth::stream(&mut arena, &mut timer)?);
        (repeats.copy_bytes_per_second).push(bandwidth::copy(&mut arena, &mut timer)?);
    }
    let latency_curve = curve.medians();
    repeats.latency_ns = curve.into_timings();
    budget.check_reached_dram(&latency_curve)?;

    begin(Stage::Translation);
    let translation = translation::measure(arena, huge_pages, &mut timer, &mut repeats)?;

    begin(Stage::Overheads);
    let (overheads, unmeasured) = overheads(cpus, &mut timer);

    Ok(Sweep {
        overheads,
        unmeasured,
        latency_curve,
        huge_pages,
        translation,
        stream_bytes_per_second: median(&mut repeats.stream_bytes_per_second),
        copy_bytes_per_second: median(&mut repeats.copy_bytes_per_second),
        repeats: Some(repeats),
        samples_kept: timer.samples_kept,
        samples_preempted: timer.samples_preempted,
        duration_seconds: timer.elapsed().as_secs_f64(),
    })
}

/// Runs only the probes of the overheads. Each time that is absent comes with its reason.
pub fn run_overheads() -> (Overheads, BTreeMap<Overhead, String>) {
    let cpus = pin::two_cpus();
    let _pinned = pin::to_current_cpu();
    overheads(cpus, &mut Timer::start())
}

/// Times the overheads now. `stored` may be from before a change, so it only fills in what is too
/// busy to be timed.
pub fn run_overheads_or(stored: &Overheads) -> Overheads {
    let fresh = run_overheads().0;
    Overheads::of(|it| fresh.ns(it).or(stored.ns(it)))
}

/// Times copying alone, in bytes per second, in less memory than a sweep takes.
pub fn run_copying() -> Result<f64, ProbeError> {
    let mut timer = Timer::start();
    bandwidth::copy(&mut Arena::new(64 << 20, Pages::Huge, &timer)?, &mut timer)
}

fn overheads(
    cpus: Option<[usize; 2]>,
    timer: &mut Timer,
) -> (Overheads, BTreeMap<Overhead, String>) {
    let wakeups = wakeup::measure(cpus);
    let wakeups = || wakeups.as_ref().map_err(Clone::clone);
    let mut unmeasured = BTreeMap::new();
    let overheads = Overheads::of(|overhead| {
        let measured = match overhead {
            Overhead::HostTrap => operations::host_trap_ns(timer),
            Overhead::Wakeup => wakeups().map(|it| it.halted_ns),
            Overhead::AwakeWakeup => wakeups().map(|it| it.awake_ns),
            Overhead::FirstTouch => operations::first_touch_ns(timer),
            Overhead::ClockRead => operations::clock_read_ns(timer),
        };
        let positive = |ns| match ns > 0.0 {
            true => Ok(ns),
            false => Err("the clock is too coarse to time it".into()),
        };
        (measured.and_then(positive))
            .map_err(|why| unmeasured.insert(overhead, why))
            .ok()
    });
    (overheads, unmeasured)
}
