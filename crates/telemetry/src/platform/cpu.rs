//! What CPUID says, from the instruction or from a saved dump.
//!
//! The leaves are decoded here because `raw-cpuid` knows neither TDX nor Hyper-V isolation, and
//! reads AMD's cache leaf without checking that it is in range.

use std::sync::LazyLock;

use raw_cpuid::CpuIdResult;

pub const BASIC_RANGE: u32 = 0;
pub const HYPERVISOR_RANGE: u32 = 0x4000_0000;
pub const EXTENDED_RANGE: u32 = 0x8000_0000;

pub const ZEROS: CpuIdResult = CpuIdResult {
    eax: 0,
    ebx: 0,
    ecx: 0,
    edx: 0,
};

/// A limit on a list of subleaves, which a faulty hypervisor may never end.
const MAX_SUBLEAVES: u32 = 32;

/// The CPUID instruction, on the architecture that has it.
#[cfg(target_arch = "x86_64")]
pub const INSTRUCTION: Option<fn(u32, u32) -> CpuIdResult> =
    Some(raw_cpuid::native_cpuid::cpuid_count);
#[cfg(not(target_arch = "x86_64"))]
pub const INSTRUCTION: Option<fn(u32, u32) -> CpuIdResult> = None;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cpu {
    pub vendor: String,
    pub model_name: String,
    /// Family, model and stepping.
    pub signature: u32,
    /// The hypervisor's name for itself, which may be empty. `None` on bare metal.
    pub hypervisor: Option<String>,
    pub partition: Option<Partition>,
    pub has_tdx_leaf: bool,
    /// EAX of leaf 0x8000001F.
    pub sev_capabilities: u32,
    pub l3_bytes: Option<u64>,
    pub sgx_epc_bytes: u64,
}

/// A Hyper-V partition that is not an ordinary guest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Partition {
    Root,
    Isolated { isolation_type: u32 },
}

impl Cpu {
    /// This machine's CPU. It is read once, as each CPUID call traps in a confidential VM.
    pub fn here() -> Option<&'static Self> {
        static HERE: LazyLock<Option<Cpu>> = LazyLock::new(|| INSTRUCTION.map(Cpu::decode));
        HERE.as_ref()
    }

    pub fn decode(read: impl Fn(u32, u32) -> CpuIdResult) -> Self {
        let basic = read(BASIC_RANGE, 0);
        let last_extended = read(EXTENDED_RANGE, 0).eax;
        // A leaf past the end of its range answers with another leaf's data.
        let checked = |leaf: u32, subleaf: u32| {
            let last = if leaf < EXTENDED_RANGE {
                basic.eax
            } else {
                last_extended
            };
            if leaf <= last {
                read(leaf, subleaf)
            } else {
                ZEROS
            }
        };
        let features = checked(1, 0);
        let hypervisor = bit(features.ecx, 31).then(|| read(HYPERVISOR_RANGE, 0));
        let name = |leaf: CpuIdResult| text([leaf.ebx, leaf.ecx, leaf.edx]);
        let tdx = checked(0x21, 0);
        let brand = (0x8000_0002..=0x8000_0004).map(|leaf| checked(leaf, 0));
        Self {
            vendor: text([basic.ebx, basic.edx, basic.ecx]),
            model_name: text(brand.flat_map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx])),
            signature: features.eax,
            hypervisor: hypervisor.map(name),
            partition: hypervisor
                .filter(|&leaf| name(leaf) == "Microsoft Hv")
                .and_then(|leaf| partition(leaf.eax, &read)),
            has_tdx_leaf: text([tdx.ebx, tdx.edx, tdx.ecx]) == "IntelTDX",
            sev_capabilities: checked(0x8000_001F, 0).eax,
            l3_bytes: l3_bytes(0x8000_001D, checked).or_else(|| l3_bytes(4, checked)),
            sgx_epc_bytes: sgx_epc_bytes(checked),
        }
    }

    pub fn is_amd_guest(&self) -> bool {
        self.hypervisor.is_some() && self.vendor == "AuthenticAMD"
    }
}

pub fn bit(register: impl Into<u64>, index: u32) -> bool {
    (register.into() >> index) & 1 == 1
}

/// The printable characters that registers spell.
fn text(registers: impl IntoIterator<Item = u32>) -> String {
    let spelt: String = (registers.into_iter().flat_map(u32::to_le_bytes))
        .filter(|&byte| byte == b' ' || byte.is_ascii_graphic())
        .map(char::from)
        .collect();
    spelt.trim().to_owned()
}

fn partition(last_leaf: u32, read: impl Fn(u32, u32) -> CpuIdResult) -> Option<Partition> {
    const PRIVILEGES: u32 = 0x4000_0003;
    const ISOLATION: u32 = 0x4000_000C;
    let privileges = (last_leaf >= PRIVILEGES).then(|| read(PRIVILEGES, 0).ebx)?;
    if bit(privileges, 12) {
        return Some(Partition::Root);
    }
    (bit(privileges, 22) && last_leaf >= ISOLATION).then(|| Partition::Isolated {
        isolation_type: read(ISOLATION, 0).ebx & 0xF,
    })
}

/// The size of one L3 instance, from AMD's or Intel's cache leaf, which have the same layout.
fn l3_bytes(leaf: u32, read: impl Fn(u32, u32) -> CpuIdResult) -> Option<u64> {
    let l3 = (0..MAX_SUBLEAVES)
        .map(|subleaf| read(leaf, subleaf))
        .take_while(|cache| cache.eax & 0x1F != 0)
        .find(|cache| (cache.eax >> 5) & 0x7 == 3)?;
    let (ways, partitions, line, sets) =
        (l3.ebx >> 22, (l3.ebx >> 12) & 0x3FF, l3.ebx & 0xFFF, l3.ecx);
    [ways, partitions, line, sets]
        .into_iter()
        .try_fold(1, |bytes: u64, less_one| {
            bytes.checked_mul(u64::from(less_one) + 1)
        })
}

fn sgx_epc_bytes(read: impl Fn(u32, u32) -> CpuIdResult) -> u64 {
    if !bit(read(7, 0).ebx, 2) {
        return 0;
    }
    (2..MAX_SUBLEAVES)
        .map(|subleaf| read(0x12, subleaf))
        .take_while(|section| section.eax & 0xF == 1)
        .map(|section| {
            u64::from(section.ecx & 0xFFFF_F000) + (u64::from(section.edx & 0xF_FFFF) << 32)
        })
        .sum()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    use super::*;
    use crate::platform::dump::Dump;

    #[test]
    fn few_leaves_are_read_and_none_twice() {
        let azure = include_str!("../../../../tests/fixtures/machines/azure-snp/cpuid.txt");
        let dump = Dump::parse(azure).unwrap();
        let asked = RefCell::new(BTreeSet::new());
        Cpu::decode(|leaf, subleaf| {
            assert!(asked.borrow_mut().insert((leaf, subleaf)), "{leaf:#x}");
            dump.get(leaf, subleaf)
        });
        assert!(asked.borrow().len() <= 16, "{asked:x?}");
    }

    #[test]
    fn registers_full_of_one_value_neither_hang_nor_overflow() {
        // The first value gives endless L1 caches and EPC sections, the second an L3 of 2^64 bytes.
        for eax in [0xFFFF_FF21, 0xFFFF_FF63] {
            let (ebx, ecx, edx) = (u32::MAX, u32::MAX, u32::MAX);
            let cpu = Cpu::decode(|_, _| CpuIdResult { eax, ebx, ecx, edx });
            assert_eq!(cpu.l3_bytes, None);
        }
    }
}
