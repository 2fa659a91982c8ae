//! Builds the metrics of the extension and its guard.

use super::exposition::Exposition;
use cvmtune_client::extension::{Extension, ExtensionState, Guard, MODES};

pub fn render(out: &mut Exposition, extension: &Extension) {
    let mut family = out.family(
        "extension_state",
        "1 for the extension's state, and 0 for the others.",
    );
    for state in ExtensionState::ALL {
        family.series(
            &[("state", state.as_str())],
            f64::from(state == extension.state),
        );
    }
    if let Some(enabled) = extension.enabled {
        out.single(
            "extension_enabled",
            "1 while cvmtune.enabled is on.",
            f64::from(enabled),
        );
        let mut family = out.family(
            "extension_mode",
            "1 for each cvmtune.mode that the server, a role or a database has.",
        );
        for mode in MODES {
            family.series(&[("mode", mode)], f64::from(extension.modes.contains(mode)));
        }
        out.single(
            "extension_query_ids",
            "0 while compute_query_id is off, which stops the guard.",
            f64::from(!extension.lacks_query_ids),
        );
    }
    if let Some(totals) = &extension.guard {
        guard(out, totals);
    }
}

fn guard(out: &mut Exposition, totals: &Guard) {
    let mut family = out.family(
        "guard_statements",
        "Statements that the guard knows, by verdict.",
    );
    for (verdict, count) in totals.statements() {
        family.series(&[("verdict", verdict)], count as f64);
    }
    for (name, help, value) in [
        (
            "guard_pinned_statements",
            "Statements whose plan is pinned.",
            totals.pinned as f64,
        ),
        (
            "guard_trials_running",
            "1 while a worker is replaying a statement.",
            totals.trials_running as f64,
        ),
        (
            "guard_trials_total",
            "Replayed runs of a plan on trial.",
            totals.trials as f64,
        ),
        (
            "guard_evictions_total",
            "Verdicts dropped to make room.",
            totals.evictions as f64,
        ),
        (
            "guard_saved_seconds_total",
            "Time saved, against the stock plans' earlier runs.",
            totals.saved_seconds,
        ),
        (
            "guard_lost_seconds_total",
            "Time that replays have taken in the background.",
            totals.lost_seconds,
        ),
    ] {
        out.single(name, help, value);
    }
}
