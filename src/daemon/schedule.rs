//! Decides when the probes run. The caller supplies the time and the pressure, so there is no I/O.

use std::time::{Duration, Instant};

use jiff::civil::Time;

use super::config::Probes;
use cvmtune_telemetry::sample::{Pressure, Unavailable};

const FIRST_RETRY: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Decision {
    NotDue,
    PutOff(Unavailable),
    Sweep,
    /// A sweep runs despite CPU pressure, because there is nothing to publish without one.
    ProvisionalSweep,
}

#[derive(Debug)]
pub struct Schedule {
    last_attempt: Instant,
    /// How old the profile was at `last_attempt`. `None` when a sweep is due at once.
    age_then: Option<Duration>,
    failures: u32,
}

impl Schedule {
    pub fn new(now: Instant, profile_age: Option<Duration>) -> Self {
        Self {
            last_attempt: now,
            age_then: profile_age,
            failures: 0,
        }
    }

    pub fn record(&mut self, now: Instant, succeeded: bool) {
        self.last_attempt = now;
        self.age_then = Some(Duration::ZERO);
        self.failures = if succeeded {
            0
        } else {
            self.failures.saturating_add(1)
        };
    }

    /// A new config may be the fix for the last failure.
    pub fn retry_now(&mut self) {
        if self.failures > 0 {
            self.age_then = None;
        }
    }

    pub fn decide(
        &self,
        config: &Probes,
        now: Instant,
        local_time: impl FnOnce() -> Time,
        pressure: Option<&Pressure>,
        has_profile: bool,
    ) -> Decision {
        let wait = match self.failures.checked_sub(1) {
            None => config.interval,
            Some(doublings) => FIRST_RETRY
                .saturating_mul(2u32.saturating_pow(doublings))
                .min(config.interval),
        };
        if self
            .age_then
            .is_some_and(|age| age.saturating_add(now - self.last_attempt) < wait)
        {
            return Decision::NotDue;
        }
        let put_off = |cause: &str, key: &str| {
            let fix = format!("wait, or change probes.{key} in the config");
            let cause = format!("the sweep is put off {cause}");
            Decision::PutOff(Unavailable::new(cause, fix))
        };
        if let Some(window) = config
            .window
            .filter(|window| !window.contains(local_time()))
        {
            return put_off(&format!("until the window {window}"), "window");
        }
        match pressure {
            Some(pressure) if pressure.memory.recent_ratio > config.max_memory_pressure => {
                put_off("under memory pressure", "max_memory_pressure")
            }
            Some(pressure) if pressure.cpu.recent_ratio > config.max_cpu_pressure => {
                if has_profile {
                    put_off("under CPU pressure", "max_cpu_pressure")
                } else {
                    Decision::ProvisionalSweep
                }
            }
            _ => Decision::Sweep,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::time;

    use super::*;
    use cvmtune_telemetry::sample::Stall;

    const MINUTE: Duration = Duration::from_secs(60);

    fn is_due(schedule: &Schedule, now: Instant) -> bool {
        schedule.decide(&Probes::default(), now, Time::midnight, None, true) == Decision::Sweep
    }

    fn under(cpu: f64, memory: f64, has_profile: bool) -> Option<String> {
        let stall = |recent_ratio| Stall {
            recent_ratio,
            total_seconds: 1.0,
        };
        let pressure = Pressure {
            cpu: stall(cpu),
            memory: stall(memory),
            io: stall(1.0),
        };
        let now = Instant::now();
        match Schedule::new(now, None).decide(
            &Probes::default(),
            now,
            Time::midnight,
            Some(&pressure),
            has_profile,
        ) {
            Decision::PutOff(why) => Some(why.cause),
            Decision::ProvisionalSweep => Some("provisional".into()),
            decision => {
                assert_eq!(decision, Decision::Sweep);
                None
            }
        }
    }

    #[test]
    fn a_stored_profile_counts_towards_the_interval() {
        let start = Instant::now();
        let schedule = Schedule::new(start, Some(50 * MINUTE));
        assert!(!is_due(&schedule, start + 9 * MINUTE));
        assert!(is_due(&schedule, start + 10 * MINUTE));
    }

    #[test]
    fn failures_back_off_up_to_the_interval_and_a_reload_retries() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now, None);
        for wait_seconds in [30, 60, 120, 240, 480, 960, 1920, 3600, 3600] {
            schedule.record(now, false);
            assert!(!is_due(
                &schedule,
                now + Duration::from_secs(wait_seconds - 1)
            ));
            assert!(is_due(&schedule, now + Duration::from_secs(wait_seconds)));
        }
        schedule.retry_now();
        assert!(is_due(&schedule, now));
        schedule.record(now, true);
        schedule.retry_now();
        assert!(!is_due(&schedule, now + 59 * MINUTE));
    }

    #[test]
    fn pressure_puts_a_sweep_off_but_only_memory_holds_up_the_first() {
        assert_eq!(under(0.2, 0.0, true), None);
        assert_eq!(
            under(0.9, 0.0, true).unwrap(),
            "the sweep is put off under CPU pressure"
        );
        assert_eq!(under(0.9, 0.0, false).unwrap(), "provisional");
        assert_eq!(
            under(0.0, 0.1, false).unwrap(),
            "the sweep is put off under memory pressure"
        );
    }

    #[test]
    fn the_window_binds_even_the_first_sweep() {
        let config = Probes {
            window: "02:00-05:00".to_owned().try_into().ok(),
            ..Probes::default()
        };
        let now = Instant::now();
        let at = |hour| {
            Schedule::new(now, None).decide(&config, now, || time(hour, 0, 0, 0), None, false)
        };
        assert_eq!(at(3), Decision::Sweep);
        assert!(
            matches!(at(12), Decision::PutOff(why) if why.cause.ends_with("window 02:00-05:00"))
        );
    }
}
