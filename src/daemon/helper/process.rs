//! The helper's own side.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;

use super::{RETRY_DELAY, nothing_read};
use crate::daemon::config::Config;
use crate::daemon::{child, privilege};
use crate::sample::{KernelReadings, KernelSampler};

/// So that the sources' states are known at once.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);

/// Runs until nobody reads its output. SIGHUP reloads the config.
pub fn serve(config_file: Option<&Path>) -> Result<()> {
    privilege::keep_only(privilege::FOR_SAMPLING)?;
    child::adopt(c"cvmtune-helper");
    let is_reload_due = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGHUP, is_reload_due.clone())?;
    loop {
        let config = match Config::load(config_file) {
            Ok(config) => config,
            // Without the details: they could quote a file that only capabilities open.
            Err(_) => {
                let cause = "the helper process cannot load the config".into();
                if !send(&nothing_read(cause, "mend the file"))? {
                    return Ok(());
                }
                std::thread::sleep(RETRY_DELAY);
                continue;
            }
        };
        let mut sampler = KernelSampler::new(config.kernel_options());
        let mut interval = FIRST_INTERVAL;
        while !is_reload_due.swap(false, Ordering::Relaxed) {
            if !send(&sampler.sample(interval))? {
                return Ok(());
            }
            interval = config.sampling.interval;
        }
    }
}

/// Whether the daemon is still there.
fn send(readings: &KernelReadings) -> Result<bool> {
    let mut line = serde_json::to_vec(readings)?;
    line.push(b'\n');
    Ok(std::io::stdout().write_all(&line).is_ok())
}
