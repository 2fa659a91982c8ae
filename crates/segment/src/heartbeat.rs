//! When a segment was written, and how long ago that is.

use std::sync::OnceLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A daemon whose heartbeat is younger than this is alive.
pub const LIVE_WITHIN: Duration = Duration::from_secs(30);

/// One moment on two clocks. The boot clock never steps, but means nothing in another boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heartbeat {
    /// The kernel's boot id, or 0 if /proc hides it.
    pub boot_id: u128,
    pub boot_ns: u64,
    pub unix_seconds: i64,
}

impl Heartbeat {
    pub fn now() -> Self {
        Self {
            boot_id: boot_id(),
            boot_ns: boot_ns(),
            unix_seconds: clock_gettime(ClockId::Realtime).tv_sec,
        }
    }

    /// The heartbeat's age. For one from another boot, it is at least [`LIVE_WITHIN`].
    pub fn age_at(&self, now: &Self) -> Duration {
        let by_wall_clock = u64::try_from(now.unix_seconds.saturating_sub(self.unix_seconds))
            // The wall clock went back, so the uptime is all there is to go by.
            .map_or(Duration::from_nanos(now.boot_ns), Duration::from_secs);
        if self.boot_id == 0 || now.boot_id == 0 {
            by_wall_clock
        } else if self.boot_id != now.boot_id {
            by_wall_clock.max(LIVE_WITHIN)
        } else {
            // A time namespace can put the writer's boot clock ahead of ours.
            now.boot_ns
                .checked_sub(self.boot_ns)
                .map_or(by_wall_clock, Duration::from_nanos)
        }
    }
}

pub(crate) fn boot_ns() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Boottime)).map_or(0, |up| up.as_nanos() as u64)
}

fn boot_id() -> u128 {
    static BOOT_ID: OnceLock<u128> = OnceLock::new();
    *BOOT_ID.get_or_init(|| {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .ok()
            .and_then(|uuid| u128::from_str_radix(&uuid.trim().replace('-', ""), 16).ok())
            .unwrap_or(0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn age_seconds(then: (u128, u64, i64), now: (u128, u64, i64)) -> u64 {
        let at = |(boot_id, uptime_seconds, unix_seconds): (u128, u64, i64)| Heartbeat {
            boot_id,
            boot_ns: uptime_seconds * 1_000_000_000,
            unix_seconds,
        };
        at(then).age_at(&at(now)).as_secs()
    }

    #[test]
    fn a_step_of_the_wall_clock_changes_no_age_within_a_boot() {
        assert_eq!(age_seconds((7, 100, 5_000), (7, 103, 90_000)), 3);
        assert_eq!(age_seconds((7, 100, 5_000), (7, 103, 10)), 3);
    }

    #[test]
    fn an_earlier_boot_never_looks_live() {
        assert_eq!(age_seconds((7, 10, 5_000), (8, 11, 5_012)), 30);
        assert_eq!(age_seconds((7, 10, 5_000), (8, 11, 8_600)), 3_600);
        assert_eq!(age_seconds((7, 10, 5_000), (8, 900, 0)), 900);
    }

    #[test]
    fn the_wall_clock_serves_where_boot_clocks_cannot_be_compared() {
        assert_eq!(age_seconds((0, 10, 5_000), (8, 11, 5_060)), 60);
        assert_eq!(age_seconds((8, 900, 5_000), (8, 11, 5_060)), 60);
    }

    #[test]
    fn this_boot_has_an_id() {
        assert_ne!(Heartbeat::now().boot_id, 0);
    }
}
