//! Maps each of our events to a perf event.

use std::sync::LazyLock;

use perf_event::Builder;
use perf_event::events::{Cache, CacheId, CacheOp, CacheResult, Hardware, Raw, Software};
use raw_cpuid::CpuId;

use crate::sample::Event;
use crate::sample::perf::PerfTarget;

/// The raw event for demand fills from DRAM. Zen's generic `cache-misses` counts L2 misses.
const ZEN_DRAM_FILLS: u64 = 0x4843;

/// Whether the CPU has that raw event. It is read once, as CPUID traps in a confidential VM.
static HAS_ZEN_DRAM_FILLS: LazyLock<bool> = LazyLock::new(|| {
    let cpuid = CpuId::new();
    cpuid.get_vendor_info().is_some_and(|vendor| {
        is_zen_3_to_5(
            vendor.as_str(),
            cpuid
                .get_feature_info()
                .map_or(0, |features| features.family_id()),
            cpuid
                .get_memory_encryption_info()
                .is_some_and(|sev| sev.has_sev_snp()),
        )
    })
});

pub fn builders(event: Event, scope: PerfTarget<'_>) -> Vec<Builder<'_>> {
    let misses = |which| Cache {
        which,
        operation: CacheOp::READ,
        result: CacheResult::MISS,
    };
    match event {
        Event::Cycles => scope.builders(Hardware::CPU_CYCLES),
        Event::Instructions => scope.builders(Hardware::INSTRUCTIONS),
        Event::DtlbMisses => scope.builders(misses(CacheId::DTLB)),
        Event::ItlbMisses => scope.builders(misses(CacheId::ITLB)),
        Event::CacheMisses if *HAS_ZEN_DRAM_FILLS => scope.builders(Raw::new(ZEN_DRAM_FILLS)),
        Event::CacheMisses => scope.builders(Hardware::CACHE_MISSES),
        Event::CpuClockNs => scope.builders(Software::CPU_CLOCK),
    }
}

fn is_zen_3_to_5(vendor: &str, family: u8, snp: bool) -> bool {
    // SNP began with Zen 3, yet its guests are often shown the first EPYC's family.
    vendor == "AuthenticAMD" && (matches!(family, 0x19 | 0x1A) || (family == 0x17 && snp))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_raw_event_is_used_only_where_its_meaning_is_known() {
        assert!(is_zen_3_to_5("AuthenticAMD", 0x19, false));
        assert!(is_zen_3_to_5("AuthenticAMD", 0x1A, true));
        assert!(is_zen_3_to_5("AuthenticAMD", 0x17, true));
        assert!(!is_zen_3_to_5("AuthenticAMD", 0x17, false));
        assert!(!is_zen_3_to_5("AuthenticAMD", 0x1B, true));
        assert!(!is_zen_3_to_5("GenuineIntel", 0x19, false));
    }
}
