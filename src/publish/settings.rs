//! Builds the metrics of PostgreSQL's cost units and of the feed.

use cvmtune_advisor::health::Link;
use cvmtune_calibrate::Fit;
use cvmtune_client::settings::proved::Applied;
use cvmtune_client::units::Measurement;
use cvmtune_model::Setting;
use jiff::Timestamp;

use super::ClusterSnapshot;
use super::exposition::Exposition;

pub fn render(out: &mut Exposition, cluster: &ClusterSnapshot, now: Timestamp) {
    if let Some(measured) = &cluster.units {
        let mut family = out.family(
            "recommended_setting",
            "A planner setting as measured: a cost, or bytes for the cache.",
        );
        for (setting, value) in measured.units().iter() {
            family.series(
                &[("setting", setting.as_str())],
                setting.anchored(value, measured.cpu_tuple_cost),
            );
        }
        let age = now.duration_since(measured.measured_at).as_secs();
        out.single(
            "settings_age_seconds",
            "Time since the settings were measured.",
            (age >= 0).then_some(age as f64),
        );
        out.single(
            "fit_failed",
            "1 if the last measurement tried to fit prices and published none. `cvmtune doctor` says why.",
            f64::from(measured.failed_fit.is_some()),
        );
    }
    prices(out, cluster.units.as_ref().and_then(Measurement::fit));
    proof(out, cluster.proved.in_force.as_ref());
    let mut family = out.family("setting_changes_total", "Changes that the feed has made.");
    // The counter starts at zero, or `increase` would miss the first change.
    let unchanged = cluster.tasks.contains_key(&Link::FEED).then_some(&0);
    for setting in Setting::ALL {
        let count = cluster.setting_changes.get(&setting).or(unchanged);
        family.series(
            &[("setting", setting.as_str())],
            count.map(|&count| count as f64),
        );
    }
    let mut family = out.family(
        "server_setting",
        "A planner setting as the server has it: a cost, or bytes for the cache.",
    );
    for (setting, &value) in &cluster.server_settings {
        family.series(&[("setting", setting.as_str())], value);
    }
    let mut family = out.family(
        "setting_left_alone",
        "1 for a setting that someone else has set, and the feed leaves alone.",
    );
    for setting in &cluster.settings_left_alone {
        family.series(&[("setting", setting.as_str())], 1.0);
    }
}

fn proof(out: &mut Exposition, applied: Option<&Applied>) {
    let mut family = out.family(
        "settings_saving_ratio",
        "The share of time that the cost settings in force save: as proved, with its interval, and for clients since.",
    );
    if let Some(Applied {
        gain, saving_since, ..
    }) = applied
    {
        let [low, high] = [0, 1].map(|end| gain.interval.map(|it| it[end]));
        for (figure, share) in [
            ("proved", Some(gain.saving)),
            ("proved_low", low),
            ("proved_high", high),
            ("since", *saving_since),
        ] {
            family.series(&[("figure", figure)], share);
        }
    }
    out.single(
        "settings_coverage_ratio",
        "The share of the server's time that the proof of the cost settings in force covered.",
        applied.and_then(|it| it.coverage),
    );
}

fn prices(out: &mut Exposition, fit: Option<&Fit>) {
    let mut family = out.family(
        "fit_check_ratio",
        "Predicted over measured time, for a join that the fit of the prices in force did not use.",
    );
    for check in fit.iter().flat_map(|fit| &fit.checks) {
        family.series(&[("check", &check.name)], check.ratio());
    }
}
