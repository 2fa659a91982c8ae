//! The cgroup directory through which perf observes a process.

use std::fs;
use std::path::{Component, Path, PathBuf};

use procfs::process::MountInfo;
use procfs::{FromRead, ProcessCGroups};

use crate::sample::system::unreadable;
use crate::sample::{Reading, Unavailable};
use cvmtune_memory::unescape;

const OWN_CGROUP: &str = "start PostgreSQL in a cgroup of its own: \
                          with its systemd unit, or under systemd-run --scope";

/// A process's place in the hierarchy that has the `perf_event` controller.
#[derive(Debug, Clone, PartialEq)]
pub struct Membership {
    version_1: bool,
    path: PathBuf,
}

impl Membership {
    /// `process` is a pid, or `self`.
    pub fn of(root: &Path, process: &str) -> Reading<Self> {
        let file = root.join("proc").join(process).join("cgroup");
        let ProcessCGroups(groups) =
            ProcessCGroups::from_file(&file).map_err(|error| unreadable(&file, error))?;
        // Version 2 has the controller unless a version 1 hierarchy has taken it.
        groups
            .iter()
            .find(|group| group.controllers.iter().any(|name| name == "perf_event"))
            .or_else(|| groups.iter().find(|group| group.hierarchy == 0))
            .map(|group| Self {
                version_1: group.hierarchy != 0,
                path: (&group.pathname).into(),
            })
            .ok_or_else(|| {
                Unavailable::new(
                    "no cgroup hierarchy has the perf_event controller",
                    "boot with systemd.unified_cgroup_hierarchy=1",
                )
            })
    }

    /// Where the cgroup is mounted, provided that its counts would be PostgreSQL's.
    pub fn directory(&self, root: &Path) -> Reading<PathBuf> {
        if self.path == Path::new("/") {
            let cause = "PostgreSQL is in the root cgroup, with every other process";
            return Err(Unavailable::new(
                cause,
                if self.version_1 {
                    "give PostgreSQL a perf_event cgroup, or boot with systemd.unified_cgroup_hierarchy=1"
                } else {
                    OWN_CGROUP
                },
            ));
        }
        // In a shared cgroup, the probes' cache misses would be counted as PostgreSQL's.
        if Self::of(root, "self")?.path.starts_with(&self.path) {
            return Err(Unavailable::new(
                "PostgreSQL shares its cgroup with cvmtune",
                OWN_CGROUP,
            ));
        }
        let file = root.join("proc/self/mountinfo");
        let mounts = fs::read(&file).map_err(|error| unreadable(&file, error))?;
        String::from_utf8_lossy(&mounts)
            .lines()
            .filter_map(|line| MountInfo::from_line(line).ok())
            .find_map(|mount| self.under(&mount))
            .map(|directory| root.join(directory))
            .ok_or_else(|| {
                Unavailable::new(
                    "PostgreSQL's cgroup is not under any cgroup mount that cvmtune can see",
                    "mount the host's /sys/fs/cgroup; in Docker also add --cgroupns host",
                )
            })
    }

    /// The cgroup's directory, without its leading slash, if `mount` holds it.
    fn under(&self, mount: &MountInfo) -> Option<PathBuf> {
        let right_hierarchy = if self.version_1 {
            mount.fs_type == "cgroup" && mount.super_options.contains_key("perf_event")
        } else {
            mount.fs_type == "cgroup2"
        };
        let below = self.path.strip_prefix(unescape(&mount.root)).ok()?;
        // `..` marks a cgroup outside our cgroup namespace.
        let inside = below.components().all(|part| part != Component::ParentDir);
        let mount_point = PathBuf::from(unescape(&mount.mount_point.to_string_lossy()));
        let mount_point = mount_point.strip_prefix("/").ok()?;
        (right_hierarchy && inside).then(|| mount_point.join(below))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    const UNIFIED: &str = "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n";
    const HYBRID: &str = "31 1 0:27 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
                          32 1 0:28 / /cg/unified rw - cgroup2 cgroup2 rw\n\
                          33 1 0:29 / /cg/perf rw - cgroup cgroup rw,perf_event\n";

    fn directory(postgres: &str, mounts: &str) -> String {
        let root = fake_root(&[
            ("proc/7/cgroup", postgres),
            ("proc/self/cgroup", "0::/system.slice/cvmtune.service\n"),
            ("proc/self/mountinfo", mounts),
        ]);
        match Membership::of(root.path(), "7").and_then(|found| found.directory(root.path())) {
            Ok(path) => path.strip_prefix(&root).unwrap().display().to_string(),
            Err(reason) => format!("{}; {}", reason.cause, reason.fix.unwrap()),
        }
    }

    #[test]
    fn the_hierarchy_with_perf_event_is_chosen() {
        assert_eq!(
            directory("0::/system.slice/pg\n", UNIFIED),
            "sys/fs/cgroup/system.slice/pg"
        );
        assert_eq!(directory("1:cpu:/a\n0::/pg\n", HYBRID), "cg/unified/pg");
        assert_eq!(directory("0::/a\n2:perf_event:/pg\n", HYBRID), "cg/perf/pg");
        let subtree = "30 1 0:26 /pod /cg rw - cgroup2 cgroup2 rw\n";
        assert_eq!(directory("0::/pod/pg\n", subtree), "cg/pg");
        let escaped = r"30 1 0:26 /a\134x2db /c\040g rw - cgroup2 cgroup2 rw";
        assert_eq!(directory(r"0::/a\x2db/pg", escaped), "c g/pg");
    }

    #[test]
    fn a_cgroup_that_is_not_postgres_own_is_refused() {
        for (postgres, mounts, expected) in [
            ("0::/\n", UNIFIED, "root cgroup"),
            (
                "2:perf_event:/\n0::/pg\n",
                HYBRID,
                "unified_cgroup_hierarchy",
            ),
            ("0::/system.slice\n", UNIFIED, "shares its cgroup"),
            ("0::/../pg\n", UNIFIED, "--cgroupns host"),
            ("0::/pg\n", "", "not under any cgroup mount"),
            ("1:cpu:/pg\n", HYBRID, "no cgroup hierarchy"),
        ] {
            let said = directory(postgres, mounts);
            assert!(said.contains(expected), "{said}");
        }
    }
}
