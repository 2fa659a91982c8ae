//! Judges the platform, its machine profile and its tuned parameters.

use std::time::Duration;

use cvmtune_model::Source;
use jiff::Timestamp;

use super::{Finding, prices};
use crate::Status;
use cvmtune_probe::Interval;
use cvmtune_report::text;
use cvmtune_telemetry::platform::Detection;

pub const SMALL_HOST_PAGES: &str = "huge pages leave half of translation or more, as on a host with \
    small pages; the latency curve includes that part, and the prices count it once";

/// `calibrate` and `advise` both say this, so that they cannot read one sweep in two ways.
pub fn huge_page_saving(saving_ns: Interval) -> String {
    match saving_ns.low > 0.0 {
        true => format!(
            "Huge pages take {} off a TLB miss here.",
            text::interval(saving_ns, text::nanoseconds)
        ),
        false => {
            "Huge pages take nothing off a TLB miss that the probes can tell from noise.".into()
        }
    }
}

pub fn of_platform(detection: &Detection) -> Finding {
    let detail = if detection.technology.is_confidential() {
        format!(
            "{} ({})",
            detection.technology.as_str(),
            detection.certainty.as_str()
        )
    } else {
        "not a confidential VM; the parameters price its ordinary memory".into()
    };
    Finding::ok("platform", detail)
}

pub fn of_profile(status: &Status, sweep_period: Duration, now: Timestamp) -> Option<Finding> {
    let Ok(age) = Duration::try_from(now.duration_since(status.measured_at?)) else {
        let detail = "its age is unknown, as the clock has been set back since";
        return Some(Finding::warning(
            "profile",
            detail,
            "check the clock; the next sweep fixes the age",
        ));
    };
    let detail = format!("measured {} ago", text::age(age));
    Some(if status.provisional {
        let fix =
            "wait: the daemon measures again once CPU pressure is under probes.max_cpu_pressure";
        Finding::warning("profile", format!("{detail}, under CPU pressure"), fix)
    } else if age > sweep_period * 3 {
        let fix = "the daemon's log says why sweeps are put off; raise probes.max_cpu_pressure, or set probes.window to quiet hours";
        Finding::warning("profile", detail, fix)
    } else {
        Finding::ok("profile", detail)
    })
}

/// Describes what the prices rest on besides the probes' level.
pub fn of_calibration(status: &Status) -> Vec<Finding> {
    let host_pages = (status.small_host_pages).then(|| Finding::ok("host_pages", SMALL_HOST_PAGES));
    let measured = status.units.iter().flat_map(prices::of_measurement);
    host_pages
        .into_iter()
        .chain(measured)
        .chain(of_tuning(status))
        .collect()
}

fn of_tuning(status: &Status) -> Option<Finding> {
    let tuned = status.tuned?;
    let overridden: Vec<_> = (status.parameters?.iter())
        .filter(|&(name, parameter)| {
            tuned.values.get(name).is_some() && parameter.source == Source::Config
        })
        .map(|(name, _)| name.as_str())
        .collect();
    let mut detail = format!("by `cvmtune tune`, at {:.0}", tuned.tuned_at);
    if !overridden.is_empty() {
        detail += &format!("; the config overrides {}", overridden.join(", "));
    }
    Some(Finding::ok("tuned", detail))
}
