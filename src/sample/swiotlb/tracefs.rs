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
        "run as the cvmtune service or with sudo, or grant CAP_DAC_READ_SEARCH",
    )
}
