//! The fingerprint that ties a stored profile to the machine that it was measured on.

use std::fmt;
use std::path::Path;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::detection::Technology;
use super::kernel::Kernel;
use super::verdict;

const MEMORY_STEP_BYTES: u64 = 128 << 20;
/// The most CPUs that Linux can be built for.
const MAX_CPUS: usize = 8192;

/// A fingerprint that is the same for every process, whatever its user, affinity or cgroup.
///
/// Compare with [`Hardware::difference`], which unlike `==` allows for rounding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub cpu_vendor: String,
    pub cpu_model: String,
    /// Family, model and stepping, as in CPUID leaf 1.
    pub cpu_signature: u32,
    pub cpu_count: Option<u32>,
    pub l3_reported_bytes: Option<u64>,
    /// The technology as detected without /dev and the MSR, which not every process can see.
    pub technology: Technology,
    /// The total memory, to the nearest 128 MiB.
    pub memory_bytes: u64,
}

impl Hardware {
    pub fn here() -> Self {
        let cpu = Cpu::here().cloned().unwrap_or_default();
        // Containers may rewrite /proc/meminfo and the list of online CPUs, but not these two.
        let system = rustix::system::sysinfo();
        let present = std::fs::read_to_string("/sys/devices/system/cpu/present");
        let cpus = present.ok().and_then(|list| parse_cpu_list(&list));
        Self {
            technology: verdict::decide(&cpu, &Kernel::unprivileged(Path::new("/"))).technology,
            cpu_vendor: cpu.vendor,
            cpu_model: cpu.model_name,
            cpu_signature: cpu.signature,
            cpu_count: cpus.map(|cpus| cpus.len() as u32),
            l3_reported_bytes: cpu.l3_bytes,
            memory_bytes: round_memory(system.totalram * u64::from(system.mem_unit)),
        }
    }

    /// What changed from `self` to `other`, such as `CPU count changed from 2 to 4`.
    pub fn difference(&self, other: &Hardware) -> Option<String> {
        let mut changes: Vec<_> = (self.exact_facts().into_iter().zip(other.exact_facts()))
            .filter(|((_, before), (_, after))| before != after)
            .map(|((name, before), (_, after))| change(name, before, after))
            .collect();
        if let (Some(before), Some(after)) = (self.cpu_count, other.cpu_count)
            && before != after
        {
            changes.push(change("CPU count", before, after));
        }
        // A few MiB can cross a rounding step, and a crash kernel takes a few percent.
        let (before, after) = (self.memory_bytes, other.memory_bytes);
        if before.abs_diff(after) > MEMORY_STEP_BYTES.max(before.max(after) / 16) {
            changes.push(change("memory", ByteSize(before), ByteSize(after)));
        }
        (!changes.is_empty()).then(|| changes.join("; "))
    }

    fn exact_facts(&self) -> [(&'static str, String); 5] {
        let l3 = self.l3_reported_bytes.map(|l3| ByteSize(l3).to_string());
        [
            ("CPU vendor", self.cpu_vendor.clone()),
            ("CPU model", self.cpu_model.clone()),
            ("CPU signature", format!("{:#x}", self.cpu_signature)),
            ("reported L3", l3.unwrap_or_else(|| "none".into())),
            ("technology", self.technology.as_str().into()),
        ]
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = [&self.cpu_model, &self.cpu_vendor];
        let name = names.into_iter().find(|name| !name.is_empty());
        f.write_str(name.map_or("unknown CPU", String::as_str))?;
        if let Some(count) = self.cpu_count {
            write!(f, ", {count} CPU{}", if count == 1 { "" } else { "s" })?;
        }
        if let Some(l3) = self.l3_reported_bytes {
            write!(f, ", {} L3", ByteSize(l3))?;
        }
        write!(f, ", {} memory, ", ByteSize(self.memory_bytes))?;
        f.write_str(match self.technology {
            Technology::None => "not confidential",
            confidential => confidential.as_str(),
        })
    }
}

fn change(name: &str, before: impl fmt::Display, after: impl fmt::Display) -> String {
    format!("{name} changed from {before} to {after}")
}

fn round_memory(bytes: u64) -> u64 {
    (bytes + MEMORY_STEP_BYTES / 2) / MEMORY_STEP_BYTES * MEMORY_STEP_BYTES
}

/// Parses a list of CPUs such as `0-3,8`.
pub(crate) fn parse_cpu_list(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last >= MAX_CPUS {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

    use super::*;

    fn milan(memory_mib: u64) -> Hardware {
        Hardware {
            cpu_vendor: "AuthenticAMD".into(),
            cpu_model: "AMD EPYC 7763".into(),
            cpu_signature: 0xA0_0F11,
            cpu_count: Some(2),
            l3_reported_bytes: Some(32 << 20),
            technology: Technology::SevSnp,
            memory_bytes: round_memory(memory_mib << 20),
        }
    }

    #[test]
    fn a_few_mib_are_no_change_at_any_size() {
        for mib in 256..20_000 {
            assert_eq!(milan(mib).difference(&milan(mib - 20)), None, "{mib}");
        }
    }

    #[test]
    fn each_change_is_named() {
        let other = Hardware {
            cpu_vendor: "GenuineIntel".into(),
            cpu_model: "Xeon".into(),
            cpu_signature: 0x6_06A6,
            cpu_count: Some(4),
            l3_reported_bytes: None,
            technology: Technology::Tdx,
            ..milan(10_240)
        };
        assert_eq!(
            milan(8192).difference(&other).unwrap(),
            "CPU vendor changed from AuthenticAMD to GenuineIntel; \
             CPU model changed from AMD EPYC 7763 to Xeon; \
             CPU signature changed from 0xa00f11 to 0x606a6; \
             reported L3 changed from 32.0 MiB to none; \
             technology changed from sev-snp to tdx; \
             CPU count changed from 2 to 4; \
             memory changed from 8.0 GiB to 10.0 GiB"
        );
    }

    #[test]
    fn it_prints_on_one_line() {
        assert_eq!(
            milan(8192).to_string(),
            "AMD EPYC 7763, 2 CPUs, 32.0 MiB L3, 8.0 GiB memory, sev-snp"
        );
    }

    #[test]
    fn cpu_lists_are_parsed() {
        assert_eq!(parse_cpu_list("0\n"), Some(vec![0]));
        assert_eq!(parse_cpu_list("0-255\n"), Some((0..256).collect()));
        assert_eq!(parse_cpu_list("0-2,5,7-8\n"), Some(vec![0, 1, 2, 5, 7, 8]));
        for bad in ["", "3-1", "0-", "0-99999999999", "a"] {
            assert_eq!(parse_cpu_list(bad), None, "{bad}");
        }
    }

    #[test]
    fn affinity_changes_nothing() {
        let pinned = std::thread::spawn(|| {
            let mut one = CpuSet::new();
            one.set(sched_getcpu());
            sched_setaffinity(None, &one).unwrap();
            Hardware::here()
        });
        let here = Hardware::here();
        assert_eq!(pinned.join().unwrap(), here);
        assert!(here.cpu_count.is_some() && here.memory_bytes > 0);
    }
}
