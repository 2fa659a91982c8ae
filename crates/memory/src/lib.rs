//! Finds the limits on a process's memory, and how much more it can take without memory pressure.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use procfs::process::MountInfo;
use procfs::{FromBufRead, ProcessCGroup, ProcessCGroups};

/// One cgroup version's names for its files, and for the keys of `memory.stat`.
struct Version {
    /// Each limit, with the usage that counts against it.
    limits: [(&'static str, &'static str); 2],
    stat_prefix: &'static str,
    unwritten_keys: [&'static str; 2],
    hugetlb_limit: &'static str,
}

const V1: Version = Version {
    limits: [
        ("memory.limit_in_bytes", "memory.usage_in_bytes"),
        ("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"),
    ],
    stat_prefix: "total_",
    unwritten_keys: ["dirty", "writeback"],
    hugetlb_limit: "limit_in_bytes",
};

const V2: Version = Version {
    limits: [
        ("memory.max", "memory.current"),
        ("memory.high", "memory.current"),
    ],
    stat_prefix: "",
    unwritten_keys: ["file_dirty", "file_writeback"],
    hugetlb_limit: "max",
};

/// The least of each limit over a process's cgroups and the ancestors that can be seen.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CgroupLimits {
    pub memory_bytes: Option<u64>,
    /// A process that touches more huge pages than this gets SIGBUS, though it could map them.
    pub hugetlb_bytes: Option<u64>,
}

pub fn cgroup_limits(root: &Path, pid: u32, huge_page_bytes: Option<u64>) -> Result<CgroupLimits> {
    // Version 1 writes "no limit" as a number near 2^63.
    const UNLIMITED_BYTES: u64 = 1 << 62;
    let least = |controller, file: &dyn Fn(&Version) -> String| -> Result<Option<u64>> {
        let mut limits = Vec::new();
        for (folder, version) in cgroup_folders(root, &pid.to_string(), controller)? {
            limits.extend(read_bytes(&folder.join(file(version)))?);
        }
        Ok(limits
            .into_iter()
            .min()
            .filter(|&bytes| bytes < UNLIMITED_BYTES))
    };
    let size = match huge_page_bytes.unwrap_or(0) >> 20 {
        mebibytes @ ..1024 => format!("{mebibytes}MB"),
        mebibytes => format!("{}GB", mebibytes >> 10),
    };
    Ok(CgroupLimits {
        memory_bytes: least("memory", &|version| version.limits[0].0.into())?,
        hugetlb_bytes: least("hugetlb", &|it| {
            format!("hugetlb.{size}.{}", it.hugetlb_limit)
        })?,
    })
}

/// The least of `MemAvailable` and the room under each limit of this process's cgroup and of
/// the ancestors that it can see. Clean file cache counts as room. `root` is `/` outside tests.
pub fn memory_headroom_bytes(root: &Path) -> Result<u64> {
    headroom_bytes(root, "self")
}

/// The memory headroom of another process. One that cannot be seen counts as having no limit.
pub fn memory_headroom_of_bytes(pid: i32) -> Result<u64> {
    headroom_bytes(Path::new("/"), &pid.to_string())
}

fn headroom_bytes(root: &Path, process: &str) -> Result<u64> {
    let meminfo = root.join("proc/meminfo");
    let available_kib = (read(&meminfo)?.and_then(|text| field(&text, "MemAvailable:")))
        .with_context(|| format!("cannot find MemAvailable in {}", meminfo.display()))?;
    let mut least = available_kib.saturating_mul(1024);
    for (folder, version) in cgroup_folders(root, process, "memory")? {
        least = least.min(room_bytes(&folder, version)?);
    }
    Ok(least)
}

