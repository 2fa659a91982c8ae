//! Judges the measured cost units, and the prices that were fitted on top of them.

use cvmtune_calibrate::Check;
use cvmtune_client::units::Measurement;
use cvmtune_report::Block;
use cvmtune_report::text::milliseconds;

use super::Finding;

const MEASURE_AGAIN: &str = "run `cvmtune settings measure` when the server is quieter";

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
    let prices = match &found.failed_fit {
        Some(failed) => Finding::warning(
            "prices",
            format!(
                "the last measurement fitted none, as {}; {in_force}",
                failed.cause
            ),
            "run `cvmtune settings measure` when the server is quiet and has room, or set settings.fit_prices = false",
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
