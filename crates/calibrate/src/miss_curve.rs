//! Reads from a sweep the share of loads that miss, and the translation that its curve includes.
//!
//! KVM backs an SEV-SNP guest with 4 KiB pages, so there the guest's huge pages shorten a TLB miss
//! but do not avoid it. What remains is `translation_in_curve_ns`, which is taken out of
//! `alpha_rmp`. The same goes for a guest that gets no huge pages at all.

use cvmtune_model::cost::{Curve, KNOT_BYTES};
use cvmtune_model::statistics::median;
use cvmtune_probe::Sweep;

use super::knee::Knee;

/// The curves change when the share of loads that miss moves by this much at some size.
pub const SHARE_DEAD_BAND: f64 = 0.15;
/// A smaller translation time is within the probe's noise.
const LEAST_TRANSLATION_NS: f64 = 10.0;
/// The curve's sizes rise by √2, so this takes in one neighbour on each side.
const NEIGHBOURHOOD: f64 = 1.5;

/// A load takes the cache's time or DRAM's, so its mean time gives the share that misses.
pub fn miss_shares(sweep: &Sweep, knee: &Knee) -> Curve {
    let miss_ns = knee.dram_latency_ns - knee.cache_latency_ns;
    if miss_ns <= 0.0 {
        return Curve::default();
    }
    let mut curve = Curve::of(|bytes| {
        let near = (sweep.latency_curve.iter()).filter(|point| {
            (1.0 / NEIGHBOURHOOD..NEIGHBOURHOOD).contains(&(point.size_bytes as f64 / bytes))
        });
        let latency_ns = median(near.map(|point| point.latency_ns));
        (latency_ns.unwrap_or(knee.dram_latency_ns) - knee.cache_latency_ns) / miss_ns
    });
    curve.0[0] = 0.0;
    // A larger working set never truly misses less.
    for at in 1..KNOT_BYTES.len() {
        curve.0[at] = curve.0[at].min(1.0).max(curve.0[at - 1]);
    }
    curve
}

/// The translation time that is left on huge pages, which the curve's largest sizes include.
///
/// Huge pages normally take most of it out of the curve. They cannot where the host backs them
/// with small pages, as a TLB entry covers only the smaller of the guest's page and the host's.
pub fn translation_in_curve_ns(sweep: &Sweep) -> Option<f64> {
    let on_small_ns = sweep.translation.equal_footprint_ns;
    let left_ns = on_small_ns - sweep.translation.small_against_huge_ns.unwrap_or(0.0);
    Some(left_ns.min(on_small_ns)).filter(|&ns| ns >= LEAST_TRANSLATION_NS)
}
