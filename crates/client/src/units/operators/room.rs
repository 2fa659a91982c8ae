//! Decides whether the server has room for the fit, which must never be what kills a backend or
//! fills a disk.

use std::path::{Path, PathBuf};

use cvmtune_telemetry::platform;

use crate::timing::postgres_parent;

/// The fit takes under half of this, in memory and on disk.
const LEAST_FREE_BYTES: u64 = 1 << 30;

/// What can be seen from here. A backend on another machine, or one that is hidden, shows nothing.
pub struct Room {
    memory_bytes: Option<u64>,
    disk_bytes: Option<u64>,
    shared_buffers_bytes: f64,
}

impl Room {
    pub fn read(pid: Option<i32>, scratch_dir: Option<&Path>, shared_buffers_bytes: f64) -> Self {
        let pid = pid.filter(|&pid| postgres_parent(pid).is_some());
        let data_dir = pid.map(|pid| PathBuf::from(format!("/proc/{pid}/cwd")));
        let mut places = data_dir.as_deref().into_iter().chain(scratch_dir);
        let disk = places.find_map(|place| rustix::fs::statvfs(place).ok());
        Self {
            memory_bytes: pid.and_then(|pid| platform::memory_headroom_of_bytes(pid).ok()),
            disk_bytes: disk.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)),
            shared_buffers_bytes,
        }
    }

    /// Returns the reason to skip the fit. With no one at hand to judge the server's memory, only
    /// large shared buffers are taken as a sign that there is plenty.
    pub fn lack(&self, is_unattended: bool) -> Option<&'static str> {
        let is_short = |bytes: Option<u64>| bytes.is_some_and(|bytes| bytes < LEAST_FREE_BYTES);
        let may_be_small =
            self.memory_bytes.is_none() && self.shared_buffers_bytes < LEAST_FREE_BYTES as f64;
        if is_short(self.memory_bytes) {
            Some("the server has under 1 GiB of memory to spare")
        } else if is_short(self.disk_bytes) {
            Some("the data's file system has under 1 GiB free")
        } else if is_unattended && may_be_small {
            Some("the daemon cannot see whether the server has 512 MiB of memory to spare")
        } else if is_unattended && self.disk_bytes.is_none() {
            Some(
                "the daemon cannot see whether the data's file system has room; give it a scratch_dir there",
            )
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fit_needs_room_and_the_daemon_needs_a_sign_of_it() {
        let lacks = |memory_mib: Option<u64>, disk_mib: Option<u64>, buffers_mib: f64| {
            let room = Room {
                memory_bytes: memory_mib.map(|mib| mib << 20),
                disk_bytes: disk_mib.map(|mib| mib << 20),
                shared_buffers_bytes: buffers_mib * 1_048_576.0,
            };
            [false, true].map(|is_unattended| room.lack(is_unattended).is_some())
        };
        assert_eq!(lacks(Some(2000), Some(2000), 128.0), [false, false]);
        assert_eq!(lacks(Some(900), Some(2000), 4096.0), [true, true]);
        assert_eq!(lacks(Some(2000), Some(900), 4096.0), [true, true]);
        assert_eq!(lacks(None, Some(2000), 128.0), [false, true]);
        assert_eq!(lacks(None, Some(2000), 1024.0), [false, false]);
        assert_eq!(lacks(Some(2000), None, 1024.0), [false, true]);
    }
}
