//! The level: the machine's properties as the probes measure them, and the parameters they give.
//!
//! `U` is `cost_unit_ns`, the time of a tuple divided by `cpu_tuple_cost`.
//!
//! ```text
//! eta_dm    = (ns to stream a byte + bounced share × 2 × ns to copy a byte) / U
//! eta_rmp   = translation_ns × counter factor / U
//! alpha_rmp = (dram_latency_ns − cache_latency_ns − translation_in_curve_ns) / translation_ns
//! ```
//!
//! `dram_latency_ns` leaves out the translation that huge pages save, so a chase on small pages is
//! slower than it says.

use cvmtune_model::cost::Curve;
use cvmtune_model::{Parameter, Parameters, Source};
use serde::{Deserialize, Serialize};

use super::intervals::{Each, Intervals};
use super::{knee, miss_curve};
use cvmtune_probe::{Interval, Overhead, Overheads, Sweep};

// The host controls a guest's clock, so a measurement is believed only within these limits.
const LEAST_CACHE_BYTES: f64 = 256.0 * 1024.0;
const MOST_CACHE_BYTES: f64 = 1024.0 * 1024.0 * 1024.0;
const NS_PER_BYTE: (f64, f64) = (0.01, 2.0);
const TRANSLATION_NS: (f64, f64) = (5.0, 300.0);
const MISS_NS: (f64, f64) = (0.0, 500.0);

/// swiotlb copies a read's buffer in when it is mapped, and out again when the read is done.
const COPIES_PER_BOUNCED_READ: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub cache_budget_bytes: u64,
    pub cache_latency_ns: f64,
    pub dram_latency_ns: f64,
    pub translation_ns: f64,
    pub bandwidth_bytes_per_second: f64,
    pub copy_bytes_per_second: f64,
    /// The part of `dram_latency_ns` that is translation, which huge pages did not take out.
    pub translation_in_curve_ns: Option<f64>,
    /// The share of loads that miss the cache. A sweep by release 0.1.0 has none.
    pub miss_shares: Option<Curve>,
    /// A sweep by an earlier release has none.
    pub intervals: Option<Intervals>,
    #[serde(flatten)]
    pub overheads: Overheads,
}

/// How far the samplers move the parameters from the probes' level.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Adjustment {
    pub bounced_share: f64,
    pub counter_factor: f64,
}

impl Adjustment {
    pub const NONE: Self = Self {
        bounced_share: 0.0,
        counter_factor: 1.0,
    };
}

impl Level {
    /// Returns the level that a sweep measured, or `None` if it holds no usable measurement.
    pub fn of_sweep(sweep: &Sweep, l3_reported_bytes: Option<u64>) -> Option<Self> {
        let knee = knee::find(&sweep.latency_curve)?;
        let translation = &sweep.translation;
        let mut level = Self {
            cache_budget_bytes: knee
                .cache_budget_bytes
                .min(l3_reported_bytes.unwrap_or(u64::MAX)),
            cache_latency_ns: knee.cache_latency_ns,
            dram_latency_ns: knee.dram_latency_ns,
            // Each method can only underestimate the cost, so the larger result is the better.
            translation_ns: translation
                .small_against_huge_ns
                .into_iter()
                .fold(translation.equal_footprint_ns, f64::max)
                .max(0.0),
            bandwidth_bytes_per_second: sweep.stream_bytes_per_second,
            copy_bytes_per_second: sweep.copy_bytes_per_second,
            translation_in_curve_ns: miss_curve::translation_in_curve_ns(sweep),
            miss_shares: Some(miss_curve::miss_shares(sweep, &knee)),
            intervals: None,
            overheads: sweep.overheads,
        };
        level.intervals = Intervals::of_sweep(sweep, l3_reported_bytes).map(|intervals| {
            let (each, values) = (intervals.each(), level.values());
            Intervals::of_each(std::array::from_fn(|at| each[at].including(values[at])))
        });
        level.is_physical().then_some(level)
    }

    /// Whether the two levels' intervals of one measurement overlap, so that noise may be all that
    /// sets them apart. A level without intervals counts with its value alone.
    pub fn is_like(&self, other: &Self, measurement: fn(Intervals) -> Interval) -> bool {
        measurement(self.spread()).overlaps(measurement(other.spread()))
    }

    pub(super) fn spread(&self) -> Intervals {
        (self.intervals).unwrap_or_else(|| Intervals::of_each(self.values().map(Interval::at)))
    }

