//! Finds the knee of the latency curve: the size at which loads stop hitting the cache.
//!
//! DRAM's latency is the median from half of the largest size up to the largest. The cache's is
//! that of the last plateau that stays under both 60 ns and two thirds of DRAM's, or without a
//! plateau that of the smallest size.

use cvmtune_probe::{LatencyPoint, SLOWEST_CACHE_NS, median};

/// DRAM is at least this many times slower than a cache that is worth planning for.
const CACHE_ADVANTAGE: f64 = 1.5;
/// The most that latency varies, as a ratio, over a plateau's doubling of size.
const PLATEAU_SPREAD: f64 = 1.35;
/// Sizes are rounded, so two steps of √2 can come to a little over a doubling.
const DOUBLING: f64 = 2.1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Knee {
    pub cache_budget_bytes: u64,
    /// The measured sizes on each side of the budget.
    pub between_bytes: [u64; 2],
    pub cache_latency_ns: f64,
    pub dram_latency_ns: f64,
}

/// The size at which latency last rises through the midpoint of the last cache plateau and DRAM.
///
/// `curve` rises in size. If it is flat, no size is worse than another: the two latencies are
/// equal and the budget is the largest size. `None` for an empty or non-finite curve.
pub fn find(curve: &[LatencyPoint]) -> Option<Knee> {
    if !curve.iter().all(|point| point.latency_ns.is_finite()) {
        return None;
    }
    let largest_bytes = curve.last()?.size_bytes;
    let dram_latency_ns = median(&mut last_doubling(curve));
    let curve = without_spikes(curve);
    let smallest = curve.first()?;

    let clearly_cache_ns = dram_latency_ns / CACHE_ADVANTAGE;
    if smallest.latency_ns >= clearly_cache_ns {
        return Some(Knee {
            cache_budget_bytes: largest_bytes,
            between_bytes: [largest_bytes; 2],
            cache_latency_ns: dram_latency_ns,
            dram_latency_ns,
        });
    }
    // Page walks can lift the largest sizes well above a plateau that is DRAM already.
    let cache_ceiling_ns = clearly_cache_ns.min(SLOWEST_CACHE_NS);
    let last_cache = plateaus(&curve).rfind(|plateau| plateau.slowest_ns < cache_ceiling_ns);
    let cache_latency_ns = last_cache.map_or(smallest.latency_ns, |plateau| plateau.middle_ns);
    let least_dram_ns = SLOWEST_CACHE_NS.max(cache_latency_ns * CACHE_ADVANTAGE);
    let first_dram_ns = plateaus(&curve)
        .map(|plateau| plateau.middle_ns)
        .filter(|&middle_ns| middle_ns > least_dram_ns)
        .fold(dram_latency_ns, f64::min);
    let midpoint_ns = cache_latency_ns.midpoint(first_dram_ns);
    let last_cached = curve.iter().rposition(|it| it.latency_ns < midpoint_ns);
    let below = curve.get(last_cached.unwrap_or(0))?;
    let above = last_cached
        .and_then(|at| curve.get(at + 1))
        .unwrap_or(below);
    Some(Knee {
        cache_budget_bytes: crossing_bytes(below, above, midpoint_ns),
        between_bytes: [below.size_bytes, above.size_bytes],
        cache_latency_ns,
        dram_latency_ns,
    })
}

/// Interpolates to a whole KiB. Taking a measured size would turn a nanosecond of noise into a step of √2.
fn crossing_bytes(below: &LatencyPoint, above: &LatencyPoint, latency_ns: f64) -> u64 {
    if below == above {
        return below.size_bytes;
    }
    let part = (latency_ns - below.latency_ns) / (above.latency_ns - below.latency_ns);
    let step = above.size_bytes as f64 / below.size_bytes as f64;
    (below.size_bytes as f64 * step.powf(part)) as u64 / 1024 * 1024
}

