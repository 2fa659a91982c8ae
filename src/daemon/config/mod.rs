//! Loads the config file. `cvmtune.toml` at the project's root documents every key.

mod value;
mod window;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use cvmtune_model::Name;
use serde::Deserialize;

pub use window::Window;

use cvmtune_calibrate::Policy;
use cvmtune_client::connection::Dsn;
use cvmtune_files::config;
pub use cvmtune_telemetry::config::Sampling;
use cvmtune_telemetry::sample::KernelOptions;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "value::address")]
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "value::absolute_path")]
    pub segment: Option<PathBuf>,
    #[serde(deserialize_with = "value::absolute_path")]
    pub state_dir: Option<PathBuf>,
    pub probes: Probes,
    pub sampling: Sampling,
    pub postgres: Postgres,
    pub settings: Settings,
    parameters: Parameters,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [probes] section")]
pub struct Probes {
    #[serde(deserialize_with = "value::duration::<_, 10_000, 2_592_000_000>")]
    pub interval: Duration,
    pub window: Option<Window>,
    #[serde(
        rename = "max_memory",
        deserialize_with = "value::size::<_, { 80 << 20 }, { 1 << 40 }>"
    )]
    pub max_memory_bytes: u64,
    #[serde(deserialize_with = "value::share")]
    pub max_cpu_pressure: f64,
    #[serde(deserialize_with = "value::share")]
    pub max_memory_pressure: f64,
    #[serde(deserialize_with = "value::absolute_path")]
    pub baseline: Option<PathBuf>,
}

impl Probes {
    /// Returns the longest that a quiet machine waits between two sweeps.
    pub fn longest_period(&self) -> Duration {
        self.interval
            + self
                .window
                .map_or(Duration::ZERO, |_| Duration::from_hours(24))
    }
}

impl Default for Probes {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(3600),
            window: None,
            max_memory_bytes: cvmtune_probe::DEFAULT_MEMORY_BYTES,
            max_cpu_pressure: 0.25,
            max_memory_pressure: 0.05,
            baseline: None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [postgres] section")]
pub struct Postgres {
    #[serde(deserialize_with = "value::absolute_path")]
    pub pid_file: Option<PathBuf>,
    pub dsn: Option<Dsn>,
    pub primary_dsn: Option<Dsn>,
    #[serde(deserialize_with = "value::absolute_path")]
    pub scratch_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [settings] section")]
pub struct Settings {
    #[serde(deserialize_with = "value::duration::<_, 3_600_000, 31_536_000_000>")]
    pub measure_interval: Duration,
    pub fit_prices: bool,
    pub feed: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            measure_interval: Duration::from_hours(7 * 24),
            fit_prices: true,
            feed: false,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [parameters] section")]
struct Parameters {
    #[serde(alias = "cache_budget", deserialize_with = "value::cache_budget")]
    cache_budget_bytes: Option<f64>,
    #[serde(deserialize_with = "value::parameter::<_, { Name::EtaDm as usize }>")]
    eta_dm: Option<f64>,
    #[serde(deserialize_with = "value::parameter::<_, { Name::EtaRmp as usize }>")]
    eta_rmp: Option<f64>,
    #[serde(deserialize_with = "value::parameter::<_, { Name::AlphaRmp as usize }>")]
    alpha_rmp: Option<f64>,
    #[serde(deserialize_with = "value::parameter::<_, { Name::CostUnitNs as usize }>")]
    cost_unit_ns: Option<f64>,
}

impl Config {
    /// Loads the named file, or else the system's, which may be absent.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        config::load(named)
    }

    pub fn parse(text: &str) -> Result<Self> {
        config::parse(text)
    }

    pub fn policy(&self) -> Policy {
        let overrides = [
            (Name::CacheBudgetBytes, self.parameters.cache_budget_bytes),
            (Name::EtaDm, self.parameters.eta_dm),
            (Name::EtaRmp, self.parameters.eta_rmp),
            (Name::AlphaRmp, self.parameters.alpha_rmp),
            (Name::CostUnitNs, self.parameters.cost_unit_ns),
        ];
        Policy {
            overrides: overrides
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
            reference_scan_bytes_per_second: self.sampling.reference_scan_bytes_per_second as f64,
            bounce_smoothing: self.sampling.bounce_smoothing,
            follow_counters: self.sampling.counters,
            tuned: None,
            measured_cost_unit_ns: None,
            pages_include_storage: false,
            fit: None,
        }
    }

    pub fn kernel_options(&self) -> KernelOptions {
        self.sampling.kernel_options(self.postgres.pid_file.clone())
    }
}

#[cfg(test)]
mod tests;
