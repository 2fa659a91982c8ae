//! Reads what a running PostgreSQL shows of itself under /proc, without a connection.

use std::fs;
use std::ops::Add;
use std::path::Path;

use procfs::process::{MMPermissions, MMapPath, Process};

use super::Usage;
use crate::platform::{self, CgroupLimits};

/// Either of these in the environment sets glibc's trim threshold.
const TRIM_THRESHOLDS: [&str; 2] = ["MALLOC_TRIM_THRESHOLD_=", "malloc.trim_threshold="];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ServerProcess {
    pub pid: u32,
    /// The program's path, as the process itself gives it.
    pub program: String,
    /// The systemd service that runs it.
    pub unit: Option<String>,
    pub limits: CgroupLimits,
    pub is_on_huge_pages: bool,
    /// The main segment. Only root and the server's own user can see this and the next.
    pub shared_memory_bytes: Option<u64>,
    pub has_trim_threshold: Option<bool>,
    /// These two are totals since the start, with those of all children, alive or ended.
    pub minor_faults: u64,
    pub cpu_seconds: f64,
}

impl ServerProcess {
    /// Returns `None` if the process has ended, or cannot be seen. `root` is `/` outside tests.
    pub fn read(root: &Path, pid: u32, huge_page_bytes: Option<u64>) -> Option<Self> {
        let folder = root.join(format!("proc/{pid}"));
        let process = Process::new_with_root(folder.clone()).ok()?;
        let own = process.stat().ok()?;
        let all = procfs::process::all_processes_with_root(root.join("proc")).ok()?;
        let stats = all.filter_map(|process| process.ok()?.stat().ok());
        let children: Vec<_> = stats.filter(|stat| stat.ppid == own.pid).collect();
        let total =
            (children.iter().map(Usage::accounted_to)).fold(Usage::accounted_to(&own), Usage::add);
        let environment = fs::read(folder.join("environ")).ok();
        Some(Self {
            pid,
            program: process.cmdline().ok()?.into_iter().next()?,
            unit: unit(&fs::read_to_string(folder.join("cgroup")).unwrap_or_default()),
            limits: platform::cgroup_limits(root, pid, huge_page_bytes).ok()?,
            is_on_huge_pages: process
                .status()
                .ok()?
                .hugetlbpages
                .is_some_and(|kib| kib > 0),
            shared_memory_bytes: shared_memory_bytes(&process),
            has_trim_threshold: environment.map(|bytes| {
                let text = String::from_utf8_lossy(&bytes);
                TRIM_THRESHOLDS.iter().any(|name| text.contains(name))
            }),
            minor_faults: total.minor_faults as u64,
            cpu_seconds: total.cpu_seconds,
        })
    }
}

/// PostgreSQL maps its main segment as shared and anonymous, which the kernel names so.
fn shared_memory_bytes(process: &Process) -> Option<u64> {
    let is_anonymous = |path: &MMapPath| matches!(path, MMapPath::Path(path) if ["/dev/zero", "/anon_hugepage"].iter().any(|name| path.to_string_lossy().starts_with(name)));
    let maps = process.maps().ok()?.into_iter();
    maps.filter(|map| map.perms.contains(MMPermissions::SHARED) && is_anonymous(&map.pathname))
        .map(|map| map.address.1.saturating_sub(map.address.0))
        .max()
}

/// A server that was started by hand is in the unit of whatever started it, which is not its own.
fn unit(cgroups: &str) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "@.-_".contains(letter);
    let in_system_slice = cgroups
        .lines()
        .filter(|line| line.contains(":/system.slice/"));
    let mut names = in_system_slice.filter_map(|line| line.rsplit('/').next());
    let found = names.find(|name| {
        (name.starts_with("postgresql") || name.contains("patroni"))
            && name.ends_with(".service")
            && name.chars().all(is_plain)
    });
    found.map(Into::into)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_servers_own_unit_counts() {
        for (cgroup, unit) in [
            (
                "0::/system.slice/system-postgresql.slice/postgresql@15-main.service",
                Some("postgresql@15-main.service"),
            ),
            (
                "4:cpu:/\n1:name=systemd:/system.slice/patroni.service",
                Some("patroni.service"),
            ),
            (
                "0::/system.slice/percona-patroni.service",
                Some("percona-patroni.service"),
            ),
            ("0::/system.slice/ssh.service", None),
            ("0::/system.slice/docker-00ff.scope", None),
            ("0::/user.slice/user@1000.service/postgresql.service", None),
        ] {
            assert_eq!(super::unit(cgroup).as_deref(), unit);
        }
    }
}