/// Each latency becomes the median of three neighbours, which leaves a rising curve as it was.
fn without_spikes(curve: &[LatencyPoint]) -> Vec<LatencyPoint> {
    let mut smooth = curve.to_vec();
    for (point, three) in smooth.iter_mut().skip(1).zip(curve.array_windows::<3>()) {
        point.latency_ns = median(&mut three.map(|point| point.latency_ns));
    }
    // The ends have one neighbour, and a larger size is never truly the faster.
    if let [first, second, ..] = &mut smooth[..] {
        first.latency_ns = first.latency_ns.min(second.latency_ns);
    }
    if let [.., second_last, last] = &mut smooth[..] {
        last.latency_ns = last.latency_ns.max(second_last.latency_ns);
    }
    smooth
}

/// The latencies of the sizes from half of the largest up to the largest.
pub fn last_doubling(curve: &[LatencyPoint]) -> Vec<f64> {
    let last_bytes = curve.last().map_or(0.0, |point| point.size_bytes as f64);
    let within = |point: &&LatencyPoint| last_bytes <= point.size_bytes as f64 * DOUBLING;
    let points = curve.iter().filter(within);
    points.map(|point| point.latency_ns).collect()
}

struct Plateau {
    middle_ns: f64,
    slowest_ns: f64,
}