    /// The measurements that have intervals.
    pub(super) fn values(&self) -> Each<f64> {
        [
            self.cache_budget_bytes as f64,
            self.cache_latency_ns,
            self.dram_latency_ns,
            self.translation_ns,
            self.translation_in_curve_ns.unwrap_or(0.0),
            self.bandwidth_bytes_per_second,
            self.copy_bytes_per_second,
        ]
    }

    pub(super) fn with_values(self, values: Each<f64>) -> Self {
        Self {
            cache_budget_bytes: values[0] as u64,
            cache_latency_ns: values[1],
            dram_latency_ns: values[2],
            translation_ns: values[3],
            translation_in_curve_ns: Some(values[4]).filter(|&ns| ns > 0.0),
            bandwidth_bytes_per_second: values[5],
            copy_bytes_per_second: values[6],
            ..self
        }
    }

    pub(super) fn is_physical(&self) -> bool {
        let positive = [
            self.cache_budget_bytes as f64,
            self.cache_latency_ns,
            self.dram_latency_ns,
            self.bandwidth_bytes_per_second,
            self.copy_bytes_per_second,
        ];
        positive
            .iter()
            .all(|value| value.is_finite() && *value > 0.0)
            && (0.0..f64::INFINITY).contains(&self.translation_ns)
            && self.translation_in_curve_ns.is_none_or(|ns| ns >= 0.0)
            && self.intervals.is_none_or(|it| it.is_physical())
            && self.miss_shares.is_none_or(|shares| shares.is_valid())
            && (Overhead::ALL.into_iter())
                .filter_map(|overhead| self.overheads.ns(overhead))
                .all(|ns| ns.is_finite() && ns > 0.0)
    }

    /// Takes the median of each field. Of two middle values it takes the earlier sweep's, so that
    /// only a majority of sweeps can move the level.
    pub(super) fn median(oldest_first: &[Self]) -> Option<Self> {
        let of_those_with = |field: &dyn Fn(&Self) -> Option<f64>| {
            let mut values: Vec<(usize, f64)> =
                oldest_first.iter().filter_map(field).enumerate().collect();
            values.sort_by(|a, b| a.1.total_cmp(&b.1));
            let low = values.get(values.len().checked_sub(1)? / 2)?;
            let high = values.get(values.len() / 2)?;
            Some(if low.0 <= high.0 { low.1 } else { high.1 })
        };
        let share = |bytes| of_those_with(&|level| Some(level.miss_shares?.at(bytes)));
        let median = |at: usize| of_those_with(&|level| Some(level.values()[at]));
        let values = std::array::from_fn(|at| median(at).unwrap_or_default());
        Some(Self {
            intervals: None,
            miss_shares: share(0.0).map(|_| Curve::of(|bytes| share(bytes).unwrap_or(0.0))),
            overheads: Overheads::of(|overhead| {
                of_those_with(&|level| level.overheads.ns(overhead))
            }),
            ..oldest_first.last()?.with_values(values)
        })
    }

    pub(super) fn parameters(&self, cost_unit_ns: Parameter, by: Adjustment) -> Parameters {
        let cache_bytes = clamped(
            self.cache_budget_bytes as f64,
            (LEAST_CACHE_BYTES, MOST_CACHE_BYTES),
        );
        let stream_ns = clamped(1e9 / self.bandwidth_bytes_per_second, NS_PER_BYTE);
        let copy_ns = clamped(1e9 / self.copy_bytes_per_second, NS_PER_BYTE);
        let translation_ns = clamped(self.translation_ns, TRANSLATION_NS);
        // `eta_rmp` prices translation, so a miss must not count it again.
        let beyond_cache_ns = self.dram_latency_ns - self.cache_latency_ns;
        let counted_ns = self.translation_in_curve_ns.unwrap_or(0.0);
        let miss_ns = clamped(beyond_cache_ns - counted_ns, MISS_NS);

        let bounce_ns = by.bounced_share * COPIES_PER_BOUNCED_READ * copy_ns.value;
        let adjusted_if = |moved| {
            if moved {
                Source::Adjusted
            } else {
                Source::Measured
            }
        };
        Parameters {
            cache_budget_bytes: cache_bytes,
            eta_dm: Parameter::new(
                (stream_ns.value + bounce_ns) / cost_unit_ns.value,
                stream_ns.source.max(adjusted_if(by.bounced_share > 0.0)),
            ),
            eta_rmp: Parameter::new(
                translation_ns.value * by.counter_factor / cost_unit_ns.value,
                translation_ns
                    .source
                    .max(adjusted_if(by.counter_factor != 1.0)),
            ),
            alpha_rmp: Parameter::new(
                miss_ns.value / translation_ns.value,
                miss_ns.source.max(translation_ns.source),
            ),
            cost_unit_ns,
        }
    }
}

