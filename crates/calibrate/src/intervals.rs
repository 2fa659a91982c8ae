//! The interval of each measurement: what one sweep's repeats cover, and what several sweeps do.
//!
//! An interval is an observed range, and not a confidence interval. In one sweep it covers these:
//!
//! - For the cache budget, the measured sizes on each side of the knee, both on the curve of the
//!   fastest passes and on that of the slowest.
//! - For the cache's latency, the plateaus of those two curves.
//! - For DRAM's latency, every timing from half of the largest size up to the largest.
//! - For translation, the rounds on small pages and those on huge pages.
//! - For the bandwidths, the three passes.

use cvmtune_probe::{Interval, LatencyPoint, Sweep};
use serde::{Deserialize, Serialize};

use super::knee;

/// Each field is the interval of the level's field of that name.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Intervals {
    pub cache_budget_bytes: Interval,
    pub cache_latency_ns: Interval,
    pub dram_latency_ns: Interval,
    pub translation_ns: Interval,
    pub translation_in_curve_ns: Interval,
    pub bandwidth_bytes_per_second: Interval,
    pub copy_bytes_per_second: Interval,
}

/// One value for each field of [`Intervals`], in their order.
pub(super) type Each<T> = [T; 7];

impl Intervals {
    /// Returns `None` if the sweep did not keep its repeats.
    pub(super) fn of_sweep(sweep: &Sweep, l3_reported_bytes: Option<u64>) -> Option<Self> {
        let repeats = sweep.repeats.as_ref()?;
        let over = |values: &[f64]| Interval::over(values.iter().copied());
        let curve_of = |end: fn(Interval) -> f64| {
            let point = |(point, passes): (&LatencyPoint, &Vec<f64>)| {
                let latency_ns = end(over(passes)?);
                Some(LatencyPoint {
                    latency_ns,
                    ..*point
                })
            };
            let points = sweep.latency_curve.iter().zip(&repeats.latency_ns);
            points.map(point).collect::<Option<Vec<_>>>()
        };
        let curves = [curve_of(|it| it.low)?, curve_of(|it| it.high)?];
        let knees = [knee::find(&curves[0])?, knee::find(&curves[1])?];
        let sizes = knees.iter().flat_map(|knee| knee.between_bytes);
        let sizes = sizes.map(|bytes| bytes.min(l3_reported_bytes.unwrap_or(u64::MAX)) as f64);
        let on_small = over(&repeats.on_small_pages_ns)?.map(|ns| ns.max(0.0));
        let on_huge = over(&repeats.on_huge_pages_ns).unwrap_or(on_small);
        Some(Self {
            cache_budget_bytes: Interval::over(sizes)?,
            cache_latency_ns: Interval::over(knees.map(|knee| knee.cache_latency_ns))?,
            dram_latency_ns: Interval::over(curves.iter().flat_map(|it| knee::last_doubling(it)))?,
            translation_ns: on_small,
            translation_in_curve_ns: on_huge.map(|ns| ns.max(0.0)),
            bandwidth_bytes_per_second: over(&repeats.stream_bytes_per_second)?,
            copy_bytes_per_second: over(&repeats.copy_bytes_per_second)?,
        })
    }

    pub(super) fn each(self) -> Each<Interval> {
        [
            self.cache_budget_bytes,
            self.cache_latency_ns,
            self.dram_latency_ns,
            self.translation_ns,
            self.translation_in_curve_ns,
            self.bandwidth_bytes_per_second,
            self.copy_bytes_per_second,
        ]
    }

    pub(super) fn of_each(each: Each<Interval>) -> Self {
        Self {
            cache_budget_bytes: each[0],
            cache_latency_ns: each[1],
            dram_latency_ns: each[2],
            translation_ns: each[3],
            translation_in_curve_ns: each[4],
            bandwidth_bytes_per_second: each[5],
            copy_bytes_per_second: each[6],
        }
    }

    pub(super) fn is_physical(&self) -> bool {
        (self.each().iter()).all(|it| 0.0 <= it.low && it.low <= it.high && it.high.is_finite())
    }
}

/// Covers the sweeps' intervals, but for the `outliers` lowest and highest of their ends.
pub(super) fn covering(sweeps: &[Interval], outliers: usize) -> Option<Interval> {
    let mut lows = Vec::from_iter(sweeps.iter().map(|it| it.low));
    let mut highs = Vec::from_iter(sweeps.iter().map(|it| it.high));
    lows.sort_by(|a, b| a.total_cmp(b));
    highs.sort_by(|a, b| b.total_cmp(a));
    Interval::over([*lows.get(outliers)?, *highs.get(outliers)?])
}
