//! The helper: the one process with capabilities. It reads the kernel's counters and sends a line
//! of JSON an interval. It takes nothing from the daemon, and reads the config for itself.

mod link;
mod process;

use std::time::Duration;

pub(super) use link::Launcher;
pub use process::serve;

use crate::sample::{Event, KernelReadings, Unavailable};

const RETRY_DELAY: Duration = Duration::from_secs(2);

/// The usual advice, to use sudo, would mislead someone who did.
fn advise_a_restart(readings: &mut KernelReadings) {
    let counts = readings
        .machine
        .values_mut()
        .chain(readings.postgres.values_mut());
    let refusals = counts
        .filter_map(|count| count.as_mut().err())
        .chain(readings.bounces.as_mut().err())
        .chain(readings.pool.as_mut().err());
    for fix in refusals.filter_map(|why| why.fix.as_mut()) {
        if fix.contains("with sudo") {
            *fix = "restart the daemon: the helper that had its capabilities was ended".into();
        }
    }
}

fn nothing_read(cause: String, fix: &str) -> KernelReadings {
    let why = Unavailable {
        cause,
        fix: Some(fix.into()),
    };
    let counts = || Event::ALL.map(|event| (event, Err(why.clone()))).into();
    KernelReadings {
        interval_seconds: RETRY_DELAY.as_secs_f64(),
        machine: counts(),
        postgres: counts(),
        bounces: Err(why.clone()),
        pool: Err(why.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_advice_to_use_sudo_is_replaced() {
        let advice = |fix| {
            let mut readings = nothing_read("refused".into(), fix);
            advise_a_restart(&mut readings);
            readings.pool.unwrap_err().fix.unwrap()
        };
        assert!(advice("run with sudo").starts_with("restart the daemon"));
        assert_eq!(advice("mount debugfs"), "mount debugfs");
    }
}
