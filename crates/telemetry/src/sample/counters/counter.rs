//! One event, opened on its own and summed over CPUs.

use std::io;

use perf_event::Counter;

use super::encoding;
use super::scale::{Tally, scaled_total};
use crate::sample::perf::PerfTarget;
use crate::sample::{Event, Reading, Unavailable};

pub struct EventCounter {
    /// Each CPU's counter, with its totals at the previous read.
    descriptors: Vec<(Counter, Tally)>,
    stood_still: bool,
}

impl EventCounter {
    pub fn open(event: Event, scope: PerfTarget) -> io::Result<Self> {
        let descriptors = encoding::builders(event, scope)
            .iter_mut()
            .map(|builder| Ok((builder.enabled(true).build()?, Tally::default())))
            .collect::<io::Result<_>>()?;
        Ok(Self {
            descriptors,
            stood_still: false,
        })
    }

    /// The count since the previous read. The outer error means that the counter is broken; the
    /// inner one concerns this interval alone.
    pub fn read(&mut self) -> Reading<Reading<f64>> {
        let mut interval = Vec::with_capacity(self.descriptors.len());
        for (counter, previous) in &mut self.descriptors {
            let total = tally(counter)?;
            interval.push(total.since(*previous));
            *previous = total;
        }
        self.stood_still = interval.iter().any(|cpu| cpu.enabled_ns == 0);
        Ok(scaled(&interval))
    }

    /// Whether a CPU's clock stopped in the last interval, as it does when the CPU goes offline.
    pub fn stood_still(&self) -> bool {
        self.stood_still
    }
}

pub fn tally(counter: &mut Counter) -> Reading<Tally> {
    let read = (counter.read_count_and_time())
        .map_err(|error| Unavailable::without_fix(format!("cannot read the counter: {error}")))?;
    Ok(Tally {
        count: read.count,
        enabled_ns: read.time_enabled,
        running_ns: read.time_running,
    })
}

pub fn scaled(interval: &[Tally]) -> Reading<f64> {
    scaled_total(interval).ok_or_else(|| {
        Unavailable::new(
            "the event was never scheduled: the hardware counters are all in use",
            "stop other profilers, or free a counter with sysctl kernel.nmi_watchdog=0",
        )
    })
}

#[cfg(test)]
mod tests {
    use rustix::time::{ClockId, clock_gettime};

    use super::*;

    fn thread_cpu_ns() -> f64 {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    }

    #[test]
    fn each_read_covers_its_own_interval() {
        let mut counter = match EventCounter::open(Event::CpuClockNs, PerfTarget::OwnUserCode) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return cvmtune_testkit::skip(
                    "each_read_covers_its_own_interval",
                    &error.to_string(),
                );
            }
            opened => opened.unwrap(),
        };
        let start_ns = thread_cpu_ns();
        while thread_cpu_ns() - start_ns < 50e6 {}
        let before_first_read = std::time::Instant::now();
        let busy_ns = counter.read().flatten().unwrap();
        let idle_ns = counter.read().flatten().unwrap();
        assert!(busy_ns > 45e6, "{busy_ns}");
        assert!(
            idle_ns <= before_first_read.elapsed().as_nanos() as f64 + 1e6,
            "{idle_ns}"
        );
    }
}
