//! What a change gains, and where the figure comes from.

use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Gain {
    /// How many times as fast the work that `text` names gets, where there is a figure.
    pub speedup: Option<f64>,
    pub basis: Basis,
    pub text: String,
}

/// Where a gain's figure comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// `--verify` measured it on this machine.
    Verified,
    /// It is worked out from this machine's probes or this server's statistics.
    Estimated,
    /// It was measured on another machine.
    Elsewhere,
    /// There is no figure.
    None,
}

impl Gain {
    pub(super) fn new(basis: Basis, speedup: Option<f64>, text: impl Into<String>) -> Self {
        Self {
            speedup,
            basis,
            text: text.into(),
        }
    }

    pub(super) fn without_figure(text: impl Into<String>) -> Self {
        Self::new(Basis::None, None, text)
    }
}
