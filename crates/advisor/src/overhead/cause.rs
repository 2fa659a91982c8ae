//! The causes of overhead. Their names are JSON values and metric labels.

use serde::{Deserialize, Serialize};

use crate::advice::Item;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Wakeups,
    PageFaults,
    BounceCopies,
    StorageWait,
    Steal,
    CoreWait,
    Translation,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Wakeups,
        Self::PageFaults,
        Self::BounceCopies,
        Self::StorageWait,
        Self::Steal,
        Self::CoreWait,
        Self::Translation,
    ];

    /// These come on top of the CPU time, and with it make the whole.
    pub const WAITS: [Self; 4] = [
        Self::Wakeups,
        Self::StorageWait,
        Self::Steal,
        Self::CoreWait,
    ];

    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    pub const fn label(self) -> &'static str {
        self.words().1
    }

    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Wakeups => ("wakeups", "waking vCPUs"),
            Self::PageFaults => ("page_faults", "page faults"),
            Self::BounceCopies => ("bounce_copies", "bounce copies"),
            Self::StorageWait => ("storage_wait", "waiting for storage"),
            Self::Steal => ("steal", "steal"),
            Self::CoreWait => ("core_wait", "waiting for a core"),
            Self::Translation => ("translation", "address translation"),
        }
    }

    /// The items of advice that can lower it.
    pub fn items(self) -> &'static [Item] {
        match self {
            Self::Wakeups => &[Item::HaltPolling, Item::IoMethod],
            Self::PageFaults => &[Item::Allocator, Item::HugePages],
            Self::BounceCopies => &[Item::SharedBuffers, Item::WorkMem],
            Self::StorageWait => &[Item::SharedBuffers, Item::WorkMem, Item::DmCrypt],
            Self::Translation => &[Item::HugePages],
            Self::Steal | Self::CoreWait => &[],
        }
    }

    /// What can lower it, in a few words.
    pub fn remedy(self) -> String {
        match self {
            Self::Steal => "a quieter host, or dedicated cores".into(),
            Self::CoreWait => "less work at once, or more vCPUs".into(),
            _ => Vec::from_iter(self.items().iter().map(|it| it.as_str())).join(", "),
        }
    }
}
