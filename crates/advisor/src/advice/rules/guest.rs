//! The rules whose changes are to the boot. cvmtune only prints those.

use cvmtune_report::text::{bytes, nanoseconds};

use super::{Ruling, needs, not_applicable, open, right, unknown};
use crate::advice::{Basis, Change, Effect, Facts, Gain, Need, Step};
use crate::findings::pool::{larger_size_bytes, of_pool};

/// A clock that is read inside the process takes a few tens of nanoseconds.
const SLOW_CLOCK_NS: f64 = 200.0;
/// The vDSO can read these without a system call. The best comes first.
const FAST_CLOCKS: [&str; 3] = ["tsc", "hyperv_clocksource_tsc_page", "kvm-clock"];
/// Less unaccepted memory than one part in this many is not worth a boot.
const UNACCEPTED_PARTS: u64 = 20;

pub fn bounce_pool(facts: &Facts) -> Ruling {
    let pool = facts.pool.ok_or_else(|| match facts.is_bouncing {
        true => needs(
            Need::Root,
            "Only root and the cvmtune service can see the pool.",
        ),
        false => not_applicable("This machine does not bounce its I/O."),
    })?;
    let finding = of_pool(pool);
    let measured = format!("The pool: {}.", finding.detail);
    let Some(fix) = finding.fix else {
        return Ok(right(measured));
    };
    let effect = if larger_size_bytes(pool).is_some() {
        Effect::Boot
    } else {
        Effect::AtOnce
    };
    let gain = Gain::without_figure("This avoids failed I/O, and makes nothing faster.");
    let risk =
        "The pool's memory is lost to the database. Less I/O in flight can slow large scans.";
    let step = Step::by_hand(format!("To make room, {fix}."));
    Ok(open(measured, Change::new([step], effect, gain, risk)))
}

pub fn unaccepted_memory(facts: &Facts) -> Ruling {
    let left_bytes =
        (facts.kernel.unaccepted_bytes.filter(|_| facts.is_bouncing)).ok_or_else(|| {
            not_applicable("This guest has no memory that is waiting to be accepted.")
        })?;
    let measured = format!(
        "{} of the {} of memory is not accepted yet. Whichever process first touches it waits for that.",
        bytes(left_bytes),
        bytes(facts.kernel.memory_bytes)
    );
    if left_bytes <= facts.kernel.memory_bytes / UNACCEPTED_PARTS {
        return Ok(right("Little or no memory is left to accept."));
    }
    let gain =
        Gain::without_figure("It is usually small: each page is accepted only once in a boot.");
    let risk = "The boot takes longer: about a minute for 90 GiB on one vCPU.";
    let step = Step::boot_with("accept_memory=eager");
    Ok(open(
        measured,
        Change::new([step], Effect::Boot, gain, risk),
    ))
}

pub fn clock_source(facts: &Facts) -> Ruling {
    let kernel = &facts.kernel;
    let read_ns =
        (facts.overheads.clock_read_ns).ok_or_else(|| unknown("The clock could not be timed."))?;
    let current = kernel.clock_source.as_deref();
    let measured = format!(
        "Reading the clock ({}) takes {}.",
        current.unwrap_or("of an unknown source"),
        nanoseconds(read_ns)
    );
    if read_ns < SLOW_CLOCK_NS {
        return Ok(right(measured));
    }
    let mut better = FAST_CLOCKS
        .into_iter()
        .take_while(|&name| Some(name) != current);
    let better = better.find(|name| kernel.available_clock_sources.iter().any(|it| it == name));
    let (step, effect, risk) = match better {
        Some(name) => (
            Step::boot_with(&format!("clocksource={name}")),
            Effect::Boot,
            "The kernel or the image may have had a reason for its choice, such as live migration between different kinds of host.",
        ),
        None => (
            Step::by_hand(
                "No faster source is available. Where they are on, turn track_io_timing and auto_explain.log_timing off.",
            ),
            Effect::Reload,
            "Those timings are then no longer recorded.",
        ),
    };
    let gain = format!(
        "Up to {} for each row and node under EXPLAIN ANALYZE, and for each I/O under track_io_timing. Other work gains little.",
        nanoseconds(2.0 * read_ns)
    );
    let gain = Gain::new(Basis::Estimated, None, gain);
    Ok(open(measured, Change::new([step], effect, gain, risk)))
}
