//! How much memory a sweep takes, and whether that is enough to reach DRAM.
//!
//! The arena is what the allowed memory leaves beside the process itself, up to 256 MiB or four
//! times the reported L3, whichever is larger. A sweep refuses an arena under 64 MiB. With one
//! under 128 MiB or under four times the L3, it fails unless the curve shows that it has reached
//! DRAM.

use super::arena::HUGE_PAGE_BYTES;
use super::{LatencyPoint, ProbeError, SLOWEST_CACHE_NS};

const MIB: u64 = 1 << 20;
/// The memory for the process itself, its page tables and the translation probe's packed chain.
const OVERHEAD_BYTES: u64 = 32 * MIB;
const SMALLEST_ARENA_BYTES: u64 = 64 * MIB;
/// A full arena has 65,536 small pages.
const FULL_ARENA_BYTES: u64 = 256 * MIB;
const LARGEST_ARENA_BYTES: u64 = 2048 * MIB;
/// The L3 is assumed to be at least this large, as hypervisors report as little as 8 MiB for it.
const LEAST_ASSUMED_L3_BYTES: u64 = 32 * MIB;
/// A chase this many times the size of a cache mostly misses it, whatever its policy.
const CACHES_TO_DRAM: u64 = 4;
/// A curve has levelled off if latency rises by at most this ratio over its last doubling.
const LEVEL_RISE: f64 = 1.25;
/// A curve that is this slow for a whole doubling is in DRAM, though page walks may still lift it.
const SURELY_DRAM_NS: f64 = 3.0 * SLOWEST_CACHE_NS;

/// The memory for a full sweep. A sweep takes more only if it may and the L3 is over 64 MiB.
pub const DEFAULT_MEMORY_BYTES: u64 = FULL_ARENA_BYTES + OVERHEAD_BYTES;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    /// The most that the process may have resident at once.
    pub memory_bytes: u64,
    pub l3_reported_bytes: Option<u64>,
}

/// The memory that a sweep may take. A quarter of the headroom is left for other processes.
pub fn usable_memory(max_bytes: u64, headroom_bytes: u64) -> u64 {
    max_bytes.min(headroom_bytes / 4 * 3)
}

impl Budget {
    pub(super) fn arena_bytes(self) -> Result<u64, ProbeError> {
        let allowed = self.memory_bytes.saturating_sub(OVERHEAD_BYTES);
        if allowed < SMALLEST_ARENA_BYTES {
            return Err(ProbeError::TooLittleMemory {
                allowed_bytes: self.memory_bytes,
                needed_bytes: SMALLEST_ARENA_BYTES + OVERHEAD_BYTES,
            });
        }
        let wanted = self.surely_dram_bytes().max(FULL_ARENA_BYTES);
        Ok(wanted.min(allowed) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES)
    }

    /// A guest often gets a fraction of the reported L3, so a curve that ends short of
    /// [`Self::surely_dram_bytes`] still passes if it ends level, and slower than any cache.
    pub(super) fn check_reached_dram(self, curve: &[LatencyPoint]) -> Result<(), ProbeError> {
        let largest_bytes = curve.last().map_or(0, |point| point.size_bytes);
        let (rest, last_doubling) =
            curve.split_at(curve.partition_point(|point| point.size_bytes <= largest_bytes / 2));
        // Take the fastest point, because noise can only slow one.
        let end_ns = last_doubling
            .iter()
            .map(|point| point.latency_ns)
            .reduce(f64::min);
        let ends_in_dram = rest.last().zip(end_ns).is_some_and(|(half, end_ns)| {
            end_ns > SLOWEST_CACHE_NS && end_ns <= half.latency_ns * LEVEL_RISE
                || end_ns.min(half.latency_ns) > SURELY_DRAM_NS
        });
        if ends_in_dram || largest_bytes >= self.surely_dram_bytes() {
            return Ok(());
        }
        Err(ProbeError::DramNotReached {
            largest_bytes,
            needed_bytes: self.surely_dram_bytes() + OVERHEAD_BYTES,
        })
    }

    fn surely_dram_bytes(self) -> u64 {
        let l3_bytes = self.l3_reported_bytes.unwrap_or(0);
        (l3_bytes.max(LEAST_ASSUMED_L3_BYTES))
            .saturating_mul(CACHES_TO_DRAM)
            .min(LARGEST_ARENA_BYTES)
            .next_multiple_of(HUGE_PAGE_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(memory_mib: u64, l3_mib: u64) -> Budget {
        Budget {
            memory_bytes: memory_mib * MIB,
            l3_reported_bytes: Some(l3_mib * MIB),
        }
    }

    /// The last doubling of a synthetic curve.
    fn ending(largest_mib: u64, half_ns: f64, last_ns: f64) -> [LatencyPoint; 2] {
        [(largest_mib / 2, half_ns), (largest_mib, last_ns)].map(|(mib, latency_ns)| LatencyPoint {
            size_bytes: mib * MIB,
            latency_ns,
        })
    }

    #[test]
    fn the_arena_shrinks_to_the_budget_and_grows_only_for_a_large_l3() {
        let arena_mib = |memory, l3| budget(memory, l3).arena_bytes().unwrap() / MIB;
        assert_eq!(arena_mib(DEFAULT_MEMORY_BYTES / MIB, 32), 256);
        assert_eq!(arena_mib(8192, 32), 256);
        assert_eq!(arena_mib(8192, 105), 420);
        assert_eq!(arena_mib(8192, u64::MAX / MIB), 2048);
        assert_eq!(arena_mib(117, 32), 84);
    }

    #[test]
    fn a_256_mib_cgroup_is_enough_for_a_32_mib_l3() {
        let memory_bytes = usable_memory(DEFAULT_MEMORY_BYTES, 240 * MIB);
        assert_eq!(memory_bytes, 180 * MIB);
        let budget = budget(memory_bytes / MIB, 32);
        assert!(budget.arena_bytes().unwrap() >= budget.surely_dram_bytes());
    }

    #[test]
    fn too_little_memory_names_what_is_needed() {
        let refusal = budget(95, 32).arena_bytes().unwrap_err().to_string();
        assert!(refusal.contains("at least 96.0 MiB"), "{refusal}");
        assert!(budget(96, 32).arena_bytes().is_ok());
        assert!(budget(0, 32).arena_bytes().is_err());
    }

    #[test]
    fn a_cache_is_never_passed_off_as_dram() {
        let check = |curve: [_; 2]| budget(288, 300).check_reached_dram(&curve);
        let inside_l3 = check(ending(256, 33.0, 35.0)).unwrap_err().to_string();
        assert!(inside_l3.contains("need 1.2 GiB"), "{inside_l3}");
        assert!(check(ending(256, 40.0, 90.0)).is_err(), "still climbing");
        assert!(check(ending(256, 120.0, 130.0)).is_ok());
        assert!(check(ending(256, 100.0, 300.0)).is_err(), "just leaving");
        assert!(check(ending(256, 310.0, 450.0)).is_ok(), "page walks");
    }

    #[test]
    fn far_past_the_l3_any_timings_pass_as_an_emulator_needs() {
        let flat = ending(256, 20.0, 20.0);
        assert!(budget(288, 32).check_reached_dram(&flat).is_ok());
    }
}