/// The folders of a process's cgroup for `controller` and its ancestors, under every mount of them.
fn cgroup_folders(
    root: &Path,
    process: &str,
    controller: &str,
) -> Result<Vec<(PathBuf, &'static Version)>> {
    let path = root.join(format!("proc/{process}/cgroup"));
    let groups = ProcessCGroups::from_buf_read(read(&path)?.unwrap_or_default().as_bytes())
        .with_context(|| format!("cannot understand {}", path.display()))?;
    let mountinfo = read(&root.join("proc/self/mountinfo"))?.unwrap_or_default();
    let mut folders = Vec::new();
    for line in mountinfo.lines().filter(|line| line.contains(" - cgroup")) {
        let mount = MountInfo::from_line(line).context("cannot understand a cgroup mount")?;
        let top = unescape(&mount.mount_point.to_string_lossy());
        let top = root.join(top.trim_start_matches('/'));
        for group in &groups {
            if let Some(version) = version_with(controller, &mount, group) {
                let below = below_mount(&group.pathname, &unescape(&mount.root));
                let ancestors = below.into_iter().flat_map(Path::ancestors);
                folders.extend(ancestors.map(|folder| (top.join(folder), version)));
            }
        }
    }
    Ok(folders)
}

/// The cgroup version, if `mount` shows the hierarchy of `group` and that can have `controller`.
fn version_with(
    controller: &str,
    mount: &MountInfo,
    group: &ProcessCGroup,
) -> Option<&'static Version> {
    let has_controller = mount.super_options.contains_key(controller)
        && group.controllers.iter().any(|name| name == controller);
    match mount.fs_type.as_str() {
        "cgroup2" if group.hierarchy == 0 => Some(&V2),
        "cgroup" if has_controller => Some(&V1),
        _ => None,
    }
}

/// The group's path below the mount, which in a container may show only a subtree.
fn below_mount<'a>(group: &'a str, mount_root: &str) -> Option<&'a Path> {
    let below = Path::new(group).strip_prefix(mount_root).ok()?;
    let leaves_the_mount = below.components().any(|part| part == Component::ParentDir);
    (!leaves_the_mount).then_some(below)
}

/// Undoes mountinfo's octal escapes. systemd's unit names often hold a backslash.
pub fn unescape(path: &str) -> String {
    (path.replace(r"\040", " ").replace(r"\011", "\t")).replace(r"\134", r"\")
}

/// The room under one cgroup's limits, or `u64::MAX` if it has none.
fn room_bytes(folder: &Path, version: &Version) -> Result<u64> {
    let stat = read(&folder.join("memory.stat"))?.unwrap_or_default();
    let sum = |keys: [&str; 2]| {
        let [a, b] = keys.map(|key| field(&stat, &format!("{}{key}", version.stat_prefix)));
        a.unwrap_or(0).saturating_add(b.unwrap_or(0))
    };
    // `file` and `cache` would include shared memory, such as PostgreSQL's buffers.
    let reclaimable =
        sum(["active_file", "inactive_file"]).saturating_sub(sum(version.unwritten_keys));
    // Version 1 also gives the least limit of all ancestors, even of those that are hidden.
    let inherited = field(&stat, "hierarchical_memory_limit").unwrap_or(u64::MAX);
    let mut least = u64::MAX;
    for (index, (limit, usage)) in version.limits.into_iter().enumerate() {
        let Some(limit) = read_bytes(&folder.join(limit))? else {
            continue;
        };
        let limit = if index == 0 {
            limit.min(inherited)
        } else {
            limit
        };
        let usage = folder.join(usage);
        let used = read_bytes(&usage)?.with_context(|| format!("no {}", usage.display()))?;
        least = least.min(limit.saturating_sub(used.saturating_sub(reclaimable)));
    }
    Ok(least)
}

/// Reads a number of bytes. Returns `None` for `max`, or if there is no such file.
fn read_bytes(path: &Path) -> Result<Option<u64>> {
    (read(path)?.filter(|text| text.trim() != "max"))
        .map(|text| text.trim().parse())
        .transpose()
        .with_context(|| format!("{} holds no number", path.display()))
}

/// Reads a file if it exists. Decoding is lossy, as a mount point's name need not be UTF-8.
fn read(path: &Path) -> Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// The number after `key` on the line that starts with it.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests;
