//! Reads how the guest's kernel is set up, as far as the advice depends on it. Any user may.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use procfs::{FromReadSI, KernelStats};

use cvmtune_memory::field;

use super::cpu::Cpu;
use super::crypt::{self, CryptVolume};
use super::initramfs::InitramfsTools;
use super::release::KernelRelease;

const KIB: u64 = 1024;
/// cvmtune's own drop-in files have this in their names.
const OWN_FILES: &str = "cvmtune";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct KernelSettings {
    /// The hypervisor's name for itself. `None` on bare metal.
    pub hypervisor: Option<String>,
    pub release: Option<KernelRelease>,
    pub command_line: Vec<String>,
    /// The share of the CPUs' time since boot in which they had nothing to run.
    pub idle_share: Option<f64>,
    pub memory_bytes: u64,
    pub available_bytes: u64,
    /// Resident shared memory on small pages, with tmpfs.
    pub shared_bytes: u64,
    /// Absent on a kernel that cannot put accepting memory off.
    pub unaccepted_bytes: Option<u64>,
    pub is_overcommit_strict: bool,
    pub huge_pages: Option<HugePagePool>,
    /// An administrator's file that sets `vm.nr_hugepages`.
    pub nr_hugepages_file: Option<String>,
    /// Under `cpuidle.off` no driver or governor can register.
    pub is_cpuidle_off: bool,
    pub cpuidle_driver: Option<String>,
    pub cpuidle_governor: Option<String>,
    pub available_cpuidle_governors: Vec<String>,
    /// The governor that `cpuidle.governor` names. A driver then cannot bring its own.
    pub pinned_cpuidle_governor: Option<String>,
    /// Whether the haltpoll driver is built in or loaded, even if it is not in use.
    pub has_haltpoll_driver: bool,
    /// Absent on a kernel without the haltpoll governor.
    pub guest_halt_poll_ns: Option<u64>,
    pub clock_source: Option<String>,
    pub available_clock_sources: Vec<String>,
    pub is_io_uring_disabled: bool,
    pub crypt_volumes: Vec<CryptVolume>,
    pub initramfs_tools: InitramfsTools,
}

/// The pool of huge pages of the default size.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct HugePagePool {
    pub page_bytes: u64,
    pub pages: u64,
    /// The pages that no process has touched or reserved.
    pub spare_pages: u64,
}

impl KernelSettings {
    /// `root` is `/` outside tests.
    pub fn read(root: &Path) -> Result<Self> {
        let text = |path: &str| Some(fs::read_to_string(root.join(path)).ok()?.trim().to_owned());
        let words = |path| {
            Vec::from_iter(
                text(path)
                    .iter()
                    .flat_map(|it| it.split_whitespace())
                    .map(Into::into),
            )
        };
        let name = |path| text(path).filter(|name| !name.is_empty() && name != "none");
        let number = |path| text(path)?.parse::<u64>().ok();
        let meminfo = text("proc/meminfo").unwrap_or_default();
        let bytes = |key| Some(field(&meminfo, key)?.saturating_mul(KIB));
        let required = |key| bytes(key).with_context(|| format!("/proc/meminfo has no {key}"));
        let stat = KernelStats::from_file(root.join("proc/stat"), procfs::current_system_info());
        let stat = stat.ok();
        Ok(Self {
            hypervisor: Cpu::here().and_then(|cpu| cpu.hypervisor.clone()),
            release: KernelRelease::read(root),
            command_line: words("proc/cmdline"),
            idle_share: stat.as_ref().and_then(idle_share),
            memory_bytes: required("MemTotal:")?,
            available_bytes: required("MemAvailable:")?,
            shared_bytes: required("Shmem:")?,
            unaccepted_bytes: bytes("Unaccepted:"),
            is_overcommit_strict: number("proc/sys/vm/overcommit_memory") == Some(2),
            huge_pages: HugePagePool::of_meminfo(&meminfo),
            nr_hugepages_file: nr_hugepages_file(root),
            is_cpuidle_off: text("sys/module/cpuidle/parameters/off").is_some_and(|it| it != "0"),
            cpuidle_driver: name("sys/devices/system/cpu/cpuidle/current_driver"),
            cpuidle_governor: name("sys/devices/system/cpu/cpuidle/current_governor_ro"),
            available_cpuidle_governors: words(
                "sys/devices/system/cpu/cpuidle/available_governors",
            ),
            pinned_cpuidle_governor: name("sys/module/cpuidle/parameters/governor"),
            has_haltpoll_driver: root.join("sys/module/cpuidle_haltpoll").exists(),
            guest_halt_poll_ns: number("sys/module/haltpoll/parameters/guest_halt_poll_ns"),
            clock_source: text("sys/devices/system/clocksource/clocksource0/current_clocksource"),
            available_clock_sources: words(
                "sys/devices/system/clocksource/clocksource0/available_clocksource",
            ),
            is_io_uring_disabled: number("proc/sys/kernel/io_uring_disabled").unwrap_or(0) != 0,
            crypt_volumes: crypt::volumes(root),
            initramfs_tools: InitramfsTools::find(root),
        })
    }

