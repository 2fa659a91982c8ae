//! Words the steps for a server that Patroni runs. Patroni starts the server, hands it its own
//! environment, and keeps its settings for all members.

use super::{Change, Effect, Step};

pub const SWITCH_OVER_FIRST: &str =
    "That stops PostgreSQL on this member, so on the leader, switch over first.";

pub fn is_its_unit(unit: &str) -> bool {
    unit.contains("patroni")
}

/// The step that gives PostgreSQL a changed environment of Patroni's.
pub fn restart(unit: Option<&str>) -> Step {
    let how = match unit {
        Some(unit) => {
            format!("Run `systemctl daemon-reload`, and then `systemctl restart {unit}`.")
        }
        None => "Restart Patroni itself.".into(),
    };
    Step::by_hand(format!(
        "{how} {SWITCH_OVER_FIRST} `patronictl restart` alone keeps the old environment; \
         a paused cluster needs it afterwards."
    ))
}

/// Moves a change's settings into Patroni's configuration, as ALTER SYSTEM would override that on one member.
pub fn adapt(change: &mut Change) {
    let mut has_setting = false;
    for step in &mut change.steps {
        if let Step::AlterSystem { setting, value } = step {
            let setting = setting.as_str();
            *step = Step::run(format!(
                "patronictl -c FILE edit-config --pg {setting}={value}"
            ));
            has_setting = true;
        }
    }
    if !has_setting {
        return;
    }
    let then = match change.takes_effect {
        Effect::Restart => " Then restart each with `patronictl restart`.",
        _ => "",
    };
    change.steps.push(Step::by_hand(format!(
        "Patroni gives the setting to every member, so first check that it suits their machines too.{then}"
    )));
    let managed = "Patroni manages the server's settings";
    change.refusal = Some(match change.refusal.take() {
        Some(why) => format!("{managed}, and {why}"),
        None => managed.into(),
    });
}
