//! Which hardware events fit the PMU together.
//!
//! With more events than counters the kernel rotates them every few milliseconds, and in a
//! confidential VM each register that it touches traps to the host. So an event that does not fit
//! is not counted at all.

use std::path::Path;
use std::sync::LazyLock;
use std::{fs, io};

use raw_cpuid::CpuIdResult;

use crate::sample::{Event, Reading, Unavailable};

/// The hardware events, most wanted first. The counter factor needs the first three.
pub const BY_PRIORITY: [Event; 5] = [
    Event::Cycles,
    Event::Instructions,
    Event::DtlbMisses,
    Event::ItlbMisses,
    Event::CacheMisses,
];

/// The number of counters to assume if CPUID does not say. No x86 PMU has fewer.
const FEWEST_COUNTERS: u32 = 2;

/// The number of counters. It is read once, because CPUID traps in a confidential VM.
static COUNTERS: LazyLock<u32> = LazyLock::new(|| {
    reported_counters(|leaf| raw_cpuid::native_cpuid::cpuid_count(leaf, 0))
        .unwrap_or(FEWEST_COUNTERS)
});

#[derive(Clone, Copy)]
pub struct Capacity {
    counters: u32,
    /// Whether the NMI watchdog is on, which takes one counter on every CPU.
    has_watchdog: bool,
}

impl Capacity {
    pub fn read(root: &Path) -> Self {
        Self {
            counters: *COUNTERS,
            has_watchdog: has_watchdog(root),
        }
    }

    /// Refuses a hardware event if the events of higher priority leave no counter for it.
    pub fn admit(self, event: Event) -> Reading<()> {
        let free = self.counters.saturating_sub(self.has_watchdog.into());
        let Some(rank) = (0..)
            .zip(BY_PRIORITY)
            .find_map(|(rank, other)| (other == event).then_some(rank))
        else {
            return Ok(());
        };
        if rank < free {
            return Ok(());
        }
        let cause = format!(
            "no counter is left for the event: the PMU has {}",
            self.counters
        );
        Err(if rank < self.counters {
            Unavailable::new(
                format!("{cause}, and the NMI watchdog takes one"),
                "free it with sysctl kernel.nmi_watchdog=0, then reload the daemon if it runs",
            )
        } else {
            Unavailable::without_fix(cause)
        })
    }
}

fn has_watchdog(root: &Path) -> bool {
    match fs::read_to_string(root.join("proc/sys/kernel/nmi_watchdog")) {
        Ok(text) => text.trim() != "0",
        // A kernel that is built without the watchdog has no such file.
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// How many of our events one logical CPU can count at once.
fn reported_counters(cpuid: impl Fn(u32) -> CpuIdResult) -> Option<u32> {
    // A leaf past the end of its range answers with another leaf's data.
    let leaf = |leaf: u32| (leaf <= cpuid(leaf & 0x8000_0000).eax).then(|| cpuid(leaf));
    let vendor_start = cpuid(0).ebx.to_le_bytes();
    let counters = if matches!(&vendor_start, b"Auth" | b"Hygo") {
        let has_core_extension = leaf(0x8000_0001).is_some_and(|found| found.ecx & (1 << 23) != 0);
        let version_2 = leaf(0x8000_0022).filter(|found| found.eax & 1 != 0);
        match (has_core_extension, version_2) {
            (false, _) => 4,
            (true, None) => 6,
            (true, Some(found)) => found.ebx & 0xF,
        }
    } else {
        let found = leaf(0xA)?;
        let [version, general, ..] = found.eax.to_le_bytes();
        // Only two of the fixed counters count events of ours: instructions and cycles.
        let fixed = if version > 1 { found.edx & 0x1F } else { 0 };
        u32::from(general) + fixed.min(2)
    };
    (counters > 0).then_some(counters)
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    /// Synthetic CPUID, in which each leaf is EAX, EBX, ECX and EDX.
    fn counters(
        vendor: &[u8; 4],
        last_leaves: [u32; 2],
        leaves: &[(u32, [u32; 4])],
    ) -> Option<u32> {
        let ranges = [
            (0, [last_leaves[0], u32::from_le_bytes(*vendor), 0, 0]),
            (0x8000_0000, [last_leaves[1], 0, 0, 0]),
        ];
        reported_counters(|leaf| {
            let found = ranges.iter().chain(leaves).find(|(at, _)| *at == leaf);
            let [eax, ebx, ecx, edx] = found.map_or([0; 4], |(_, registers)| *registers);
            CpuIdResult { eax, ebx, ecx, edx }
        })
    }

    #[test]
    fn amd_has_four_six_or_as_many_as_it_says() {
        let leaves = [
            (0x8000_0001, [0, 0, 1 << 23, 0]),
            (0x8000_0022, [1, 0x4105, 0, 0]),
        ];
        assert_eq!(counters(b"Auth", [0x10, 0x8000_0022], &leaves), Some(5));
        assert_eq!(counters(b"Auth", [0x10, 0x8000_001F], &leaves), Some(6));
        assert_eq!(counters(b"Auth", [0x10, 0x8000_001F], &[]), Some(4));
    }

    #[test]
    fn intel_adds_the_two_fixed_counters_that_are_of_use() {
        let with = |last, eax| counters(b"Genu", [last, 0], &[(0xA, [eax, 0, 0, 0x603])]);
        assert_eq!(with(0x16, 0x0730_0404), Some(6));
        assert_eq!(with(0x16, 0x0728_0201), Some(2));
        assert_eq!(with(0x16, 0), None);
        assert_eq!(with(0x9, 0x0730_0404), None);
    }

    #[test]
    fn events_and_the_watchdog_never_outnumber_the_counters() {
        for counters in 0..12 {
            for has_watchdog in [false, true] {
                let capacity = Capacity {
                    counters,
                    has_watchdog,
                };
                let admitted: Vec<_> = (Event::ALL.into_iter())
                    .filter(|&event| event.is_hardware() && capacity.admit(event).is_ok())
                    .collect();
                let free = (counters as usize).saturating_sub(has_watchdog.into());
                assert_eq!(admitted, BY_PRIORITY[..free.min(5)]);
                assert_eq!(capacity.admit(Event::CpuClockNs), Ok(()));
            }
        }
    }

    #[test]
    fn the_watchdog_is_blamed_only_for_the_event_that_it_displaces() {
        let capacity = Capacity {
            counters: 4,
            has_watchdog: true,
        };
        let fix = |event| capacity.admit(event).unwrap_err().fix;
        assert!(fix(Event::ItlbMisses).unwrap().contains("nmi_watchdog=0"));
        assert_eq!(fix(Event::CacheMisses), None);
    }

    #[test]
    fn the_watchdog_is_read_from_its_sysctl() {
        let with = |text| has_watchdog(fake_root(&[("proc/sys/kernel/nmi_watchdog", text)]).path());
        assert!(with("1\n") && !with("0\n"));
        assert!(!has_watchdog(fake_root(&[]).path()));
    }
}
