//! The sources as this process finds them, for when no daemon answers.

use std::path::Path;
use std::time::Duration;

use super::Finding;
use crate::daemon::config::Config;
use cvmtune_advisor::findings::sources::of_source;
use cvmtune_advisor::health;
use cvmtune_telemetry::sample::{KernelSampler, SystemReadings};

pub fn try_here(config: &Config) -> Vec<Finding> {
    let kernel = KernelSampler::new(config.kernel_options()).sample(Duration::from_millis(200));
    let system = SystemReadings::read(Path::new("/"));
    let mut healths: Vec<_> = health::of_kernel(&kernel)
        .into_iter()
        .chain(health::of_system(&system))
        .collect();
    healths.sort_by_key(|(name, _)| *name);
    let pool = kernel.pool.ok();
    healths
        .iter()
        .map(|(name, health)| of_source(name, health, pool))
        .collect()
}
