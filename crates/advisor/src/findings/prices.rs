//! Judges the measured cost units, and the prices that were fitted on top of them.

use cvmtune_calibrate::{Check, Fit};
use cvmtune_client::units::Measurement;
use cvmtune_report::Block;
use cvmtune_report::text::milliseconds;
use jiff::SignedDuration;

use super::Finding;

const MEASURE_AGAIN: &str = "run `cvmtune settings measure` when the server is quieter";
/// The units are measured anew while a skipped fit keeps its prices, so the two can drift apart.
const OLD_PRICES: SignedDuration = SignedDuration::from_hours(90 * 24);

pub fn of_measurement(found: &Measurement) -> Vec<Finding> {
    let untrusted: Vec<_> = (found.estimates.iter())
        .filter(|(_, estimate)| !estimate.is_recommended)
        .map(|(setting, _)| setting.as_str())
        .collect();
    let units = match untrusted[..] {
        [] => Finding::ok(
            "cost_units",
            format!("measured at {:.0}", found.measured_at),
        ),
        _ => Finding::warning(
            "cost_units",
            format!(
                "the set is partial, as these were too noisy to use: {}",
                untrusted.join(", ")
            ),
            MEASURE_AGAIN,
        ),
    };
    let in_force = found
        .fit()
        .map_or("the probes' prices are used".into(), |fit| {
            format!(
                "of the prices fitted at {:.0}, {}",
                fit.fitted_at,
                fit.score()
            )
        });
    let is_old = |fit: &Fit| found.measured_at.duration_since(fit.fitted_at) > OLD_PRICES;
    let prices = match &found.failed_fit {
        Some(failed) => Finding::warning(
            "prices",
            format!(
                "the last measurement fitted none, as {}; {in_force}",
                failed.cause
            ),
            "run `cvmtune settings measure` when the server is quiet and has room, or set settings.fit_prices = false",
        ),
        None if found.fit().is_some_and(Fit::is_outdated) => Finding::warning(
            "prices",
            format!("{in_force}, but an earlier release fitted them, with no price for a scan"),
            "run `cvmtune settings measure`",
        ),
        None if found.fit().is_some_and(is_old) => Finding::warning(
            "prices",
            format!("{in_force}, but they are over 90 days older than the cost units"),
            MEASURE_AGAIN,
        ),
        None => Finding::ok("prices", in_force),
    };
    vec![units, prices]
}

pub fn checks_table(checks: &[Check]) -> Block {
    let row = |check: &Check| {
        [
            check.name.clone(),
            milliseconds(check.measured_ms),
            milliseconds(check.predicted_ms),
            format!("{:.2}", check.ratio()),
            format!("{:.2}", check.units_alone_ms / check.measured_ms),
        ]
    };
    let header = [
        "check",
        "measured",
        "predicted",
        "ratio",
        "ratio by units alone",
    ];
    Block::table(&header, checks.iter().map(row))
}

#[cfg(test)]
mod tests {
    use cvmtune_model::cost::Access;

    use super::*;
    use crate::findings::Severity;

    #[test]
    fn prices_of_an_earlier_release_or_much_older_than_the_units_get_a_warning() {
        let stored = include_str!("../../../../tests/fixtures/formats/units-v1-prices.json");
        let released: Measurement = serde_json::from_str(stored).unwrap();
        assert_eq!(of_measurement(&released)[1].state, Severity::Warning);
        let state_after = |days: i64| {
            let mut found = released.clone();
            let prices = &mut found.prices.as_mut().unwrap().fit.access_ns;
            prices.extend(Access::ALL.map(|access| (access, Default::default())));
            found.measured_at += SignedDuration::from_hours(days * 24);
            of_measurement(&found)[1].state
        };
        assert_eq!([89, 91].map(state_after), [Severity::Ok, Severity::Warning]);
    }
}
