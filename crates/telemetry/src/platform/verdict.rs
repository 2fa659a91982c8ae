//! Turns evidence into a verdict, with no I/O. The first of these that applies decides:
//!
//! 1. CPUID 1 shows no hypervisor: `none`.
//! 2. Hyper-V's isolation type, in CPUID 0x4000000C.
//! 3. CPUID 0x21 spells `IntelTDX`, or the flag `tdx_guest` or `/dev/tdx_guest` exists: `tdx`.
//! 4. `/sys/devices/platform/sev-guest`, `/sys/devices/system/cpu/sev/vmpl` or `/dev/sev-guest`
//!    exists: `sev-snp`.
//! 5. MSR 0xC0010131, if it can be read, gives the active encryption.
//! 6. Hyper-V's root partition: `none`.
//! 7. CPUID 0x8000001F shows only what the CPU is capable of, so its verdict is `probable`.

use super::cpu::{Cpu, Partition, bit};
use super::detection::{Certainty, Detection, Evidence, Technology};
use super::kernel::Kernel;

/// Keeps all the evidence, and the first verdict that any of it gives.
#[derive(Default)]
struct Findings {
    evidence: Vec<Evidence>,
    verdict: Option<(Technology, Certainty)>,
}

impl Findings {
    fn note(&mut self, source: &str, finding: &str) {
        self.evidence.push(Evidence {
            source: source.into(),
            finding: finding.into(),
        });
    }

    fn confirm(&mut self, technology: Technology, source: &str, finding: &str) {
        (self.verdict).get_or_insert((technology, Certainty::Confirmed));
        self.note(source, finding);
    }
}

pub fn decide(cpu: &Cpu, kernel: &Kernel) -> Detection {
    let mut found = Findings::default();
    match cpu.hypervisor.as_deref() {
        None => found.confirm(Technology::None, "CPUID 0x1", "no hypervisor: not a guest"),
        Some("") => found.note("CPUID 0x1", "runs under a hypervisor"),
        Some(name) => found.note("CPUID 0x40000000", &format!("runs under {name}")),
    }
    hyper_v_isolation(cpu, &mut found);
    guest_markers(cpu, kernel, &mut found);
    if let Some(status) = kernel.sev_status {
        let active = strongest_sev(status, [0, 1, 2]);
        let finding = format!("{status:#x}: the active encryption is {}", active.as_str());
        found.confirm(active, "MSR 0xC0010131", &finding);
    }
    host_markers(cpu, kernel, &mut found);
    sev_capability(cpu, &mut found);
    if found.verdict.is_none() {
        let finding = "no sign of SEV, TDX or a paravisor";
        found.note("CPUID, /proc, /sys, /dev", finding);
    }
    let (technology, certainty) =
        (found.verdict).unwrap_or((Technology::None, Certainty::Confirmed));
    Detection {
        technology,
        certainty,
        evidence: found.evidence,
        l3_reported_bytes: cpu.l3_bytes,
        sgx_epc_bytes: cpu.sgx_epc_bytes,
    }
}

pub fn without_cpuid() -> Detection {
    let mut found = Findings::default();
    found.note("CPUID", "absent: only x86-64 technologies are detected");
    Detection {
        technology: Technology::None,
        certainty: Certainty::Probable,
        evidence: found.evidence,
        l3_reported_bytes: None,
        sgx_epc_bytes: 0,
    }
}

/// Checks Hyper-V's isolation type, as Azure's paravisor hides every other sign from the guest.
fn hyper_v_isolation(cpu: &Cpu, found: &mut Findings) {
    const SOURCE: &str = "CPUID 0x4000000C";
    let Some(Partition::Isolated { isolation_type }) = cpu.partition else {
        return;
    };
    let (technology, kind) = match isolation_type {
        1 => (Technology::None, "VBS, which does not encrypt memory"),
        2 => (Technology::SevSnp, "SEV-SNP"),
        3 => (Technology::Tdx, "TDX"),
        other => return found.note(SOURCE, &format!("Hyper-V isolation type {other}")),
    };
    found.confirm(technology, SOURCE, &format!("Hyper-V isolation by {kind}"));
}

fn guest_markers(cpu: &Cpu, kernel: &Kernel, found: &mut Findings) {
    if cpu.has_tdx_leaf {
        found.confirm(Technology::Tdx, "CPUID 0x21", "spells IntelTDX");
    }
    if kernel.has_flag("tdx_guest") {
        found.confirm(Technology::Tdx, "/proc/cpuinfo", "has the flag tdx_guest");
    }
    for &(path, technology) in &kernel.markers {
        if technology.is_confidential() {
            let finding = format!("exists, which marks a guest with {}", technology.as_str());
            found.confirm(technology, &format!("/{path}"), &finding);
        }
    }
}

/// Notes the signs of a host, which people often mistake for those of a confidential guest.
fn host_markers(cpu: &Cpu, kernel: &Kernel, found: &mut Findings) {
    if cpu.partition == Some(Partition::Root) {
        let finding = "Hyper-V's root partition: the host, not a guest";
        found.confirm(Technology::None, "CPUID 0x40000003", finding);
    }
    if kernel.has_flag("sev") {
        found.note("/proc/cpuinfo", "has the flag sev, which marks a host");
    }
    for &(path, technology) in &kernel.markers {
        if !technology.is_confidential() {
            found.note(&format!("/{path}"), "exists, which marks a host");
        }
    }
}

fn sev_capability(cpu: &Cpu, found: &mut Findings) {
    let capable = strongest_sev(cpu.sev_capabilities.into(), [1, 3, 4]);
    if capable.is_confidential() {
        found.verdict.get_or_insert((capable, Certainty::Probable));
        let finding = format!("the CPU can do {}; that is not its state", capable.as_str());
        found.note("CPUID 0x8000001F", &finding);
    }
}

/// The strongest technology whose bit is set, given the three bits' positions.
fn strongest_sev(register: u64, [sev, es, snp]: [u32; 3]) -> Technology {
    if bit(register, snp) {
        Technology::SevSnp
    } else if bit(register, es) {
        Technology::SevEs
    } else if bit(register, sev) {
        Technology::Sev
    } else {
        Technology::None
    }
}
