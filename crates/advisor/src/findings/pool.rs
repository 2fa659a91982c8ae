//! Finds whether the bounce buffer pool is too small, and what can safely be done about it.

use super::Finding;
use crate::health::Link;
use cvmtune_report::text;
use cvmtune_telemetry::sample::Pool;

const SLOT_BYTES: u64 = 2048;
const NEARLY_FULL: f64 = 0.8;
/// The boot pool is one block below 4 GiB. If it does not fit, some kernels get no pool at all,
/// and a confidential VM then cannot reach its disks. The kernel's own default stops here too.
const LARGEST_BYTES: u64 = 1 << 30;
/// The pool's memory is lost to the database, so it may take at most one part in this many.
const MEMORY_PARTS: u64 = 4;
/// A smaller gain is not worth a reboot.
const LEAST_GAIN_RATIO: f64 = 1.25;

const LESS_IO: &str = "keep less I/O in flight: halve nr_requests and max_sectors_kb in \
    /sys/block/DISK/queue for each busy disk, and lower PostgreSQL's effective_io_concurrency, \
    maintenance_io_concurrency and max_parallel_workers";

pub fn of_pool(pool: Pool) -> Finding {
    let name = Link::SWIOTLB_POOL;
    let usage = format!(
        "a peak of {} of {} in use",
        text::bytes(pool.peak_used_bytes),
        text::bytes(pool.size_bytes)
    );
    let fill = pool.peak_used_bytes as f64 / pool.size_bytes as f64;
    // The kernel adds to a pool only once it is full, so one that grows is often nearly full.
    let detail = match pool.can_grow {
        Some(true) if fill < 1.0 => {
            return Finding::ok(name, format!("{usage}; the pool grows by itself"));
        }
        Some(true) => format!("full: {usage}; the pool grows by itself, but has not kept up"),
        _ if fill < NEARLY_FULL => return Finding::ok(name, usage),
        _ => format!("nearly full: {usage}"),
    };
    let fix = match larger_size_bytes(pool) {
        Some(bytes) => format!(
            "boot with swiotlb={} ({}) on the kernel's command line, keeping `,force` if it is there; until then, {LESS_IO}",
            bytes / SLOT_BYTES,
            text::bytes(bytes)
        ),
        None => format!("{LESS_IO}; a much larger pool is not safe on this VM"),
    };
    Finding::warning(
        name,
        format!("{detail}; a full pool shows as I/O errors"),
        fix,
    )
}

/// Returns a size to boot with, if one is safe and worthwhile. It is a power of two, as the kernel
/// rounds any other size up to one.
pub fn larger_size_bytes(pool: Pool) -> Option<u64> {
    let limit_bytes = (pool.machine_memory_bytes).map_or(LARGEST_BYTES, |bytes| {
        LARGEST_BYTES.min(bytes / MEMORY_PARTS)
    });
    let limit_bytes = 1 << limit_bytes.checked_ilog2()?;
    // A full pool hides the real demand, so leave more room than doubling would.
    let wanted_bytes = pool.peak_used_bytes.saturating_mul(4);
    let bytes = wanted_bytes.min(limit_bytes).next_power_of_two();
    (bytes as f64 > LEAST_GAIN_RATIO * pool.size_bytes as f64).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::findings::Severity;

    fn synthetic(size_mib: u64, peak_mib: u64, memory_mib: u64) -> Pool {
        Pool {
            size_bytes: size_mib << 20,
            used_bytes: 0,
            peak_used_bytes: peak_mib << 20,
            can_grow: Some(false),
            machine_memory_bytes: Some(memory_mib << 20),
        }
    }

    fn advised_slots(pool: Pool) -> Option<u64> {
        let fix = of_pool(pool).fix?;
        let (_, rest) = fix.split_once("swiotlb=")?;
        Some(rest.split(' ').next().unwrap().parse().unwrap())
    }

    #[test]
    fn a_nearly_full_pool_gets_a_boot_value_in_slots() {
        assert_eq!(of_pool(synthetic(64, 51, 8000)).state, Severity::Ok);
        let finding = of_pool(synthetic(64, 52, 8000));
        assert_eq!(finding.state, Severity::Warning);
        let fix = finding.fix.unwrap();
        assert!(fix.starts_with("boot with swiotlb=131072 (256.0 MiB)"));
    }

    #[test]
    fn the_advice_stops_at_a_gibibyte_and_at_a_quarter_of_memory() {
        assert_eq!(advised_slots(synthetic(512, 500, 8000)), Some(524_288));
        assert_eq!(advised_slots(synthetic(256, 250, 3900)), Some(262_144));
    }

    #[test]
    fn a_pool_at_its_limit_gets_less_io_instead() {
        for (size_mib, memory_mib) in [(1024, 64_000), (2048, 64_000), (983, 16_000), (256, 1900)] {
            let pool = synthetic(size_mib, size_mib, memory_mib);
            let fix = of_pool(pool).fix.unwrap();
            assert!(fix.contains("nr_requests") && !fix.contains("swiotlb="));
        }
    }

    #[test]
    fn a_pool_that_grows_is_a_fault_only_when_it_has_not_kept_up() {
        let state = |peak_mib, can_grow| {
            let pool = synthetic(68, peak_mib, 8000);
            of_pool(Pool { can_grow, ..pool }).state
        };
        assert_eq!(state(65, Some(true)), Severity::Ok);
        assert_eq!(state(69, Some(true)), Severity::Warning);
        assert_eq!(state(65, None), Severity::Warning);
    }

    proptest! {
        #[test]
        fn any_advised_size_is_larger_than_the_pool_and_at_most_a_gibibyte(
            [size_bytes, peak_used_bytes, memory_bytes] in prop::array::uniform3(
                (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| -> u64 { bits >> shift })
            ),
            knows_memory: bool,
            can_grow: Option<bool>,
        ) {
            let pool = Pool {
                size_bytes: size_bytes.max(SLOT_BYTES),
                used_bytes: 0,
                peak_used_bytes,
                can_grow,
                machine_memory_bytes: knows_memory.then_some(memory_bytes),
            };
            if let Some(slots) = advised_slots(pool) {
                prop_assert!((pool.size_bytes + 1..=1 << 30).contains(&(slots * 2048)));
            }
        }
    }
}
