//! Where the latency curve leaves the cache.

use crate::probe::LatencyPoint;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Knee {
    pub cache_budget_bytes: u64,
    pub cache_latency_ns: f64,
    pub dram_latency_ns: f64,
}

pub fn find(curve: &[LatencyPoint]) -> Option<Knee> {
    let (cache, dram) = (curve.first()?, curve.last()?);
    let midpoint_ns = cache.latency_ns.midpoint(dram.latency_ns);
    let last_cached = curve
        .iter()
        .rfind(|point| point.latency_ns <= midpoint_ns)?;
    Some(Knee {
        cache_budget_bytes: last_cached.size_bytes,
        cache_latency_ns: cache.latency_ns,
        dram_latency_ns: dram.latency_ns,
    })
}
