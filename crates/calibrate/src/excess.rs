//! Compares this machine's profile with a baseline machine's.

use serde::{Deserialize, Serialize};

use super::Profile;

/// This machine's value less the baseline's. It is the whole difference between two machines:
/// a guest cannot tell which part of it is encryption's or the RMP's.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Excess {
    pub dram_latency_ns: f64,
    pub translation_ns: f64,
    /// The difference in bandwidth, which is negative when this machine is the slower.
    pub bandwidth_bytes_per_second: f64,
    pub eta_dm: f64,
    pub eta_rmp: f64,
}

impl Excess {
    pub fn over(baseline: &Profile, this: &Profile) -> Self {
        let excess = |field: fn(&Profile) -> f64| field(this) - field(baseline);
        Self {
            dram_latency_ns: excess(|profile| profile.level.dram_latency_ns),
            translation_ns: excess(|profile| profile.level.translation_ns),
            bandwidth_bytes_per_second: excess(|profile| profile.level.bandwidth_bytes_per_second),
            eta_dm: excess(|profile| profile.eta_dm),
            eta_rmp: excess(|profile| profile.eta_rmp),
        }
    }
}
