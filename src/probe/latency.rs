//! Load latency by working-set size.

use super::arena::{Arena, LINE_BYTES};
use super::timer::Timer;
use super::{LatencyPoint, ProbeError, chain};

/// A load that takes longer than this is taken to have gone to DRAM.
pub const SLOWEST_CACHE_NS: f64 = 60.0;
const SMALLEST_BYTES: f64 = 16.0 * 1024.0;

/// Two sizes to each doubling, ending at `largest_bytes`.
pub fn sizes(largest_bytes: u64) -> Vec<u64> {
    (0..)
        .map(|step| SMALLEST_BYTES * (f64::from(step) / 2.0).exp2())
        // A size just short of the last would tell nothing new.
        .take_while(|bytes| bytes * 1.1 < largest_bytes as f64)
        .map(|bytes| (bytes as u64).next_multiple_of(1024))
        .chain([largest_bytes])
        .collect()
}

pub fn measure(
    arena: &mut Arena,
    size_bytes: u64,
    timer: &mut Timer,
) -> Result<LatencyPoint, ProbeError> {
    let lines = size_bytes as usize / LINE_BYTES;
    Ok(LatencyPoint {
        size_bytes,
        latency_ns: chain::latency_ns(arena.bytes(), lines, |line| line, timer)?,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_rise_in_fine_steps_to_the_whole_arena() {
        for largest_bytes in (64..=512).step_by(2).map(|mib| mib << 20) {
            let sizes = super::sizes(largest_bytes);
            assert_eq!(sizes.last(), Some(&largest_bytes));
            for pair in sizes.windows(2) {
                let step = pair[1] as f64 / pair[0] as f64;
                assert!((1.09..1.56).contains(&step), "{pair:?}");
            }
        }
    }
}
