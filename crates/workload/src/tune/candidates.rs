//! Lists the ways of planning that each statement is tried under.

use cvmtune_model::cost::Prices;
use cvmtune_model::{JoinMethod, PlanConfig, Units};

/// Lists the candidates, mildest first. The mildest names a plan that several share, and
/// sets an early time to beat.
pub fn candidates(prices: Prices, measured: Units) -> Vec<(String, PlanConfig)> {
    let scales = [0.0, 1.0, 0.25, 4.0, 16.0].map(|scale| (scale, None));
    let avoidances = JoinMethod::ALL.map(|join| (0.0, Some(join)));
    let mut candidates = Vec::new();
    for (scale, avoided_join) in scales.into_iter().chain(avoidances) {
        for units in [measured, Units::default()] {
            let parts = [
                (units != Units::default()).then(|| "units".to_owned()),
                (scale == 1.0).then(|| "penalties".into()),
                (scale != 0.0 && scale != 1.0).then(|| format!("penalties×{scale}")),
                avoided_join.map(|join| format!("no {}", join.as_str())),
            ];
            let name = parts.into_iter().flatten().collect::<Vec<_>>().join("+");
            let config = PlanConfig {
                avoided_join,
                ..PlanConfig::calibrated((scale > 0.0).then(|| prices.scaled(scale)), units)
            };
            if !name.is_empty() {
                candidates.push((name, config));
            }
        }
    }
    candidates.dedup();
    candidates
}