fn clamped(measured: f64, (least, most): (f64, f64)) -> Parameter {
    let value = measured.clamp(least, most);
    Parameter::new(
        value,
        if value == measured {
            Source::Measured
        } else {
            Source::Adjusted
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A synthetic level, modelled on the figures of one Ice Lake guest.
    const ICE_LAKE: Level = Level {
        cache_budget_bytes: 3 << 20,
        cache_latency_ns: 22.0,
        dram_latency_ns: 105.0,
        translation_ns: 37.7,
        bandwidth_bytes_per_second: 10.7e9,
        copy_bytes_per_second: 11e9,
        translation_in_curve_ns: None,
        miss_shares: None,
        intervals: None,
        overheads: Overheads {
            host_trap_ns: None,
            wakeup_ns: None,
            awake_wakeup_ns: None,
            first_touch_ns: None,
            clock_read_ns: None,
        },
    };
    const UNIT: Parameter = Parameter::new(4900.0, Source::Config);

    #[test]
    fn parameters_follow_the_derivation() {
        let parameters = ICE_LAKE.parameters(UNIT, Adjustment::NONE);
        assert!((parameters.eta_dm.value - 1.907e-5).abs() < 1e-8);
        assert!((parameters.eta_rmp.value - 0.007_694).abs() < 1e-6);
        assert!((parameters.alpha_rmp.value - 2.2016).abs() < 1e-4);
        assert_eq!(
            parameters.cache_budget_bytes,
            Parameter::new(3_145_728.0, Source::Measured)
        );
    }

    #[test]
    fn a_bounced_read_costs_two_copies() {
        let all_bounced = Adjustment {
            bounced_share: 1.0,
            ..Adjustment::NONE
        };
        let eta_dm = ICE_LAKE.parameters(UNIT, all_bounced).eta_dm;
        assert!((eta_dm.value * 4900.0 - (1.0 / 10.7 + 2.0 / 11.0)).abs() < 1e-12);
        assert_eq!(eta_dm.source, Source::Adjusted);
    }

    #[test]
    fn a_lying_clock_is_held_to_the_limits_and_marked() {
        let level = Level {
            cache_budget_bytes: 1,
            dram_latency_ns: 1e6,
            translation_ns: 0.0,
            bandwidth_bytes_per_second: 1.0,
            ..ICE_LAKE
        };
        let parameters = level.parameters(UNIT, Adjustment::NONE);
        let held = |value| Parameter::new(value, Source::Adjusted);
        assert_eq!(parameters.cache_budget_bytes, held(262_144.0));
        assert_eq!(parameters.eta_dm, held(2.0 / 4900.0));
        assert_eq!(parameters.eta_rmp, held(5.0 / 4900.0));
        assert_eq!(parameters.alpha_rmp, held(100.0));
    }

    #[test]
    fn the_slowest_machine_at_the_smallest_unit_is_still_publishable() {
        let slow = Level {
            translation_ns: 1e9,
            bandwidth_bytes_per_second: 1.0,
            copy_bytes_per_second: 1.0,
            ..ICE_LAKE
        };
        let least_unit = *cvmtune_model::Name::CostUnitNs.range().start();
        let most = Adjustment {
            bounced_share: 1.0,
            counter_factor: 1.5,
        };
        let parameters = slow.parameters(Parameter::new(least_unit, Source::Config), most);
        assert_eq!(parameters.check(), Ok(()));
    }

    #[test]
    fn it_takes_a_majority_of_sweeps_to_move_the_median() {
        let budget = |mebibytes: &[u64]| {
            let at = |size: &u64| Level {
                cache_budget_bytes: size << 20,
                ..ICE_LAKE
            };
            let levels: Vec<_> = mebibytes.iter().map(at).collect();
            Level::median(&levels).map(|level| level.cache_budget_bytes >> 20)
        };
        assert_eq!(budget(&[]), None);
        assert_eq!(budget(&[4, 1]), Some(4));
        assert_eq!(budget(&[4, 8]), Some(4));
        assert_eq!(budget(&[4, 8, 8]), Some(8));
        assert_eq!(budget(&[4, 1, 32, 4, 3]), Some(4));
    }
}
