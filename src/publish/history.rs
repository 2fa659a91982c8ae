//! Keeps the last hour of CPI and bounce traffic for the status page.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use cvmtune_telemetry::sample::{Counts, Event, KernelReadings};

pub(super) const SPAN: Duration = Duration::from_hours(1);
const BUCKET: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub(super) enum Trend {
    MachineCpi,
    PostgresCpi,
    BouncedBytesPerSecond,
}

#[derive(Debug, Clone, Default)]
pub struct History(VecDeque<Bucket>);

#[derive(Debug, Clone)]
struct Bucket {
    first_at: Instant,
    last_at: Instant,
    follows_silence: bool,
    /// The dividend and the divisor of each trend.
    sums: [(f64, f64); 3],
}

impl History {
    /// `at` is the end of the readings' interval, and `postgres` their part for one cluster.
    pub fn add(&mut self, at: Instant, readings: &KernelReadings, postgres: &Counts) {
        let seconds = readings.interval_seconds;
        let follows_silence = (self.0.back())
            .is_some_and(|last| (at - last.last_at).as_secs_f64() > seconds + BUCKET.as_secs_f64());
        self.0.retain(|bucket| at - bucket.last_at < SPAN);
        let bucket = match self.0.back_mut() {
            Some(open) if at - open.first_at < BUCKET => open,
            _ => self.0.push_back_mut(Bucket {
                first_at: at,
                last_at: at,
                follows_silence,
                sums: Default::default(),
            }),
        };
        bucket.last_at = at;
        let bounced = readings.bounces.as_ref().ok().map(|bounces| {
            (
                bounces
                    .devices
                    .values()
                    .map(|device| device.bytes as f64)
                    .sum(),
                seconds,
            )
        });
        let added = [cpi_terms(&readings.machine), cpi_terms(postgres), bounced];
        for (sum, added) in bucket.sums.iter_mut().zip(added) {
            let (dividend, divisor) = added.unwrap_or_default();
            *sum = (sum.0 + dividend, sum.1 + divisor);
        }
    }

    /// Returns each value with its minutes from `now`. An absent value breaks the line.
    pub(super) fn points(&self, trend: Trend, now: Instant) -> Vec<(f64, Option<f64>)> {
        let mut points = Vec::new();
        for bucket in self.0.iter().filter(|bucket| now - bucket.last_at < SPAN) {
            let minutes = -(now - bucket.last_at).as_secs_f64() / 60.0;
            let (dividend, divisor) = bucket.sums[trend as usize];
            points.extend(bucket.follows_silence.then_some((minutes, None)));
            points.push((
                minutes,
                Some(dividend / divisor).filter(|value| value.is_finite()),
            ));
        }
        points
    }
}

fn cpi_terms(counts: &Counts) -> Option<(f64, f64)> {
    let count = |event| counts.get(&event)?.as_ref().ok().copied();
    count(Event::Cycles).zip(count(Event::Instructions))
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_telemetry::sample::Unavailable;

    fn synthetic(cycles: f64, instructions: f64) -> KernelReadings {
        let why = Unavailable {
            cause: "synthetic".into(),
            fix: None,
        };
        KernelReadings {
            interval_seconds: 1.0,
            machine: [
                (Event::Cycles, Ok(cycles)),
                (Event::Instructions, Ok(instructions)),
            ]
            .into(),
            postgres: Counts::new(),
            clusters: Default::default(),
            usage: Default::default(),
            bounces: Err(why.clone()),
            pool: Err(why),
        }
    }

    #[test]
    fn counts_are_summed_before_they_are_divided_and_what_is_missing_is_a_gap() {
        let (start, mut history) = (Instant::now(), History::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        history.add(at(59), &synthetic(10.0, 1.0), &Counts::new());
        history.add(at(60), &synthetic(10.0, 9.0), &Counts::new());
        history.add(at(120), &synthetic(3.0, 1.0), &Counts::new());
        assert_eq!(
            history.points(Trend::MachineCpi, at(180)),
            [(-2.0, Some(2.0)), (-1.0, None), (-1.0, Some(3.0))]
        );
        let bounced = history.points(Trend::BouncedBytesPerSecond, at(180));
        assert!(bounced.iter().all(|(_, value)| value.is_none()));
        assert_eq!(history.points(Trend::MachineCpi, at(4000)), []);
    }

    #[test]
    fn it_holds_an_hour_and_no_more() {
        let (start, mut history) = (Instant::now(), History::default());
        for second in 0..10_000 {
            history.add(
                start + Duration::from_secs(second),
                &synthetic(1.0, 1.0),
                &Counts::new(),
            );
        }
        assert_eq!(history.0.len(), 360);
    }
}
