//! The interval of each parameter, which follows from those of the measurements behind it.

use std::collections::BTreeMap;

use cvmtune_model::{Name, Parameters, Source};
use cvmtune_probe::{Interval, Uncertainty};

use super::level::Adjustment;
use super::{Level, Profile};

/// Why a profile has no intervals.
pub const OLD_PROFILE: &str = "an earlier release measured it";

/// Gives each of `published` its interval, or the reason that it has none, by its name.
pub fn parameter_intervals(
    profile: Option<&Profile>,
    published: &Parameters,
) -> BTreeMap<String, Uncertainty> {
    let parameters = |level: Level| level.parameters(published.cost_unit_ns, Adjustment::NONE);
    let of = |name: Name| {
        let parameter = published[name];
        match (parameter.source, name) {
            (Source::Default, _) => return Err("it is assumed"),
            (Source::Tuned, _) => return Err("it is tuned"),
            (Source::Config | Source::Setting, _) => return Err("it is set"),
            (_, Name::CostUnitNs) => return Err("the probes do not measure it"),
            _ => {}
        }
        let level = profile.ok_or("no sweep has finished")?.unclamped_level();
        let [one, other] = extremes(level).ok_or(OLD_PROFILE)?.map(parameters);
        // A sampler moves the interval with the value.
        let scale = Some(parameter.value / parameters(level)[name].value)
            .filter(|scale| parameter.source == Source::Adjusted && scale.is_finite());
        let interval = Interval::at(one[name].value).including(other[name].value);
        Ok((interval.map(|end| end * scale.unwrap_or(1.0))).including(parameter.value))
    };
    let named = |name: Name| {
        let absent = |why: &str| Uncertainty::Absent { absent: why.into() };
        let uncertainty = of(name).map_or_else(absent, Uncertainty::Within);
        (name.as_str().into(), uncertainty)
    };
    Name::ALL.map(named).into()
}

/// The two levels within the intervals that are furthest apart in every parameter.
fn extremes(level: Level) -> Option<[Level; 2]> {
    let each = level.intervals?.each();
    let dram_ns = level.intervals?.dram_latency_ns;
    // Only DRAM's latency raises `alpha_rmp`, so it is taken from the other end.
    let at = |end: fn(Interval) -> f64, dram_latency_ns| Level {
        dram_latency_ns,
        ..level.with_values(each.map(end))
    };
    Some([at(|it| it.low, dram_ns.high), at(|it| it.high, dram_ns.low)])
}
