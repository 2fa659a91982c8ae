//! Why the kernel refused a perf event, and what to do about it.

use std::path::Path;
use std::{fs, io};

use super::{Fix, Unavailable};

/// What the errno alone does not say.
#[derive(Debug, Clone, Copy)]
pub struct Circumstances {
    pub paranoid: Option<i32>,
    /// True only where sysfs lists the event sources, and no CPU is among them.
    pub lacks_pmu: bool,
    pub locked_down: bool,
}

impl Circumstances {
    pub fn read(root: &Path) -> Self {
        let paranoid = fs::read_to_string(root.join("proc/sys/kernel/perf_event_paranoid"));
        let is_cpu = |source: fs::DirEntry| {
            // Intel's hybrid and Arm's PMUs have other names, and list their CPUs.
            source.file_name() == "cpu" || source.path().join("cpus").exists()
        };
        Self {
            paranoid: paranoid.ok().and_then(|text| text.trim().parse().ok()),
            lacks_pmu: fs::read_dir(root.join("sys/bus/event_source/devices"))
                .is_ok_and(|sources| !sources.flatten().any(is_cpu)),
            locked_down: is_locked_down(root),
        }
    }

    /// Explains a failed `perf_event_open`.
    pub fn explain(self, error: &io::Error, hardware: bool) -> Unavailable {
        match error.raw_os_error().unwrap_or_default() {
            // Before the errno, because EACCES hides ENOENT and no privilege would help.
            _ if hardware && self.lacks_pmu => Unavailable::without_fix(
                "no PMU: this machine has no hardware counters, like most cloud VMs",
            ),
            libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL if hardware => {
                Unavailable::without_fix("this CPU's PMU does not offer the event")
            }
            libc::EACCES => self.denied(),
            libc::EPERM if self.locked_down && !hardware => lockdown(),
            libc::EPERM => Unavailable::new(
                "perf events are not permitted (EPERM): a capability is missing, \
                 or a seccomp filter blocks them",
                Fix::gain_privilege(
                    "; in Docker add --cap-add PERFMON; \
                 under systemd add perf_event_open to SystemCallFilter=",
                ),
            ),
            libc::EMFILE | libc::ENFILE => Unavailable::new(
                "out of file descriptors: each event takes one on every CPU",
                "raise the hard limit: LimitNOFILE=65536 under systemd, or ulimit -Hn 65536",
            ),
            libc::ENOSYS => Unavailable::without_fix("this kernel has no perf events"),
            libc::EBUSY => Unavailable::new(
                "another program has exclusive use of the counters",
                "stop the other profiler",
            ),
            _ => Unavailable::new(
                format!("the kernel refused the perf event: {error}"),
                "look for the reason in the kernel's log (dmesg); it is tried again by itself",
            ),
        }
    }

    fn denied(self) -> Unavailable {
        let capability = match self.paranoid {
            Some(..=2) => "CAP_PERFMON",
            // Debian's and Ubuntu's levels above 2 refuse CAP_PERFMON too.
            _ => "CAP_SYS_ADMIN",
        };
        match self.paranoid {
            Some(..=0) => Unavailable::new(
                "perf events are denied although kernel.perf_event_paranoid allows them",
                "allow perf_event for cvmtune in the SELinux or AppArmor policy",
            ),
            level => Unavailable::new(
                format!(
                    "kernel.perf_event_paranoid is {}, so perf events need {capability}",
                    level.map_or("unreadable".into(), |level| level.to_string())
                ),
                Fix::gain_privilege(&format!(
                    ", or grant {capability} (it has no effect under PrivateUsers=)"
                )),
            ),
        }
    }
}

/// Explains a failed `mmap` of a ring.
pub fn ring_refused(error: &io::Error, ring_bytes: usize) -> Unavailable {
    let ring = format!("a ring of {} KiB on each CPU", ring_bytes / 1024);
    match error.raw_os_error() {
        Some(libc::EPERM) => Unavailable::new(
            format!("{ring} is over the limit on locked memory"),
            "configure a smaller ring, or raise kernel.perf_event_mlock_kb or LimitMEMLOCK=",
        ),
        _ => Unavailable::new(
            format!("cannot map {ring}: {error}"),
            "configure a smaller ring",
        ),
    }
}

/// Whether the kernel is in confidentiality lockdown. Integrity lockdown allows tracing.
pub fn is_locked_down(root: &Path) -> bool {
    match fs::read_to_string(root.join("sys/kernel/security/lockdown")) {
        Ok(modes) => modes.contains("[confidentiality]"),
        Err(_) => fs::read_to_string(root.join("proc/cmdline")).is_ok_and(|line| {
            line.split_whitespace()
                .any(|word| word == "lockdown=confidentiality")
        }),
    }
}

pub fn lockdown() -> Unavailable {
    Unavailable::new(
        "the kernel runs with lockdown=confidentiality, which turns tracing off",
        "boot with lockdown=integrity, if your policy allows it",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    fn explain(errno: i32, paranoid: &str, pmu: &str, hardware: bool) -> (String, Option<Fix>) {
        let root = fake_root(&[
            ("proc/sys/kernel/perf_event_paranoid", paranoid),
            (&format!("sys/bus/event_source/devices/{pmu}"), "0"),
        ]);
        let error = io::Error::from_raw_os_error(errno);
        let reason = Circumstances::read(root.path()).explain(&error, hardware);
        (reason.cause, reason.fix)
    }

    #[test]
    fn no_pmu_has_no_fix_even_behind_a_denial() {
        for errno in [libc::ENOENT, libc::EACCES, libc::EPERM] {
            let (cause, fix) = explain(errno, "3\n", "software/type", true);
            assert!(cause.starts_with("no PMU") && fix.is_none(), "{cause}");
        }
        for pmu in ["cpu/type", "cpu_core/cpus"] {
            let (cause, fix) = explain(libc::ENOENT, "2\n", pmu, true);
            assert!(cause.contains("does not offer") && fix.is_none(), "{cause}");
        }
    }

    #[test]
    fn each_errno_has_its_own_fix() {
        for (errno, paranoid, expected_cause, expected_fix) in [
            (libc::EACCES, "2\n", "is 2", "CAP_PERFMON"),
            (libc::EACCES, "3\n", "is 3", "CAP_SYS_ADMIN"),
            (libc::EACCES, "4\n", "is 4", "CAP_SYS_ADMIN"),
            (libc::EACCES, "-1\n", "allows them", "SELinux"),
            (libc::EPERM, "2\n", "seccomp", "--cap-add PERFMON"),
            (libc::EMFILE, "2\n", "descriptors", "LimitNOFILE="),
        ] {
            let (cause, fix) = explain(errno, paranoid, "software/type", false);
            assert!(cause.contains(expected_cause), "{cause}");
            assert!(fix.unwrap().contains(expected_fix), "{cause}");
        }
        let ring = ring_refused(&io::Error::from_raw_os_error(libc::EPERM), 1 << 20);
        assert!(ring.cause.contains("1024 KiB") && ring.fix.unwrap().contains("mlock_kb"));
    }
}
