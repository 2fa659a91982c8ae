//! Loads the config file. `cvmtune.toml` at the project's root documents every key.

mod value;
mod window;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use cvmtune_model::Name;
use serde::Deserialize;

pub use window::Window;

use cvmtune_calibrate::Policy;
use cvmtune_client::connection::Dsn;
use cvmtune_files::config::{self, ClusterName};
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
    postgres: Postgres,
    #[serde(deserialize_with = "value::clusters")]
    clusters: BTreeMap<ClusterName, Postgres>,
    /// The cluster that a command was told to use.
    #[serde(skip)]
    choice: Option<ClusterName>,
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

/// The keys of `[postgres]`, and of each `[clusters.NAME]`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a [postgres] or [clusters.NAME] section"
)]
pub struct Postgres {
    #[serde(deserialize_with = "value::absolute_path")]
    pub pid_file: Option<PathBuf>,
    pub dsn: Option<Dsn>,
    pub primary_dsn: Option<Dsn>,
    #[serde(deserialize_with = "value::absolute_path")]
    pub scratch_dir: Option<PathBuf>,
    pub follow_verdicts: bool,
    #[serde(deserialize_with = "value::absolute_path")]
    pub patroni: Option<PathBuf>,
    feed: bool,
}

impl Default for Postgres {
    fn default() -> Self {
        Self {
            pid_file: None,
            dsn: None,
            primary_dsn: None,
            scratch_dir: None,
            follow_verdicts: true,
            patroni: None,
            feed: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [settings] section")]
pub struct Settings {
    #[serde(deserialize_with = "value::duration::<_, 3_600_000, 31_536_000_000>")]
    pub measure_interval: Duration,
    pub fit_prices: bool,
    /// It is for the default cluster alone, so that a cluster that is added is not changed unasked.
    feed: bool,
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

    /// The defaults, for a command that goes on where the file is broken or needless.
    pub fn without_a_file(choice: Option<ClusterName>) -> Self {
        Self {
            choice,
            ..Self::default()
        }
    }

    pub fn choose(self, choice: Option<ClusterName>) -> Result<Self> {
        if let Some(name) = choice
            .as_ref()
            .filter(|&name| self.cluster_names().all(|known| known != name))
        {
            bail!(
                "the config has no [clusters.{name}]; add that section, or choose {}",
                self.listed_clusters()
            );
        }
        Ok(Self { choice, ..self })
    }

    /// The config as each cluster has it.
    pub fn of_each_cluster(&self) -> impl Iterator<Item = Self> {
        self.cluster_names().map(|name| Self {
            choice: Some(name.clone()),
            ..self.clone()
        })
    }

    fn cluster_names(&self) -> impl Iterator<Item = &ClusterName> {
        static DEFAULT: ClusterName = ClusterName::DEFAULT;
        [&DEFAULT].into_iter().chain(self.clusters.keys())
    }

    fn listed_clusters(&self) -> String {
        Vec::from_iter(self.cluster_names().map(|name| format!("--cluster {name}"))).join(" or ")
    }

    pub fn chosen_name(&self) -> ClusterName {
        self.choice.clone().unwrap_or_default()
    }

    pub fn chosen(&self) -> &Postgres {
        self.clusters
            .get(&self.chosen_name())
            .unwrap_or(&self.postgres)
    }

    /// Returns the DSN given on the command line, or else the chosen cluster's, or else the default.
    pub fn dsn_unless_given(&self, given: Option<&Dsn>) -> Dsn {
        let dsn = given.or(self.chosen().dsn.as_ref());
        dsn.cloned().unwrap_or_default()
    }

    /// Refuses where a command's connection could lead to any of several clusters.
    pub fn check_chosen(&self, has_own_dsn: bool) -> Result<()> {
        if self.choice.is_none()
            && !self.clusters.is_empty()
            && (has_own_dsn || self.postgres.dsn.is_none())
        {
            bail!(
                "the config has several clusters, and each has its own files; say which this is with {}",
                self.listed_clusters()
            );
        }
        Ok(())
    }

    pub fn is_feeding(&self) -> bool {
        self.chosen().feed || self.settings.feed && self.chosen_name() == ClusterName::DEFAULT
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
            read_times: None,
            measured_cost_unit_ns: None,
            pages_include_storage: false,
            fit: None,
        }
    }

    pub fn kernel_options(&self) -> KernelOptions {
        let pid_file = |config: Self| (config.chosen_name(), config.chosen().pid_file.clone());
        self.sampling
            .kernel_options(self.of_each_cluster().map(pid_file).collect())
    }
}

#[cfg(test)]
mod tests;
