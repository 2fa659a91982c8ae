//! Times work in short samples, leaving out those that lost the CPU.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::ProbeError;

/// A sample is well under a time slice, so that most are not preempted on a busy machine.
const SAMPLE: Duration = Duration::from_micros(400);
const SAMPLES: usize = 21;
const FEWEST_SAMPLES: usize = 5;
/// One measurement settles for [`FEWEST_SAMPLES`] after this long.
const MEASUREMENT: Duration = Duration::from_millis(80);
/// Every measurement settles for [`FEWEST_SAMPLES`] once the sweep has run this long.
const HURRY_AFTER: Duration = Duration::from_secs(15);
/// A sweep fails after this long off the CPU. An emulator is slow, but is not off the CPU.
const LONGEST_WAIT: Duration = Duration::from_secs(25);
const LONGEST_SWEEP: Duration = Duration::from_secs(120);

/// One sweep's clock, and its tally of samples.
pub struct Timer {
    started: Stopwatch,
    pub samples_kept: u64,
    pub samples_preempted: u64,
}

impl Timer {
    pub fn start() -> Self {
        Self {
            started: Stopwatch::start(),
            samples_kept: 0,
            samples_preempted: 0,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.wall.elapsed()
    }

    pub fn check_deadline(&self) -> Result<(), ProbeError> {
        self.started.read().check_deadline()
    }

    /// The median time of one unit, where `work(n)` does `n` more of them.
    /// The first `warm_up` of CPU time is not sampled.
    pub fn ns_per_unit(
        &mut self,
        warm_up: Duration,
        mut work: impl FnMut(usize),
    ) -> Result<f64, ProbeError> {
        let began = Stopwatch::start();
        let mut units = 1;
        let mut kept = Vec::with_capacity(SAMPLES);
        loop {
            self.check_deadline()?;
            let so_far = began.read();
            let hurried = so_far.wall > MEASUREMENT || self.is_late();
            if kept.len() >= if hurried { FEWEST_SAMPLES } else { SAMPLES } {
                self.samples_kept += kept.len() as u64;
                return Ok(median(&mut kept));
            }

            match self.sample(|| work(units)) {
                None => {}
                // The sample was so short that reading the clock would distort it.
                Some(took) if took < SAMPLE / 2 => units = units.saturating_mul(2),
                Some(took) if hurried || so_far.cpu >= warm_up => {
                    kept.push(took.as_nanos() as f64 / units as f64);
                }
                Some(_) => {}
            }
        }
    }

    /// Returns how long `work` took, or `None` if it was preempted.
    pub fn sample(&mut self, work: impl FnOnce()) -> Option<Duration> {
        let stopwatch = Stopwatch::start();
        work();
        let spent = stopwatch.read();
        if spent.was_preempted() {
            self.samples_preempted += 1;
            return None;
        }
        Some(spent.wall)
    }

    /// Whether the sweep is late, so that each measurement should take its fewest samples.
    pub fn is_late(&self) -> bool {
        self.elapsed() > HURRY_AFTER
    }
}

/// Returns the median, which ignores the outliers that the host's steal time causes.
pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

struct Stopwatch {
    cpu: Duration,
    wall: Instant,
}

struct Spent {
    wall: Duration,
    cpu: Duration,
}

/// The CPU clock's span encloses the wall clock's, so it is the shorter only after preemption.
impl Stopwatch {
    fn start() -> Self {
        let cpu = thread_cpu_time();
        let wall = Instant::now();
        Self { cpu, wall }
    }

    fn read(&self) -> Spent {
        let wall = self.wall.elapsed();
        let cpu = thread_cpu_time().saturating_sub(self.cpu);
        Spent { wall, cpu }
    }
}

impl Spent {
    fn off_cpu(&self) -> Duration {
        self.wall.saturating_sub(self.cpu)
    }

    fn was_preempted(&self) -> bool {
        self.off_cpu() > self.wall / 20
    }

    fn check_deadline(&self) -> Result<(), ProbeError> {
        if self.off_cpu() > LONGEST_WAIT || self.wall > LONGEST_SWEEP {
            let seconds = self.wall.as_secs();
            return Err(ProbeError::Starved { seconds });
        }
        Ok(())
    }
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_that_lost_the_cpu_are_counted_and_left_out() {
        let mut timer = Timer::start();
        let (mut calls, mut sleeps) = (0, 0);
        timer
            .ns_per_unit(Duration::ZERO, |_| {
                calls += 1;
                let began = Instant::now();
                while began.elapsed() < SAMPLE {}
                if calls % 3 != 0 {
                    sleeps += 1;
                    std::thread::sleep(5 * SAMPLE);
                }
            })
            .unwrap();
        assert!(timer.samples_preempted >= sleeps);
        assert!(timer.samples_kept >= FEWEST_SAMPLES as u64);
        assert_eq!(timer.samples_kept + timer.samples_preempted, calls);
    }

    #[test]
    fn a_starved_sweep_gives_up_but_a_slow_one_goes_on() {
        let goes_on = |wall, cpu| {
            let (wall, cpu) = (Duration::from_secs(wall), Duration::from_secs(cpu));
            Spent { wall, cpu }.check_deadline().is_ok()
        };
        assert!(goes_on(20, 2));
        assert!(!goes_on(27, 1));
        assert!(goes_on(60, 55));
        assert!(!goes_on(121, 121));
    }
}
