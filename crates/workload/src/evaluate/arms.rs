//! The ways of planning that are compared.

use serde::{Deserialize, Serialize};

use crate::runner::{Planning, Server};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Arm {
    #[value(skip)]
    Stock,
    #[value(skip)]
    StockAgain,
    Pgtune,
    Units,
    Penalties,
    Both,
    Guarded,
}

impl Arm {
    pub fn label(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::StockAgain => "stock again",
            Self::Pgtune => "pgtune",
            Self::Units => "units",
            Self::Penalties => "penalties",
            Self::Both => "both",
            Self::Guarded => "guarded",
        }
    }

    pub fn is_stock(self) -> bool {
        matches!(self, Self::Stock | Self::StockAgain)
    }

    /// Or why it cannot run, and the fix.
    pub fn planning(self, server: &Server, memory_bytes: Option<u64>) -> Result<Planning, String> {
        let prices = |obstacle: &Option<String>| {
            (server.prices().filter(|_| obstacle.is_none()))
                .ok_or_else(|| obstacle.clone().unwrap_or_default())
        };
        Ok(match self {
            Self::Stock | Self::StockAgain => Planning::STOCK,
            Self::Pgtune => pgtune(memory_bytes),
            Self::Units => Planning::always(prices(&server.no_units)?, true, 0.0),
            Self::Penalties => Planning::always(prices(&server.no_calibration)?, false, 1.0),
            Self::Both => Planning::always(prices(&server.no_units)?, true, 1.0),
            Self::Guarded => Planning::guarded(prices(&server.no_calibration)?),
        })
    }
}

/// Its two planner costs, for solid-state storage.
fn pgtune(memory_bytes: Option<u64>) -> Planning {
    let cache = memory_bytes.map(|bytes| {
        format!(
            "effective_cache_size = '{}MB'",
            ((bytes >> 20) * 3 / 4).clamp(1, 1 << 23)
        )
    });
    Planning(
        ["random_page_cost = 1.1".into()]
            .into_iter()
            .chain(cache)
            .collect(),
    )
}