/// Lists each doubling of size over which the curve is flat.
fn plateaus(curve: &[LatencyPoint]) -> impl DoubleEndedIterator<Item = Plateau> {
    let least_end_bytes = (curve.first()).map_or(0, |point| point.size_bytes.saturating_mul(2));
    let first_end = curve.partition_point(|point| point.size_bytes < least_end_bytes);
    (first_end..curve.len()).filter_map(|end| {
        let mut latencies = last_doubling(&curve[..=end]);
        let middle_ns = median(&mut latencies);
        let [fastest_ns, .., slowest_ns] = latencies[..] else {
            return None;
        };
        (slowest_ns <= fastest_ns * PLATEAU_SPREAD).then_some(Plateau {
            middle_ns,
            slowest_ns,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An EPYC guest that reports a 32 MiB L3, beside busy neighbours: 16 KiB to 256 MiB.
    const RECORDED_NS: [f64; 29] = [
        1.8, 3.6, 4.4, 4.5, 4.4, 4.6, 4.6, 4.9, 5.3, 5.8, 6.5, 10.5, 13.8, 14.9, 16.1, 17.3, 21.8,
        34.0, 96.2, 141.8, 145.0, 153.9, 155.9, 161.7, 154.0, 162.1, 165.5, 160.4, 260.3,
    ];

    fn point(kib: u64, latency_ns: f64) -> LatencyPoint {
        LatencyPoint {
            size_bytes: kib << 10,
            latency_ns,
        }
    }

    /// The probe's 29 sizes, with the latency that `ns` gives for a step and its size in KiB.
    fn curve(ns: impl Fn(usize, u64) -> f64) -> Vec<LatencyPoint> {
        let kib = |step| (16.0 * (step as f64 / 2.0).exp2()).ceil() as u64;
        (0..29)
            .map(|step| point(kib(step), ns(step, kib(step))))
            .collect()
    }

    /// Synthetic: L1, L2, a 32 MiB L3 and DRAM.
    fn three_caches(_step: usize, kib: u64) -> f64 {
        match kib {
            ..=32 => 1.0,
            33..=1024 => 4.0,
            1025..=32_768 => 14.0,
            _ => 110.0,
        }
    }

    /// Returns the last size before the knee in KiB, the cache latency and the DRAM latency.
    fn knee(curve: &[LatencyPoint]) -> (u64, f64, f64) {
        let knee = find(curve).unwrap();
        (
            knee.between_bytes[0] >> 10,
            knee.cache_latency_ns,
            knee.dram_latency_ns,
        )
    }

    #[test]
    fn the_last_cache_is_the_one_that_counts() {
        assert_eq!(knee(&curve(three_caches)), (32_768, 14.0, 110.0));
    }

    #[test]
    fn a_recorded_curve() {
        assert_eq!(
            knee(&curve(|step, _| RECORDED_NS[step])),
            (5793, 16.1, 165.5)
        );
    }

    #[test]
    fn an_ice_lake_guest_gets_a_sliver_of_its_l3() {
        let sparse = [
            (512, 6.0),
            (1024, 6.0),
            (2048, 27.0),
            (4096, 105.0),
            (8192, 105.0),
        ];
        assert_eq!(
            knee(&sparse.map(|(kib, ns)| point(kib, ns))),
            (2048, 6.0, 105.0)
        );
        let fine = curve(|_, kib| match kib {
            ..=1024 => 6.0,
            1025..=1449 => 24.0,
            1450..=2897 => 27.0,
            _ => 105.0,
        });
        assert_eq!(knee(&fine), (2897, 27.0, 105.0));
    }

    #[test]
    fn one_wild_point_moves_the_budget_by_a_step_at_most() {
        for wild_step in 0..29 {
            for wild_ns in [0.5, 1000.0] {
                let noisy = curve(|step, kib| {
                    if step == wild_step {
                        wild_ns
                    } else {
                        three_caches(step, kib)
                    }
                });
                let (kib, cache_ns, dram_ns) = knee(&noisy);
                assert!(
                    (23_171..=46_341).contains(&kib),
                    "{wild_step} {wild_ns}: {kib}"
                );
                assert_eq!((cache_ns, dram_ns), (14.0, 110.0), "{wild_step} {wild_ns}");
            }
        }
    }

    #[test]
    fn a_cache_that_fades_is_cut_where_half_of_the_loads_miss() {
        let hits = |kib| (8192.0 / kib as f64).min(1.0);
        let fading = curve(|_, kib| 20.0 * hits(kib) + 120.0 * (1.0 - hits(kib)));
        let (kib, cache_ns, _) = knee(&fading);
        assert_eq!((kib, cache_ns), (11_586, 20.0));
    }

    #[test]
    fn a_point_that_wavers_about_the_midpoint_hardly_moves_the_budget() {
        let budget_kib = |wavering_ns| {
            let curve = curve(|step, kib| match kib {
                32_768 => wavering_ns,
                _ => three_caches(step, kib),
            });
            find(&curve).unwrap().cache_budget_bytes >> 10
        };
        assert_eq!(budget_kib(62.0), 32_768);
        assert!((32_769..33_500).contains(&budget_kib(60.0)));
        assert!((32_000..32_768).contains(&budget_kib(64.0)));
    }

    #[test]
    fn a_ramp_with_no_plateau_is_cut_between_its_ends() {
        let (kib, cache_ns, _) = knee(&curve(|step, _| 1.2f64.powi(step as i32)));
        assert_eq!((kib, cache_ns), (46_341, 1.0));
    }

    #[test]
    fn dram_below_a_rise_in_page_walks_is_not_a_cache() {
        for tail_ns in [180.0, 400.0] {
            let walks = curve(|step, kib| match kib {
                ..=2048 => three_caches(step, kib).min(4.0),
                2049..=65_536 => 110.0,
                _ => tail_ns,
            });
            assert_eq!(knee(&walks), (2048, 4.0, tail_ns));
        }
    }

    #[test]
    fn a_flat_curve_has_no_cache_advantage() {
        let flat = curve(|step, _| 40.0 + (step % 3) as f64);
        assert_eq!(knee(&flat), (262_144, 41.0, 41.0));
        assert_eq!(knee(&[point(64, 9.0)]), (64, 9.0, 9.0));
    }

    #[test]
    fn an_empty_or_non_finite_curve_has_no_knee() {
        assert_eq!(find(&[]), None);
        for bad in [f64::NAN, f64::INFINITY] {
            assert_eq!(
                find(&[point(16, 1.0), point(32, bad), point(64, 99.0)]),
                None
            );
        }
    }

    proptest::proptest! {
        #[test]
        fn any_finite_curve_has_a_knee_on_it(ns in proptest::collection::vec(0.1..1e3f64, 29)) {
            let curve = curve(|step, _| ns[step]);
            let knee = find(&curve).unwrap();
            assert!(knee.cache_latency_ns <= knee.dram_latency_ns);
            let [below, above] = knee.between_bytes;
            assert!((below..=above).contains(&knee.cache_budget_bytes));
        }
    }
}
