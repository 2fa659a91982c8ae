//! Moves the server towards the recommended settings in small steps, for the daemon.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use cvmtune_model::{Setting, Units};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::backup::Backup;
use super::{Change, InForce, Overrides, Source, server, spelled, targets};
use crate::connection::Client;

const MAX_STEP_RATIO: f64 = 1.5;
const DEAD_BAND: f64 = 1.25;
const MIN_RELOAD_INTERVAL: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fed {
    /// Each change comes with its reason.
    pub changes: Vec<(Change, String)>,
    pub left_alone: BTreeSet<Setting>,
    /// The reason that the set would not take effect whole, in which case nothing moved.
    pub refusal: Option<String>,
}

pub fn feed(client: &mut Client, units: Units, state_dir: &Path) -> Result<Fed> {
    server::check_alterable(client, false)?;
    let mut backup = Backup::open(state_dir, client)?;
    backup.undo_interrupted(client)?;
    let in_force = server::in_force(client)?;
    in_force.check_anchor()?;
    let mut left_alone = backup.others_changes()?;
    left_alone.extend(
        in_force
            .settings
            .iter()
            .filter(|(_, current)| current.source != Source::Configuration)
            .map(|(setting, _)| setting),
    );

    let is_due = backup
        .changed_at()
        .is_none_or(|then| Timestamp::now().duration_since(then).abs() >= MIN_RELOAD_INTERVAL);
    let refusal = Overrides::read(client, units, &in_force)?.refusal(false);
    let changes = if is_due && refusal.is_none() {
        steps(units, &in_force, &left_alone)
    } else {
        Vec::new()
    };
    if !changes.is_empty() {
        let plain: Vec<_> = changes.iter().map(|(change, _)| change.clone()).collect();
        backup.carry_out(client, &plain)?;
    }
    Ok(Fed {
        changes,
        left_alone,
        refusal,
    })
}

fn steps(
    units: Units,
    in_force: &InForce,
    left_alone: &BTreeSet<Setting>,
) -> Vec<(Change, String)> {
    const PAGES: [Setting; 2] = [Setting::SeqPageCost, Setting::RandomPageCost];
    // Moving one page cost alone could make a random page the cheaper.
    let is_held = |setting| {
        left_alone.contains(&setting)
            || PAGES.contains(&setting) && PAGES.iter().any(|page| left_alone.contains(page))
    };
    let targets = targets(units, in_force);
    let is_far = |setting: &Setting| {
        let values = targets.get(setting).zip(in_force.settings.get(setting));
        values.is_some_and(|(&target, now)| {
            target > now.value * DEAD_BAND || now.value > target * DEAD_BAND
        })
    };
    let step = |(&setting, &target): (&Setting, &f64)| {
        let now = in_force.settings.get(&setting)?.value;
        let is_far = is_far(&setting) || PAGES.contains(&setting) && PAGES.iter().any(is_far);
        (is_far && now > 0.0 && !is_held(setting)).then(|| {
            let next = target.clamp(now / MAX_STEP_RATIO, now * MAX_STEP_RATIO);
            let change = Change {
                setting,
                from: Some(spelled(setting, now)),
                to: Some(spelled(setting, next)),
            };
            (
                change,
                format!("the measured value is {}", spelled(setting, target)),
            )
        })
    };
    targets.iter().filter_map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::super::server::Current;
    use super::*;

    fn next(now: f64, measured_tuples: f64, left_alone: &[Setting]) -> Option<String> {
        let current = Current {
            value: now,
            least: 0.0,
            most: 5.0,
            source: Source::Configuration,
        };
        let in_force = InForce {
            cpu_tuple_cost: 0.01,
            is_anchor_overridden: false,
            settings: [(Setting::RandomPageCost, current)].into(),
        };
        let units = [(Setting::RandomPageCost, measured_tuples)]
            .into_iter()
            .collect();
        steps(units, &in_force, &left_alone.iter().copied().collect())
            .pop()?
            .0
            .to
    }

    #[test]
    fn a_step_is_bounded_and_stops_at_the_dead_band_and_the_servers_limit() {
        assert_eq!(next(4.0, 26.0, &[]).unwrap(), "2.67");
        assert_eq!(next(0.35, 26.0, &[]).unwrap(), "0.260");
        assert_eq!(next(0.3, 26.0, &[]), None);
        assert_eq!(next(3.5, 9000.0, &[]).unwrap(), "5.00");
        assert_eq!(next(4.0, 26.0, &[Setting::SeqPageCost]), None);
    }
}
