//! What one run of the probes measured.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LatencyPoint {
    pub size_bytes: u64,
    pub latency_ns: f64,
}

/// What a TLB miss adds to a load, by two methods. One that could not run is absent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Translation {
    /// The pages that the long chain crossed.
    pub pages: u64,
    /// The same chain on small pages, less on huge ones. Absent when no huge pages were granted.
    pub small_against_huge_ns: Option<f64>,
    /// The same cache lines spread over many pages, less packed into few.
    pub equal_footprint_ns: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// A random pointer chase, by rising size.
    pub latency_curve: Vec<LatencyPoint>,
    /// Whether the chase ran on huge pages. Without them the curve includes translation.
    pub huge_pages: bool,
    pub translation: Translation,
    pub stream_bytes_per_second: f64,
    pub copy_bytes_per_second: f64,
    pub samples_kept: u64,
    pub samples_preempted: u64,
    pub duration_seconds: f64,
}
