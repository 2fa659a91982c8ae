//! A textbook pointer chase, which shares no code with the probes that it checks.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};
use rustix::time::{ClockId, clock_gettime};

pub const BYTES: usize = 256 << 20;
const LINE_BYTES: usize = 64;
const LINES: usize = BYTES / LINE_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub enum Pages {
    Huge,
    /// Whatever the kernel gives a program that does not ask.
    Default,
}

pub struct Chase {
    pub latency_ns: f64,
    /// The share of the memory that really was on huge pages.
    pub huge_share: f64,
}

/// The mean time of a load, over one lap of a random cycle through every cache line.
pub fn run(pages: Pages) -> Result<Chase> {
    let mut memory = MmapMut::map_anon(BYTES)?;
    if pages == Pages::Huge {
        // A refusal shows in `huge_share`.
        let _ = memory.advise(Advice::HugePage);
    }
    let mut order: Vec<usize> = (0..LINES).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let (words, _) = memory.as_chunks_mut();
    let word_of = |line: usize| line * (LINE_BYTES / size_of::<usize>());
    for (&line, &next) in order.iter().zip(order.iter().cycle().skip(1)) {
        words[word_of(line)] = word_of(next).to_ne_bytes();
    }
    drop(order);

    let lap = || (0..LINES).fold(black_box(0), |at, _| usize::from_ne_bytes(words[at]));
    black_box(lap());
    // CPU time, so that time spent waiting for a core is not taken for latency.
    let start = clock_gettime(ClockId::ThreadCPUTime);
    black_box(lap());
    let elapsed = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - start)?;
    Ok(Chase {
        latency_ns: elapsed.as_nanos() as f64 / LINES as f64,
        huge_share: huge_bytes(memory.as_ptr().addr() as u64)? as f64 / BYTES as f64,
    })
}

fn huge_bytes(address: u64) -> Result<u64> {
    let maps = procfs::process::Process::myself()?.smaps()?;
    let map = (maps.iter()).find(|map| (map.address.0..map.address.1).contains(&address));
    let fields = &map.context("the chain is not in smaps")?.extension.map;
    Ok(fields.get("AnonHugePages").copied().unwrap_or(0))
}
