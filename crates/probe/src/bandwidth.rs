//! Measures one core's bandwidth to DRAM, in bytes per second.

use std::hint::black_box;
use std::time::Duration;

use super::ProbeError;
use super::arena::{Arena, LINE_BYTES};
use super::timer::Timer;

/// swiotlb's largest mapping. A far larger `memcpy` would bypass the caches, as a bounce does not.
const BLOCK_BYTES: usize = 256 << 10;
/// The warm-up is long enough to evict what the previous probe left in the caches.
const WARM_UP: Duration = Duration::from_millis(15);

pub fn stream(arena: &mut Arena, timer: &mut Timer) -> Result<f64, ProbeError> {
    let mut blocks = arena.bytes().chunks_exact(BLOCK_BYTES).cycle();
    let block_ns = timer.ns_per_unit(WARM_UP, |count| {
        blocks.by_ref().take(count).for_each(read_lines);
    })?;
    Ok(bytes_per_second(block_ns))
}

/// Measures copying. Each byte counts once, though it is both read and written.
pub fn copy(arena: &mut Arena, timer: &mut Timer) -> Result<f64, ProbeError> {
    let memory = arena.bytes();
    let half = memory.len() / 2;
    let mut from = 0;
    let block_ns = timer.ns_per_unit(WARM_UP, |count| {
        for _ in 0..count {
            // At a distance of a power of two, source and target would compete for the TLB's sets.
            let next = (from + BLOCK_BYTES) % half;
            black_box(&mut *memory).copy_within(from..from + BLOCK_BYTES, half + next);
            from = next;
        }
    })?;
    Ok(bytes_per_second(block_ns))
}

/// Reads one byte of each cache line, so that memory is the limit with or without vector code.
#[inline(never)]
fn read_lines(block: &[u8]) {
    let mut sum = 0;
    for line in block.as_chunks::<LINE_BYTES>().0 {
        sum ^= line[0];
    }
    black_box(sum);
}

fn bytes_per_second(block_ns: f64) -> f64 {
    BLOCK_BYTES as f64 / block_ns * 1e9
}