    /// Fills in the volumes' flags, if this user may ask dmsetup.
    pub fn ask_dmsetup(&mut self) {
        crypt::ask_dmsetup(&mut self.crypt_volumes);
    }
}

impl HugePagePool {
    fn of_meminfo(meminfo: &str) -> Option<Self> {
        let pages = |name| field(meminfo, &format!("HugePages_{name}:"));
        Some(Self {
            page_bytes: field(meminfo, "Hugepagesize:").filter(|&kib| kib > 0)? * KIB,
            pages: pages("Total")?,
            spare_pages: pages("Free")?.saturating_sub(pages("Rsvd")?),
        })
    }

    pub fn used_pages(self) -> u64 {
        self.pages.saturating_sub(self.spare_pages)
    }
}

fn idle_share(stat: &KernelStats) -> Option<f64> {
    let time = &stat.total;
    let idle = time.idle as f64 + time.iowait.unwrap_or(0) as f64;
    let all = idle + time.user as f64 + time.nice as f64 + time.system as f64;
    (all > 0.0).then(|| idle / all)
}

fn nr_hugepages_file(root: &Path) -> Option<String> {
    let drop_ins = fs::read_dir(root.join("etc/sysctl.d"))
        .into_iter()
        .flatten();
    let names = drop_ins.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let sets_it = |path: &String| {
        let text = fs::read_to_string(root.join(path)).unwrap_or_default();
        let mut keys = text.lines().filter_map(|line| line.split_once('='));
        keys.any(|(key, _)| {
            key.trim().trim_start_matches('-').replace('/', ".") == "vm.nr_hugepages"
        })
    };
    let paths = names.filter(|name| name.ends_with(".conf") && !name.contains(OWN_FILES));
    let paths = paths.map(|name| format!("etc/sysctl.d/{name}"));
    let last = paths
        .chain(["etc/sysctl.conf".into()])
        .filter(sets_it)
        .max();
    last.map(|path| format!("/{path}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    const MEMINFO: &str = "MemTotal: 8000 kB\nMemAvailable: 4000 kB\nShmem: 10 kB\n";

    #[test]
    fn what_a_kernel_lacks_is_absent() {
        let root = fake_root(&[("proc/meminfo", MEMINFO)]);
        let read = KernelSettings::read(root.path()).unwrap();
        assert_eq!(read.memory_bytes, 8_192_000);
        assert_eq!((read.huge_pages, read.unaccepted_bytes), (None, None));
        assert_eq!((read.guest_halt_poll_ns, read.idle_share), (None, None));
        assert!(KernelSettings::read(fake_root(&[]).path()).is_err());
    }

    #[test]
    fn what_defeats_halt_polling_is_read() {
        let read = |off, pinned| {
            let root = fake_root(&[
                ("proc/meminfo", MEMINFO),
                ("sys/module/cpuidle/parameters/off", off),
                ("sys/module/cpuidle/parameters/governor", pinned),
                (
                    "sys/devices/system/cpu/cpuidle/current_governor_ro",
                    "menu\n",
                ),
                (
                    "sys/devices/system/cpu/cpuidle/available_governors",
                    "ladder menu \n",
                ),
            ]);
            KernelSettings::read(root.path()).unwrap()
        };
        let (usual, set) = (read("0\n", "\n"), read("1\n", "teo\n"));
        assert_eq!((usual.is_cpuidle_off, set.is_cpuidle_off), (false, true));
        assert_eq!(usual.pinned_cpuidle_governor, None);
        assert_eq!(set.pinned_cpuidle_governor.unwrap(), "teo");
        assert_eq!(usual.cpuidle_governor.unwrap(), "menu");
        assert_eq!(usual.available_cpuidle_governors, ["ladder", "menu"]);
    }

    #[test]
    fn a_synthetic_guest_is_read() {
        let pool = "Unaccepted: 2 kB\nHugePages_Total: 9\nHugePages_Free: 5\nHugePages_Rsvd: 3\nHugepagesize: 2048 kB";
        let root = fake_root(&[
            ("proc/meminfo", &format!("{MEMINFO}{pool}")),
            ("sys/devices/system/cpu/cpuidle/current_driver", "none\n"),
            (
                "etc/sysctl.d/60-cvmtune-huge-pages.conf",
                "vm.nr_hugepages = 1",
            ),
            ("etc/sysctl.d/90-old.conf", "# vm.nr_hugepages = 1"),
            ("etc/sysctl.d/10-db.conf", "\r\n vm/nr_hugepages=9\r\n"),
        ]);
        let read = KernelSettings::read(root.path()).unwrap();
        assert_eq!(read.huge_pages.unwrap().used_pages(), 7);
        assert_eq!(
            (read.unaccepted_bytes, &read.cpuidle_driver),
            (Some(2048), &None)
        );
        assert_eq!(
            read.nr_hugepages_file.as_deref(),
            Some("/etc/sysctl.d/10-db.conf")
        );
    }
}
