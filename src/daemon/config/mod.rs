//! The config file. `cvmtune.toml` at the project's root documents every key.

mod value;
mod window;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cvmtune_model::Name;
use serde::Deserialize;

pub use window::Window;

use crate::calibrate::Policy;
use crate::input;
use crate::postgres::connection::Dsn;
use crate::sample::KernelOptions;

const SYSTEM_PATH: &str = "/etc/cvmtune/cvmtune.toml";
const LIMIT_BYTES: u64 = 64 << 10;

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
    /// The longest that a quiet machine waits between two sweeps.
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
            max_memory_bytes: crate::probe::DEFAULT_MEMORY_BYTES,
            max_cpu_pressure: 0.25,
            max_memory_pressure: 0.05,
            baseline: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [sampling] section")]
pub struct Sampling {
    #[serde(deserialize_with = "value::duration::<_, 100, 10_000>")]
    pub interval: Duration,
    counters: bool,
    #[serde(deserialize_with = "value::counter_share")]
    postgres_counter_share: f64,
    swiotlb: bool,
    #[serde(
        rename = "ring_size",
        deserialize_with = "value::size::<_, { 4 << 10 }, { 64 << 20 }>"
    )]
    ring_bytes: u64,
    #[serde(
        rename = "reference_scan_rate",
        deserialize_with = "value::size::<_, { 1 << 10 }, { 1 << 40 }>"
    )]
    reference_scan_bytes_per_second: u64,
    #[serde(deserialize_with = "value::duration::<_, 1_000, 3_600_000>")]
    bounce_smoothing: Duration,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
            counters: true,
            postgres_counter_share: 0.05,
            swiotlb: true,
            ring_bytes: 512 << 10,
            reference_scan_bytes_per_second: 200 << 20,
            bounce_smoothing: Duration::from_secs(60),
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
    pub feed: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            measure_interval: Duration::from_hours(7 * 24),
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
    /// The named file, or else the system's, which may be absent.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let path = named.unwrap_or(Path::new(SYSTEM_PATH));
        match input::read_text(path, LIMIT_BYTES) {
            Err(error) if named.is_none() && input::is_missing(&error) => Ok(Self::default()),
            text => Self::parse(&text?).with_context(|| path.display().to_string()),
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| {
            // Not the error's own rendering, which quotes the line and so may quote a secret.
            let mut message = error.message().trim_end();
            let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
                return anyhow!("{message}");
            };
            // serde quotes a value of the wrong type. The messages about `dsn` itself do not.
            let value = error
                .span()
                .and_then(|span| text.get(span))
                .unwrap_or_default();
            let is_dsn =
                value.starts_with(['"', '\'']) && (value.contains('=') || value.contains("://"));
            if is_dsn && !before.trim_end_matches([' ', '\t', '=']).ends_with("dsn") {
                message = "this looks like a DSN, which belongs under [postgres], as dsn = \"…\"";
            }
            let line = before.matches('\n').count() + 1;
            match before
                .rsplit('\n')
                .next()
                .and_then(|start| start.split_once('='))
            {
                Some((key, _)) => anyhow!("line {line}: {}: {message}", key.trim()),
                None => anyhow!("line {line}: {message}"),
            }
        })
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
        }
    }

    pub fn kernel_options(&self) -> KernelOptions {
        KernelOptions {
            counters: self.sampling.counters,
            postgres_counter_share: self.sampling.postgres_counter_share,
            swiotlb: self.sampling.swiotlb,
            ring_bytes: self.sampling.ring_bytes,
            postmaster_pid_file: self.postgres.pid_file.clone(),
        }
    }
}

#[cfg(test)]
mod tests;
