//! What the kernel shows of confidential computing under /proc, /sys and /dev.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::cpu::Cpu;
use super::detection::Technology;
use super::dump;

pub const SEV_STATUS_MSR: u64 = 0xC001_0131;
pub const CPUINFO: &str = "proc/cpuinfo";

/// The limit for each file that detection reads: enough for a dump of 1,024 CPUs.
pub const FILE_LIMIT_BYTES: u64 = 16 << 20;

/// Paths whose existence is evidence of a technology. `Technology::None` marks a host.
pub const MARKERS: [(&str, Technology); 5] = [
    ("dev/tdx_guest", Technology::Tdx),
    ("sys/devices/platform/sev-guest", Technology::SevSnp),
    ("sys/devices/system/cpu/sev/vmpl", Technology::SevSnp),
    ("dev/sev-guest", Technology::SevSnp),
    ("dev/sev", Technology::None),
];

#[derive(Debug, Default, PartialEq)]
pub struct Kernel {
    pub cpu_flags: Vec<String>,
    /// The entries of `MARKERS` that exist.
    pub markers: Vec<(&'static str, Technology)>,
    /// The SEV status MSR, or `None` if it could not be read, which is no evidence either way.
    pub sev_status: Option<u64>,
}

impl Kernel {
    pub fn here(cpu: &Cpu) -> Self {
        let root = Path::new("/");
        Self {
            sev_status: cpu.is_amd_guest().then(|| sev_status(root)).flatten(),
            ..Self::without_msr(root)
        }
    }

    /// Reads only what every process sees alike: not the MSR, nor /dev, which a sandbox replaces.
    pub fn unprivileged(root: &Path) -> Self {
        let mut kernel = Self::without_msr(root);
        kernel.markers.retain(|(path, _)| !path.starts_with("dev/"));
        kernel
    }

    fn without_msr(root: &Path) -> Self {
        let cpuinfo = cvmtune_files::input::read_text(&root.join(CPUINFO), FILE_LIMIT_BYTES);
        let exists = |(path, _): &(&str, _)| root.join(path).exists();
        Self {
            cpu_flags: cpu_flags(&cpuinfo.unwrap_or_default()),
            markers: MARKERS.into_iter().filter(exists).collect(),
            sev_status: None,
        }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.cpu_flags.iter().any(|present| present == flag)
    }
}

/// The first processor's flags.
pub fn cpu_flags(cpuinfo: &str) -> Vec<String> {
    let flags = dump::lines(cpuinfo).find_map(|(_, line)| {
        let (key, flags) = line.split_once(':')?;
        (key.trim() == "flags").then(|| flags.split_whitespace().map(String::from).collect())
    });
    flags.unwrap_or_default()
}

/// Reads the SEV status MSR. The msr driver takes the register's number as the file offset.
fn sev_status(root: &Path) -> Option<u64> {
    let mut bytes = [0; 8];
    let device = File::open(root.join("dev/cpu/0/msr")).ok()?;
    device.read_exact_at(&mut bytes, SEV_STATUS_MSR).ok()?;
    Some(u64::from_le_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_msr_is_read_at_its_number_or_not_at_all() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(sev_status(root.path()), None);
        fs::create_dir_all(root.path().join("dev/cpu/0")).unwrap();
        let sparse = File::create(root.path().join("dev/cpu/0/msr")).unwrap();
        assert_eq!(sev_status(root.path()), None);
        (sparse.write_all_at(&7_u64.to_le_bytes(), SEV_STATUS_MSR)).unwrap();
        assert_eq!(sev_status(root.path()), Some(7));
    }

    #[test]
    fn the_unprivileged_view_keeps_sysfs_and_leaves_out_devices() {
        let root = tempfile::tempdir().unwrap();
        for path in ["dev/sev-guest", "sys/devices/platform/sev-guest"] {
            fs::create_dir_all(root.path().join(path)).unwrap();
        }
        assert_eq!(Kernel::without_msr(root.path()).markers.len(), 2);
        assert_eq!(
            Kernel::unprivileged(root.path()).markers,
            [("sys/devices/platform/sev-guest", Technology::SevSnp)]
        );
    }
}
