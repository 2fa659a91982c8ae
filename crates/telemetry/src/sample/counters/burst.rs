//! Chooses when to count PostgreSQL's cgroup, and scales those counts up to the whole interval.

use std::time::Duration;

/// The part of one interval in which PostgreSQL's cgroup has the PMU, in place of the machine.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Burst {
    /// The burst's offset from the start of the interval.
    pub start: Duration,
    pub length: Duration,
}

impl Burst {
    /// `share` and `position` are from 0 to 1. The position should be random, or work that recurs
    /// with the interval would be always seen or always missed.
    pub fn within(interval: Duration, share: f64, position: f64) -> Self {
        let part = |whole: Duration, ratio: f64| {
            Duration::try_from_secs_f64(whole.as_secs_f64() * ratio)
                .map_or(Duration::ZERO, |part| part.min(whole))
        };
        let length = part(interval, share);
        Self {
            start: part(interval - length, position),
            length,
        }
    }
}

/// Estimates a whole interval's events from each CPU's count and the time for which it counted.
/// There is no estimate if some CPU did not count at all.
pub fn extrapolate(
    cpus: impl IntoIterator<Item = (u64, Duration)>,
    interval: Duration,
) -> Option<f64> {
    let whole = |(count, counted): (u64, Duration)| {
        (!counted.is_zero()).then(|| count as f64 * interval.div_duration_f64(counted))
    };
    cpus.into_iter().map(whole).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    #[test]
    fn a_burst_takes_its_share_and_stays_inside_the_interval() {
        let at = |position| Burst::within(SECOND, 0.05, position);
        assert_eq!((at(0.0).start, at(0.0).length), (ms(0), ms(50)));
        assert_eq!((at(1.0).start, at(1.0).length), (ms(950), ms(50)));
        for odd in [-1.0, 7.0, f64::NAN, f64::INFINITY] {
            let burst = Burst::within(SECOND, odd, odd);
            assert!(burst.start + burst.length <= SECOND, "{burst:?}");
        }
    }

    #[test]
    fn each_cpu_is_scaled_by_the_time_that_it_really_counted() {
        let total = extrapolate([(100, ms(50)), (100, ms(125)), (0, ms(50))], SECOND);
        assert_eq!(total, Some(2800.0));
    }

    #[test]
    fn not_counted_is_absent_but_idle_is_zero() {
        assert_eq!(extrapolate([(9, ms(50)), (0, ms(0))], SECOND), None);
        assert_eq!(extrapolate([(0, ms(50))], SECOND), Some(0.0));
    }

    /// A synthetic workload in step with the interval: a fixed position would see one phase alone.
    #[test]
    fn ten_minutes_of_bursts_give_the_true_totals_and_cpi() {
        // The cycles and the instructions of each millisecond.
        let work = |at_ms| match at_ms {
            100..400 => [3000, 1000],
            500..900 => [3000, 3000],
            _ => [0, 0],
        };
        let sum = |range: std::ops::Range<u128>, event: usize| -> u64 {
            range.map(|at_ms| work(at_ms)[event]).sum()
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut totals = [0.0; 2];
        for _ in 0..600 {
            let burst = Burst::within(SECOND, 0.05, random.f64());
            let seen = burst.start.as_millis()..(burst.start + burst.length).as_millis();
            for (event, total) in totals.iter_mut().enumerate() {
                *total += extrapolate([(sum(seen.clone(), event), burst.length)], SECOND).unwrap();
            }
        }
        let [cycles, instructions] =
            [0, 1].map(|event| totals[event] / 600.0 / sum(0..1000, event) as f64);
        for ratio in [cycles, instructions, cycles / instructions] {
            assert!((0.9..1.1).contains(&ratio), "{ratio}");
        }
    }
}
