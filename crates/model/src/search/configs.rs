//! The candidates: the configs that a search tries, in order.

use crate::cost::Prices;
use crate::statement::LiveCosts;
use crate::{Feature, PlanConfig};

/// What is switched off, in the order of how often that has helped.
const DISABLED: [&[Feature]; 10] = [
    &[Feature::Nestloop],
    &[Feature::Seqscan],
    &[Feature::Indexscan],
    &[Feature::Sort],
    &[Feature::Hashagg],
    &[Feature::Material, Feature::Memoize],
    &[Feature::Workers],
    &[Feature::Bitmapscan],
    &[Feature::Hashjoin],
    &[Feature::Mergejoin],
];

/// These change what the planner can choose from, so the other candidates are tried on top of them.
pub const WIDENING: [Feature; 2] = [Feature::SubplanReruns, Feature::CollapseLimits];

/// Every candidate of the first screening.
pub fn all_configs(live_costs: Option<&LiveCosts>) -> Vec<PlanConfig> {
    let widened = WIDENING.map(|feature| PlanConfig::default().without([feature, Feature::Jit]));
    let costing = costing_configs(live_costs).into_iter();
    (costing.chain(widened).chain(disabling_configs(live_costs))).collect()
}

pub fn is_custom(config: &PlanConfig) -> bool {
    config.disabled.contains(Feature::GenericPlan)
}

/// The simplest config comes first, as the first one that gives a plan is the one that is kept.
/// None has JIT, whose compilation cannot be cut off.
pub fn costing_configs(live_costs: Option<&LiveCosts>) -> Vec<PlanConfig> {
    let measured = live_costs.into_iter().flat_map(|live_costs| {
        [None, Some(steady(live_costs))]
            .map(|prices| PlanConfig::calibrated(prices, live_costs.units))
    });
    let planned_once = [PlanConfig::default()].into_iter().chain(measured);
    let custom = PlanConfig::default().without([Feature::GenericPlan]);
    let without_jit = planned_once.map(|config| config.without([Feature::Jit]));
    [custom].into_iter().chain(without_jit).collect()
}

/// These have the prices, so that the rest of the plan is chosen as well as it can be.
pub fn disabling_configs(
    live_costs: Option<&LiveCosts>,
) -> impl Iterator<Item = PlanConfig> + use<> {
    let measured = live_costs
        .map(|live_costs| PlanConfig::calibrated(Some(steady(live_costs)), live_costs.units));
    let base = measured.unwrap_or_default().without([Feature::Jit]);
    DISABLED
        .into_iter()
        .map(move |features| base.without(features.iter().copied()))
}

/// A replay warms the cache, and a client must get the same plan from the winner when it is cold.
fn steady(live_costs: &LiveCosts) -> Prices {
    live_costs.prices.without_residency()
}

pub fn without_prices(config: PlanConfig) -> PlanConfig {
    PlanConfig {
        prices: None,
        ..config
    }
}
