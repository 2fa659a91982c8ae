//! Finds whether guarded mode can work, and what the guard has done.

use super::{Finding, INSTALL_FIX, PRELOAD_FIX};
use cvmtune_client::extension::{Extension, ExtensionState, Guard};
use cvmtune_report::text;

/// A search costs time before its plan saves any.
const TOLERATED_LOSS_SECONDS: f64 = 60.0;

pub fn examine(extension: &Extension) -> Vec<Finding> {
    let switched_off = (extension.enabled == Some(false)).then(|| {
        Finding::warning(
            "enabled",
            "cvmtune.enabled is off, so every plan is stock",
            "ALTER SYSTEM SET cvmtune.enabled = on; then SELECT pg_reload_conf();",
        )
    });
    [
        switched_off,
        of_guard(extension),
        of_trials(extension),
        of_room(extension),
        of_lost_winners(extension),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Describes the guard on one line, for `cvmtune status`.
pub fn summary(extension: &Extension) -> String {
    let note = match (obstacle(extension), extension.enabled, extension.state) {
        (Some((cause, _)), ..) => Some(format!("cannot work, as {cause}")),
        (_, Some(false), _) => Some("cvmtune.enabled is off".into()),
        (.., ExtensionState::NotCreated) => {
            Some("unknown until CREATE EXTENSION cvmtune in this connection's database".into())
        }
        (.., ExtensionState::None) => Some("the extension has no parameters".into()),
        _ => (extension.guarding_mode().is_none())
            .then(|| "neither the server nor any role or database uses this mode".into()),
    };
    let parts: Vec<_> = note
        .into_iter()
        .chain(extension.guard.as_ref().map(totals))
        .collect();
    parts.join("; ")
}

fn of_guard(extension: &Extension) -> Option<Finding> {
    match (obstacle(extension), extension.guarding_mode()) {
        (Some((cause, fix)), Some(mode)) => Some(Finding::failed(
            "guard",
            format!("cvmtune.mode = {mode} cannot work, as {cause}"),
            fix,
        )),
        // If the library is not loaded, the `preload` finding already reports that.
        (Some((cause, fix)), None) => extension.enabled.map(|_| {
            Finding::warning(
                "guard",
                format!("guarded mode would not work, as {cause}"),
                fix,
            )
        }),
        (None, _) => extension
            .guard
            .map(|_| Finding::ok("guard", summary(extension))),
    }
}

/// Nothing is saved while the search goes on, or while its plans wait for the DBA.
fn of_trials(extension: &Extension) -> Option<Finding> {
    let is_settled = |it: &&Guard| it.trying + it.recommended.unwrap_or(0) == 0;
    let guard = (extension.guard.as_ref().filter(is_settled))
        .filter(|_| extension.modes.contains("guarded"))?;
    let [saved, lost] = [guard.saved_seconds, guard.lost_seconds].map(text::number);
    (guard.lost_seconds > guard.saved_seconds + TOLERATED_LOSS_SECONDS).then(|| {
        Finding::warning(
            "trials",
            format!("trials have taken {lost} s since PostgreSQL started, and adopted plans have saved {saved} s"),
            "cvmtune queries shows where; if this lasts, lower cvmtune.replay_cpu_share or set cvmtune.max_trials = 0",
        )
    })
}

fn of_lost_winners(extension: &Extension) -> Option<Finding> {
    let lost = extension.guard?.lost_winners.filter(|&count| count > 0)?;
    Some(Finding::warning(
        "winners",
        format!(
            "the winner of {} can no longer be planned, so the stock plan runs",
            text::count(lost as usize, "statement", "statements")
        ),
        "cvmtune.history shows which, and since when; restore the index that it used, or run SELECT cvmtune.reset(QUERYID) for a new search",
    ))
}

fn of_room(extension: &Extension) -> Option<Finding> {
    let guard = (extension.guard.as_ref()).filter(|_| extension.guarding_mode().is_some())?;
    (guard.evictions > 0).then(|| {
        let dropped = text::count(guard.evictions as usize, "time", "times");
        Finding::warning(
            "room",
            format!("the guard has dropped a statement, verdict, sample or text for lack of room {dropped} since PostgreSQL started"),
            "if the count keeps growing, raise cvmtune.max_statements and cvmtune.max_verdicts, and restart",
        )
    })
}

/// Returns what keeps the guard from working, and the fix.
fn obstacle(extension: &Extension) -> Option<(&'static str, &'static str)> {
    match extension.state {
        ExtensionState::NotInstalled => Some((
            "the extension is not installed",
            INSTALL_FIX,
        )),
        ExtensionState::NotPreloaded => Some(("the extension is not preloaded", PRELOAD_FIX)),
        ExtensionState::Live | ExtensionState::Holding | ExtensionState::None if extension.guard.is_none() => {
            Some(("the extension is loaded by each session, not by the server", PRELOAD_FIX))
        }
        _ => extension.lacks_query_ids.then_some((
            "compute_query_id is off",
            "set compute_query_id = auto for the server, role or database that has it off, and reload",
        )),
    }
}

fn totals(guard: &Guard) -> String {
    let counts: Vec<_> = (guard.statements())
        .filter(|&(_, count)| count > 0)
        .map(|(verdict, count)| format!("{count} {verdict}"))
        .collect();
    if counts.is_empty() && guard.trials == 0 {
        return "no statements yet".into();
    }
    let counts = Some(counts.join(", ")).filter(|counts| !counts.is_empty());
    let counts = counts.as_deref().unwrap_or("no statements");
    let [saved, lost] = [guard.saved_seconds, guard.lost_seconds].map(text::number);
    let trials = text::count(guard.trials as usize, "trial", "trials");
    format!("{counts}; {saved} s saved, {lost} s spent on {trials}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_puts_what_stops_the_guard_before_its_totals() {
        let mut synthetic = Extension {
            state: ExtensionState::Live,
            enabled: Some(true),
            modes: ["guarded".into()].into(),
            lacks_query_ids: false,
            guard: Some(Guard {
                adopted: 2,
                stock: 5,
                trials: 31,
                saved_seconds: 12.34,
                lost_seconds: 0.5,
                ..Guard::default()
            }),
        };
        let totals = "2 adopted, 5 stock; 12.3 s saved, 0.500 s spent on 31 trials";
        assert_eq!(summary(&synthetic), totals);
        assert!(of_trials(&synthetic).is_none());
        let mut losing = synthetic.clone();
        losing.guard.as_mut().unwrap().lost_seconds = 73.0;
        assert!(of_trials(&losing).is_some());
        losing.modes = ["recommend".into()].into();
        assert!(of_trials(&losing).is_none() && of_lost_winners(&losing).is_none());
        losing.guard.as_mut().unwrap().lost_winners = Some(1);
        assert!(of_lost_winners(&losing).is_some());
        assert!(of_room(&losing).is_none());
        losing.guard.as_mut().unwrap().evictions = 3;
        assert!(of_room(&losing).is_some());
        synthetic.enabled = Some(false);
        assert_eq!(
            summary(&synthetic),
            format!("cvmtune.enabled is off; {totals}")
        );
    }
}
