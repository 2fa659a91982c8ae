//! What one run of the probes measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Overhead, Overheads};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LatencyPoint {
    pub size_bytes: u64,
    pub latency_ns: f64,
}

/// The time that a TLB miss adds to a load, measured by two methods.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Translation {
    /// The number of pages that the spread chain crossed.
    pub pages: u64,
    /// A load's time on small pages minus that on huge pages, if huge pages were granted.
    pub small_against_huge_ns: Option<f64>,
    /// A load's time with the lines spread over many pages, minus that with them packed in few.
    pub equal_footprint_ns: f64,
}

/// The repeated timings that a sweep's figures are the medians of. They give the intervals.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Repeats {
    /// The passes of each point of the latency curve.
    pub latency_ns: Vec<Vec<f64>>,
    /// The rounds of the translation probe, each a spread chase's time less a packed one's.
    pub on_small_pages_ns: Vec<f64>,
    pub on_huge_pages_ns: Vec<f64>,
    pub stream_bytes_per_second: Vec<f64>,
    pub copy_bytes_per_second: Vec<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// The latency of a random pointer chase, by rising size.
    pub latency_curve: Vec<LatencyPoint>,
    /// Whether the chase ran on huge pages. Without them the curve includes translation.
    pub huge_pages: bool,
    pub translation: Translation,
    pub stream_bytes_per_second: f64,
    pub copy_bytes_per_second: f64,
    #[serde(flatten)]
    pub overheads: Overheads,
    /// The reason for each of `overheads` that is absent.
    #[serde(default)]
    pub unmeasured: BTreeMap<Overhead, String>,
    /// A sweep by an earlier release has none.
    pub repeats: Option<Repeats>,
    pub samples_kept: u64,
    pub samples_preempted: u64,
    pub duration_seconds: f64,
}
