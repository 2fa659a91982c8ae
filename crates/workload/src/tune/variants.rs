//! The ways of planning that each statement is tried under.

use cvmtune_model::cost::Prices;

use crate::runner::Planning;

pub struct Variant {
    pub name: String,
    pub planning: Planning,
}

/// The mildest first: it gives its name to a plan that several have, and sets an early time to beat.
pub fn variants(prices: Prices, has_units: bool) -> Vec<Variant> {
    let bases: &[bool] = if has_units { &[true, false] } else { &[false] };
    let scales = [1.0, 0.25, 4.0, 16.0].map(|scale| (scale, None));
    let avoidances = ["nestloop", "hashjoin", "mergejoin"].map(|join| (0.0, Some(join)));
    let mut variants = Vec::new();
    for (scale, join) in [(0.0, None)].into_iter().chain(scales).chain(avoidances) {
        for &units in bases {
            let parts = [
                units.then(|| "units".to_owned()),
                (scale == 1.0).then(|| "penalties".into()),
                (scale != 0.0 && scale != 1.0).then(|| format!("penalties×{scale}")),
                join.map(|join| format!("no {join}")),
            ];
            let name = parts.into_iter().flatten().collect::<Vec<_>>().join("+");
            let planning = Planning::always(prices, units, scale)
                .with(format!("cvmtune.avoid_join = '{}'", join.unwrap_or("none")));
            if !name.is_empty() {
                variants.push(Variant { name, planning });
            }
        }
    }
    variants
}
