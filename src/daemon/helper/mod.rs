//! The helper: the one process with capabilities. It reads the kernel's counters and sends a line
//! of JSON an interval. It takes nothing from the daemon, and reads the config for itself.

mod link;
mod process;

use std::time::Duration;

pub(super) use link::Launcher;
pub use process::serve;

use crate::sample::{Event, KernelReadings, Unavailable};

const RETRY_DELAY: Duration = Duration::from_secs(2);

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
