//! The helper, which is the one process with capabilities. It reads the kernel's counters and
//! writes a line of JSON each interval. It takes nothing from the daemon and reads the config for
//! itself, so a daemon that has been taken over cannot steer it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use cvmtune_files::config::{self, ClusterName, value};
use serde::Deserialize;

use crate::config::Sampling;
use crate::process;
use crate::sample::{Event, Fix, KernelReadings, KernelSampler, Unavailable};

pub const RETRY_DELAY: Duration = Duration::from_secs(2);
/// The first interval is short, so that the sources' states are known at once.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);

/// The keys that the helper uses. The daemon checks the others.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    sampling: Sampling,
    postgres: Postgres,
    clusters: BTreeMap<ClusterName, Postgres>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Postgres {
    #[serde(deserialize_with = "value::absolute_path")]
    pid_file: Option<PathBuf>,
}

/// Runs until nobody reads its output. SIGHUP reloads the config.
pub fn serve(config_file: Option<&Path>) -> Result<()> {
    process::keep_only(process::FOR_SAMPLING)?;
    process::adopt(c"cvmtune-helper");
    let is_reload_due = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGHUP, is_reload_due.clone())?;
    loop {
        let config = match config::load::<Config>(config_file) {
            Ok(config) => config,
            // Without the details: they could quote a file that only capabilities open.
            Err(_) => {
                let cause = "the helper process cannot load the config".into();
                if !send(&nothing_read(cause, "fix the file"))? {
                    return Ok(());
                }
                std::thread::sleep(RETRY_DELAY);
                continue;
            }
        };
        let clusters = config
            .clusters
            .into_iter()
            .chain([(ClusterName::DEFAULT, config.postgres)]);
        let pid_files = clusters.map(|(name, cluster)| (name, cluster.pid_file));
        let mut sampler = KernelSampler::new(config.sampling.kernel_options(pid_files.collect()));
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

/// Readings in which every source is absent for one cause.
pub fn nothing_read(cause: String, fix: impl Into<Fix>) -> KernelReadings {
    let why = Unavailable::new(cause, fix);
    let counts = || Event::ALL.map(|event| (event, Err(why.clone()))).into();
    KernelReadings {
        interval_seconds: RETRY_DELAY.as_secs_f64(),
        machine: counts(),
        postgres: counts(),
        clusters: BTreeMap::new(),
        bounces: Err(why.clone()),
        pool: Err(why.clone()),
        usage: [(ClusterName::DEFAULT, Err(why.clone()))].into(),
    }
}
