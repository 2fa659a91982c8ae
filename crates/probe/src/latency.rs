//! Load latency by working-set size.
//!
//! A pointer chase goes through every cache line of a working set in random order, on transparent
//! huge pages, so that the curve leaves translation out. The sizes rise by √2 from 16 KiB to the
//! whole arena. Each is warmed by one full lap, and then by an untimed chase.

use std::collections::BTreeMap;
use std::time::Duration;

use super::arena::{Arena, LINE_BYTES};
use super::chain::Chain;
use super::timer::{Timer, median};
use super::{LatencyPoint, ProbeError};

/// A load that takes longer than this is taken to have gone to DRAM.
pub const SLOWEST_CACHE_NS: f64 = 60.0;
const SMALLEST_BYTES: f64 = 16.0 * 1024.0;
/// The curve is measured this often, as a neighbour's burst seldom hits the same size twice.
const PASSES: usize = 3;
/// Larger chains take long to link, so each is measured in one pass only.
const LARGEST_REPEATED_BYTES: u64 = 32 << 20;
/// The chase runs this long before it is timed, as the share of a shared cache that it can hold
/// depends on its pace, and the lap that warms the lines is faster.
const SETTLE: Duration = Duration::from_millis(5);

/// The sizes that each pass measures. Neighbouring large ones fall in different passes.
pub fn passes(largest_bytes: u64) -> [Vec<u64>; PASSES] {
    std::array::from_fn(|pass| {
        (sizes(largest_bytes).into_iter().enumerate())
            .filter(|&(step, bytes)| bytes <= LARGEST_REPEATED_BYTES || step % PASSES == pass)
            .map(|(_, bytes)| bytes)
            .collect()
    })
}

/// Lists two sizes for each doubling, ending at `largest_bytes`.
fn sizes(largest_bytes: u64) -> Vec<u64> {
    (0..)
        .map(|step| SMALLEST_BYTES * (f64::from(step) / 2.0).exp2())
        // A size just short of the last would tell nothing new.
        .take_while(|bytes| bytes * 1.1 < largest_bytes as f64)
        .map(|bytes| (bytes as u64).next_multiple_of(1024))
        .chain([largest_bytes])
        .collect()
}

/// The timings so far, by size.
#[derive(Default)]
pub struct Curve(BTreeMap<u64, Vec<f64>>);

impl Curve {
    pub fn measure(
        &mut self,
        arena: &mut Arena,
        size_bytes: u64,
        timer: &mut Timer,
    ) -> Result<(), ProbeError> {
        let mut chain = Chain::new(arena.bytes(), size_bytes as usize / LINE_BYTES, |line| line);
        let latency_ns = timer.ns_per_unit(SETTLE, |loads| chain.advance(loads))?;
        self.0.entry(size_bytes).or_default().push(latency_ns);
        Ok(())
    }

    pub fn medians(&self) -> Vec<LatencyPoint> {
        let point = |(&size_bytes, timings): (&u64, &Vec<f64>)| LatencyPoint {
            size_bytes,
            latency_ns: median(&mut timings.clone()),
        };
        self.0.iter().map(point).collect()
    }

    pub fn into_timings(self) -> Vec<Vec<f64>> {
        self.0.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_rise_in_fine_steps_to_the_whole_arena() {
        for largest_bytes in (64..=512).step_by(2).map(|mib| mib << 20) {
            let sizes = super::sizes(largest_bytes);
            assert_eq!(sizes.last(), Some(&largest_bytes));
            let passes = super::passes(largest_bytes).concat();
            assert!(sizes.iter().all(|size| passes.contains(size)));
            for pair in sizes.windows(2) {
                let step = pair[1] as f64 / pair[0] as f64;
                assert!((1.09..1.56).contains(&step), "{pair:?}");
            }
        }
    }
}
