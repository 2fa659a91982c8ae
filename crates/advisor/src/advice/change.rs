//! An advised change: its steps, its gain and its risk.

use cvmtune_client::settings::advised::Advised;
use serde::Serialize;

use super::{Gain, Trial};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    pub steps: Vec<Step>,
    pub gain: Gain,
    pub risk: String,
    pub takes_effect: Effect,
    /// Why `--apply` takes none of the steps, though some are of a kind that it can take.
    pub refusal: Option<String>,
    /// What `--verify` tries in the change's place, if it can be tried.
    pub trial: Option<Trial>,
    /// Whether the steps take the item back, as it is in use and can do harm here.
    pub is_withdrawal: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Step {
    /// A drop-in file of cvmtune's own.
    WriteFile {
        path: String,
        text: String,
    },
    AlterSystem {
        setting: Advised,
        value: String,
    },
    /// A command for the administrator. cvmtune never runs it.
    Run {
        command: String,
    },
    ByHand {
        text: String,
    },
}

/// What has to happen before a change takes effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    AtOnce,
    Reload,
    Restart,
    /// It restarts PostgreSQL too, which is all that the JSON says.
    #[serde(rename = "restart")]
    RestartOfPatroni,
    Boot,
}

impl Change {
    pub(super) fn new(
        steps: impl IntoIterator<Item = Step>,
        takes_effect: Effect,
        gain: Gain,
        risk: impl Into<String>,
    ) -> Self {
        Self {
            steps: steps.into_iter().collect(),
            gain,
            risk: risk.into(),
            takes_effect,
            refusal: None,
            trial: None,
            is_withdrawal: false,
        }
    }

    pub(super) fn withdrawal(steps: Vec<Step>, takes_effect: Effect, risk: &str) -> Self {
        let gain = Gain::without_figure("This avoids that harm, and makes nothing faster.");
        Self {
            is_withdrawal: true,
            ..Self::new(steps, takes_effect, gain, risk)
        }
    }

    pub fn can_be_applied(&self) -> bool {
        self.refusal.is_none() && self.steps.iter().any(Step::is_automatic)
    }
}

impl Step {
    pub(super) fn by_hand(text: impl Into<String>) -> Self {
        Self::ByHand { text: text.into() }
    }

    pub(super) fn run(command: impl Into<String>) -> Self {
        Self::Run {
            command: command.into(),
        }
    }

    pub(super) fn alter(setting: Advised, value: impl Into<String>) -> Self {
        Self::AlterSystem {
            setting,
            value: value.into(),
        }
    }

    pub(super) fn boot_with(parameter: &str) -> Self {
        Self::by_hand(format!(
            "Add {parameter} to the kernel's command line, in the boot loader's configuration."
        ))
    }

    /// Whether `--apply` can take this step.
    pub fn is_automatic(&self) -> bool {
        matches!(self, Self::WriteFile { .. } | Self::AlterSystem { .. })
    }
}

impl Effect {
    pub fn needs(self) -> &'static str {
        match self {
            Self::AtOnce => "takes effect at once",
            Self::Reload => "needs a reload",
            Self::Restart => "needs a restart of PostgreSQL",
            Self::RestartOfPatroni => "needs a restart of Patroni itself",
            Self::Boot => "needs a boot",
        }
    }
}
