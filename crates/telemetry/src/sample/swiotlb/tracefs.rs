//! Finding the bounce tracepoint, or the reason that it cannot be found.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::format::Format;
use crate::sample::{Reading, Unavailable, refusal};

const MOUNT_POINTS: [&str; 2] = ["sys/kernel/tracing", "sys/kernel/debug/tracing"];
const FORMAT: &str = "events/swiotlb/swiotlb_bounced/format";

pub fn bounce_format(root: &Path) -> Reading<Format> {
    let mut reason = None;
    for mount_point in MOUNT_POINTS.map(|path| root.join(path)) {
        let path = mount_point.join(FORMAT);
        match fs::read_to_string(&path) {
            Ok(text) => {
                return Format::parse(&text, "dev_name", "size").map_err(|why| {
                    Unavailable::without_fix(format!("cannot use {}: {why}", path.display()))
                });
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                reason.get_or_insert_with(|| unreadable(&path, &error));
            }
            Err(_) if mount_point.join("events").is_dir() => {
                reason.get_or_insert_with(|| {
                    Unavailable::without_fix(
                        "this kernel has no swiotlb:swiotlb_bounced tracepoint",
                    )
                });
            }
            Err(_) => {}
        }
    }
    // Lockdown looks like any of the others, and none of their fixes would help.
    if refusal::is_locked_down(root) {
        return Err(refusal::lockdown());
    }
    Err(reason.unwrap_or_else(|| {
        Unavailable::new(
            "tracefs is not mounted",
            "sudo mount -t tracefs tracefs /sys/kernel/tracing; \
             for a container, bind that directory from the host",
        )
    }))
}

/// For a file of tracefs or debugfs, which only root may enter.
pub fn unreadable(path: &Path, error: &std::io::Error) -> Unavailable {
    Unavailable::new(
        format!("cannot read {}: {error}", path.display()),
        crate::sample::Fix::gain_privilege(", or grant CAP_DAC_READ_SEARCH"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    fn find(files: &[(&str, &str)]) -> Reading<Format> {
        bounce_format(fake_root(files).path())
    }

    #[test]
    fn either_mount_point_will_do() {
        let text = include_str!("../../../../../tests/fixtures/sample/bounced-6.12.format");
        for mount_point in MOUNT_POINTS {
            assert_eq!(
                find(&[(&format!("{mount_point}/{FORMAT}"), text)])
                    .unwrap()
                    .id,
                437
            );
        }
    }

    #[test]
    fn each_absence_has_its_own_cause() {
        let mounted = ("sys/kernel/tracing/events/", "");
        let modes = "sys/kernel/security/lockdown";
        let not_a_file = format!("sys/kernel/tracing/{FORMAT}/");
        for (files, expected) in [
            (&[("sys/kernel/tracing/", "")][..], "not mounted"),
            (&[mounted], "has no swiotlb:swiotlb_bounced"),
            (&[(&not_a_file, "")], "cannot read"),
            (
                &[(modes, "none [integrity] confidentiality\n")],
                "not mounted",
            ),
            (
                &[mounted, (modes, "none integrity [confidentiality]\n")],
                "lockdown=confidentiality",
            ),
            (
                &[("proc/cmdline", "quiet lockdown=confidentiality\n")],
                "lockdown=confidentiality",
            ),
        ] {
            let cause = find(files).unwrap_err().cause;
            assert!(cause.contains(expected), "{cause}");
        }
    }
}
