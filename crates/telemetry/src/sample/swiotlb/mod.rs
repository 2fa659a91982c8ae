//! Bounce buffers: the traffic through them, and how full their pool is.
//!
//! The tracepoint `swiotlb:swiotlb_bounced` fires once for each DMA mapping, so the traffic is the
//! bytes that were mapped, and not those that were copied. A disk read is mapped once and copied
//! twice. A driver that maps its buffers once and reuses them copies at each use, which the
//! tracepoint does not see. Google's `gVNIC` receives this way, and sends this way in its
//! queue-page-list mode.
//!
//! Tracing adds about 1.2 µs of kernel time to each mapping, of which the filtered counts take 0.5
//! µs. That is the CPU time which tracing `net:net_dev_queue` in the same way added to sending a
//! loopback datagram, in the best of 100 batches of 1,000 on a guest with 2 vCPUs.

mod bounce_totals;
mod devices;
mod format;
mod growth;
mod pool;
mod ring;
mod sys;
mod tracefs;
mod tracer;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use self::format::Format;
use self::pool::PoolGauge;
pub use self::tracer::Tracer;
use super::perf::PerfTarget;
use super::retry::Retried;
use super::{Bounces, Pool, Reading};

const BUSY_POLL_PERIOD: Duration = Duration::from_millis(20);
const MODEST_POLL_PERIOD: Duration = Duration::from_millis(250);
/// Less traffic in an interval cannot fill a pool. Zero would not do, as the network bounces too.
const BUSY_BYTES: u64 = 1 << 20;

pub struct Swiotlb {
    root: PathBuf,
    cpus: Reading<Vec<usize>>,
    ring_bytes: u64,
    tracer: Retried<Tracer>,
    pool: Retried<PoolGauge>,
    previous_bytes: u64,
    /// When the pool was last polled. It is kept here, as one interval may take several watches.
    last_poll: Instant,
}

impl Swiotlb {
    pub fn open(root: &Path, cpus: Reading<Vec<usize>>, ring_bytes: u64) -> Self {
        let now = Instant::now();
        Self {
            tracer: Retried::new(open_tracer(root, &cpus, ring_bytes), now),
            pool: Retried::new(PoolGauge::open(root), now),
            root: root.to_owned(),
            cpus,
            ring_bytes,
            previous_bytes: 0,
            last_poll: now,
        }
    }

    /// For `interval`, empties the rings as they fill and looks at the pool for its peak.
    pub fn watch(&mut self, interval: Duration) {
        let start = Instant::now();
        loop {
            let traffic = self.tracer.get().ok().map(Tracer::sampled_bytes);
            let period = poll_period(traffic.map(|bytes| bytes.max(self.previous_bytes)));
            let mut timeout = Duration::MAX;
            if let (Some(period), Ok(pool)) = (period, self.pool.get_mut()) {
                if self.last_poll.elapsed() >= period {
                    pool.poll();
                    self.last_poll = Instant::now();
                }
                timeout = period.saturating_sub(self.last_poll.elapsed());
            }
            let Some(left) = interval.checked_sub(start.elapsed()) else {
                return;
            };
            match self.tracer.get_mut() {
                Ok(tracer) => tracer.wait_and_drain(left.min(timeout)),
                Err(_) => std::thread::sleep(left.min(timeout)),
            }
        }
    }

    pub fn read_bounces(&mut self) -> Reading<Bounces> {
        self.tracer.read(Tracer::read)
    }

    pub fn read(&mut self) -> (Reading<Bounces>, Reading<Pool>) {
        let bounces = self.read_bounces();
        let devices = bounces.iter().flat_map(|bounces| bounces.devices.values());
        self.previous_bytes = devices
            .map(|device| device.bytes)
            .fold(0, u64::saturating_add);
        (bounces, self.pool.read(PoolGauge::read))
    }

    pub fn maintain(&mut self, now: Instant) {
        self.tracer
            .retry(now, || open_tracer(&self.root, &self.cpus, self.ring_bytes));
        self.pool.retry(now, || PoolGauge::open(&self.root));
    }

    pub fn lost_a_cpu(&mut self) -> bool {
        self.tracer.get_mut().is_ok_and(Tracer::lost_a_cpu)
    }
}

fn open_tracer(root: &Path, cpus: &Reading<Vec<usize>>, ring_bytes: u64) -> Reading<Tracer> {
    let format = tracefs::bounce_format(root)?;
    let cpus = cpus.as_ref().map_err(Clone::clone)?;
    Tracer::open(root, format, PerfTarget::Machine(cpus), ring_bytes)
}

/// How often to look at the pool within an interval. Traffic is unknown without the tracepoint.
fn poll_period(traffic_bytes: Option<u64>) -> Option<Duration> {
    match traffic_bytes {
        None => Some(MODEST_POLL_PERIOD),
        Some(BUSY_BYTES..) => Some(BUSY_POLL_PERIOD),
        Some(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    #[test]
    fn the_pool_is_polled_fast_only_under_traffic() {
        assert_eq!(poll_period(Some(5_000)), None);
        assert_eq!(poll_period(Some(64 << 20)), Some(BUSY_POLL_PERIOD));
    }

    #[test]
    fn without_the_tracepoint_the_pool_is_still_watched() {
        let used = "sys/kernel/debug/swiotlb/io_tlb_used";
        let root = fake_root(&[
            ("sys/kernel/debug/swiotlb/io_tlb_nslabs", "1024"),
            (used, "512"),
        ]);
        let mut swiotlb = Swiotlb::open(root.path(), Ok(vec![0]), 4096);
        swiotlb.watch(MODEST_POLL_PERIOD + Duration::from_millis(50));
        std::fs::write(root.path().join(used), "0").unwrap();
        let (bounces, pool) = swiotlb.read();
        assert_eq!(bounces.unwrap_err().cause, "tracefs is not mounted");
        assert_eq!(
            pool,
            Ok(Pool {
                size_bytes: 2 << 20,
                used_bytes: 0,
                peak_used_bytes: 1 << 20,
                can_grow: None,
                machine_memory_bytes: None,
            })
        );
    }
}
