//! Logs how many bytes the whole machine bounced and when, for a workload profile.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::swiotlb::Swiotlb;
use super::{Bounces, Disks, Reading, perf};

const RING_BYTES: u64 = 512 << 10;
const DRAIN_PERIOD: Duration = Duration::from_millis(20);

pub struct BounceLog(Arc<Mutex<Log>>);

struct Log {
    swiotlb: Swiotlb,
    /// Each entry has a time and the bytes since the previous one. One failed read voids them all.
    entries: Reading<Vec<(Instant, u64)>>,
    lost_events: u64,
    disks: Disks,
    /// The bounces since the disks were last read, which `copied_bytes` does not have yet.
    unsplit: Bounces,
    copied_bytes: f64,
}

impl Log {
    fn drain(&mut self) -> Instant {
        let now = Instant::now();
        match (&mut self.entries, self.swiotlb.read_bounces()) {
            (Ok(entries), Ok(bounces)) => {
                let bytes = bounces
                    .devices
                    .values()
                    .map(|device| device.bytes)
                    .fold(0, u64::saturating_add);
                entries.extend((bytes > 0).then_some((now, bytes)));
                self.lost_events = self.lost_events.saturating_add(bounces.lost_events);
                for (device, bounced) in bounces.devices {
                    let sum = &mut self.unsplit.devices.entry(device).or_default().bytes;
                    *sum = sum.saturating_add(bounced.bytes);
                }
            }
            (Ok(_), Err(why)) => self.entries = Err(why),
            (Err(_), _) => {}
        }
        now
    }
}

impl BounceLog {
    /// Starts the log, and a thread that drains the rings until the log is dropped.
    pub fn start() -> std::io::Result<Self> {
        let root = std::path::Path::new("/");
        let log = Self(Arc::new(Mutex::new(Log {
            swiotlb: Swiotlb::open(root, perf::online_cpus(root), RING_BYTES),
            entries: Ok(Vec::new()),
            lost_events: 0,
            disks: Disks::new(root),
            unsplit: Bounces::default(),
            copied_bytes: 0.0,
        })));
        let shared = Arc::downgrade(&log.0);
        let works = |log: &mut Log| {
            log.drain();
            log.entries.is_ok()
        };
        std::thread::Builder::new().spawn(move || {
            while shared.upgrade().is_some_and(|log| Self(log).with(works)) {
                std::thread::sleep(DRAIN_PERIOD);
            }
        })?;
        Ok(log)
    }

    /// Drains the rings, and returns a time at or before which every bounce so far is logged.
    pub fn now(&self) -> Instant {
        self.with(Log::drain)
    }

    /// The bytes that were copied, up to the last drain. Only the difference of two means anything.
    pub fn copied_bytes(&self) -> Reading<f64> {
        self.with(|log| {
            log.entries.as_ref().map_err(Clone::clone)?;
            log.copied_bytes +=
                std::mem::take(&mut log.unsplit).copied_bytes(&log.disks.traffic()?);
            Ok(log.copied_bytes)
        })
    }

    /// The bytes in each second after `start`; the last second ends early, at `end`.
    pub fn each_second(&self, start: Instant, end: Instant) -> Reading<Vec<u64>> {
        self.with(|log| {
            Ok(each_second(
                log.entries.as_ref().map_err(Clone::clone)?,
                start,
                end,
            ))
        })
    }

    /// The number of mappings whose samples were lost, and whose size is therefore estimated.
    pub fn lost_events(&self) -> u64 {
        self.with(|log| log.lost_events)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Log) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn each_second(entries: &[(Instant, u64)], start: Instant, end: Instant) -> Vec<u64> {
    let mut seconds = vec![0u64; (end - start).as_secs() as usize + 1];
    for &(at, bytes) in entries.iter().filter(|&&(at, _)| start < at && at <= end) {
        if let Some(second) = seconds.get_mut((at - start).as_secs() as usize) {
            *second = second.saturating_add(bytes);
        }
    }
    seconds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_that_touch_share_no_byte() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let entries = [
            (at(0), 1),
            (at(20), 2),
            (at(990), 4),
            (at(2500), 8),
            (at(2520), 16),
        ];
        assert_eq!(each_second(&entries, at(0), at(2500)), [6, 0, 8]);
        assert_eq!(each_second(&entries, at(2500), at(2600)), [16]);
    }
}
