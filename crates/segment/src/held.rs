//! The result of a reader's latest read, and whether its parameters are still fit to plan with.

use std::time::Duration;

use cvmtune_model::cost::PriceTable;
use cvmtune_model::{Parameters, Units};

use crate::{Heartbeat, LIVE_WITHIN, Resource, Snapshot};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SegmentState {
    Live(Parameters),
    Holding(Parameters),
    None,
}

impl SegmentState {
    pub const fn as_str(&self) -> &'static str {
        match self {
            Self::Live(_) => "live",
            Self::Holding(_) => "holding",
            Self::None => "none",
        }
    }

    pub const fn parameters(self) -> Option<Parameters> {
        match self {
            Self::Live(parameters) | Self::Holding(parameters) => Some(parameters),
            Self::None => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Held {
    /// The last valid copy, from the latest read or an earlier one.
    pub(crate) snapshot: Option<Snapshot>,
    /// Why the latest read failed, if it did.
    pub(crate) fault: Option<String>,
}

impl Held {
    /// The age of the last valid copy's heartbeat.
    pub fn age(&self, now: &Heartbeat) -> Option<Duration> {
        Some(self.snapshot.as_ref()?.heartbeat.age_at(now))
    }

    pub fn state(&self, now: &Heartbeat, max_age: Duration) -> SegmentState {
        let Some(snapshot) = &self.snapshot else {
            return SegmentState::None;
        };
        let age = snapshot.heartbeat.age_at(now);
        if self.fault.is_none() && age < LIVE_WITHIN {
            SegmentState::Live(snapshot.contents.parameters)
        } else if age < max_age {
            SegmentState::Holding(snapshot.contents.parameters)
        } else {
            SegmentState::None
        }
    }

    /// The cost units of the last valid copy, whatever its age.
    pub fn units(&self) -> Units {
        self.snapshot
            .map(|snapshot| snapshot.contents.units)
            .unwrap_or_default()
    }

    /// What the machine was short of in the last valid copy, whatever its age.
    pub fn pressure(&self) -> Option<Resource> {
        self.snapshot.as_ref()?.contents.pressure
    }

    /// The price table of the last valid copy, whatever its age.
    pub fn table(&self) -> Option<PriceTable> {
        self.snapshot.as_ref()?.contents.table
    }

    /// Why `state` is not live.
    pub fn reason(&self, state: &SegmentState) -> Option<String> {
        let cause = match (&self.fault, &self.snapshot) {
            (Some(fault), _) => fault,
            (None, Some(_)) => "the daemon's heartbeat has stopped; start the daemon",
            (None, None) => "the segment has not been read yet",
        };
        match state {
            SegmentState::Live(_) => None,
            SegmentState::None if self.snapshot.is_some() => Some(format!(
                "the last parameters are older than cvmtune.max_age, and {cause}"
            )),
            _ => Some(cause.to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::tests::sample;

    fn state(fault: Option<&str>, age_seconds: u64, max_age_seconds: u64) -> &'static str {
        let held = Held {
            snapshot: Some(sample()),
            fault: fault.map(str::to_owned),
        };
        let mut now = sample().heartbeat;
        now.boot_ns += age_seconds * 1_000_000_000;
        held.state(&now, Duration::from_secs(max_age_seconds))
            .as_str()
    }

    #[test]
    fn the_states_change_at_their_limits() {
        assert_eq!(state(None, 29, 100), "live");
        assert_eq!(state(None, 30, 100), "holding");
        assert_eq!(state(None, 99, 100), "holding");
        assert_eq!(state(None, 100, 100), "none");
        assert_eq!(state(Some("gone"), 0, 100), "holding");
    }

    #[test]
    fn a_max_age_of_zero_only_forbids_holding() {
        assert_eq!(state(None, 29, 0), "live");
        assert_eq!(state(Some("gone"), 0, 0), "none");
    }
}
