//! Defines the arms, which are the ways of planning that an evaluation compares.

use cvmtune_model::{PlanConfig, PlannerSettings, Units};
use serde::{Deserialize, Serialize};

use crate::runner::{Planner, Server};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Arm {
    #[value(skip)]
    Stock,
    #[value(skip)]
    StockAgain,
    /// pgtune's random_page_cost and effective_cache_size
    Pgtune,
    /// Those two, and as much work_mem as every connection could have at once
    #[value(name = "work_mem")]
    WorkMem,
    /// The measured cost units
    Units,
    /// The costs that cvmtune adds for memory access
    Penalties,
    /// The units and the penalties together
    Both,
    /// The search for a faster plan for each query, as under cvmtune.mode = guarded
    Guarded,
    /// The same search among PostgreSQL's own planner settings, which needs no extension
    Settings,
}

impl Arm {
    pub fn label(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::StockAgain => "stock again",
            Self::Pgtune => "pgtune",
            Self::WorkMem => "work_mem",
            Self::Units => "units",
            Self::Penalties => "penalties",
            Self::Both => "both",
            Self::Guarded => "guarded",
            Self::Settings => "settings",
        }
    }

    /// Whether each query gets a plan of its own, from a search.
    pub fn searches(self) -> bool {
        matches!(self, Self::Guarded | Self::Settings)
    }

    pub fn is_stock(self) -> bool {
        matches!(self, Self::Stock | Self::StockAgain)
    }

    /// Returns how this arm plans, or else why it cannot run and how to fix that.
    pub fn planner(self, server: &Server, memory_bytes: Option<u64>) -> Result<Planner, String> {
        let prices = |obstacle: &Option<String>| {
            (server.prices().filter(|_| obstacle.is_none()))
                .ok_or_else(|| obstacle.clone().unwrap_or_default())
        };
        let with_units = |prices| PlanConfig::calibrated(prices, server.units);
        Ok(Planner::Fixed(match self {
            Self::Stock | Self::StockAgain => PlanConfig::default(),
            Self::Pgtune => pgtune(memory_bytes),
            Self::WorkMem => {
                let mut config = pgtune(memory_bytes);
                config.settings.work_mem_mib = Some(work_mem_mib(server, memory_bytes)?);
                config
            }
            Self::Units => prices(&server.no_units).map(|_| with_units(None))?,
            Self::Penalties => {
                PlanConfig::calibrated(Some(prices(&server.no_calibration)?), Units::default())
            }
            Self::Both => with_units(Some(prices(&server.no_units)?)),
            Self::Settings => return Ok(Planner::Settings(Default::default())),
            Self::Guarded => {
                let prices = Some(prices(&server.no_search)?);
                let config = PlanConfig::calibrated(prices, server.usable_units());
                return Ok(Planner::Candidate(config));
            }
        }))
    }
}

/// Returns the two planner settings that pgtune advises for solid-state storage.
fn pgtune(memory_bytes: Option<u64>) -> PlanConfig {
    PlanConfig::with_settings(PlannerSettings {
        random_page_cost: Some(1.1),
        effective_cache_mib: memory_bytes
            .map(|bytes| ((bytes >> 20) * 3 / 4).clamp(1, 1 << 23) as u32),
        ..PlannerSettings::default()
    })
}

/// Shares the memory outside `shared_buffers` among all connections, with three sorts or hashes in
/// each, and as much again for their parallel workers.
fn work_mem_mib(server: &Server, memory_bytes: Option<u64>) -> Result<u16, String> {
    let memory_bytes = memory_bytes.ok_or("the server's memory is unknown; pass --memory")?;
    let present_bytes =
        (server.work_mem_bytes).ok_or("this role or database has a work_mem of its own")?;
    let bytes =
        (memory_bytes as f64 - server.shared_buffers_bytes) / (6.0 * server.max_connections);
    let mib = (bytes / f64::from(1 << 20)).min(1024.0) as u16;
    (mib > 0 && bytes >= 2.0 * present_bytes)
        .then_some(mib)
        .ok_or_else(|| {
            "the memory does not allow twice the present work_mem for every connection".into()
        })
}
