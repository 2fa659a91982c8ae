//! The things that are advised on. Their names are arguments, JSON values and metric labels.

use std::fmt;

use cvmtune_client::settings::advised::Advised;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    BouncePool,
    HugePages,
    HaltPolling,
    Allocator,
    SharedBuffers,
    WorkMem,
    DmCrypt,
    UnacceptedMemory,
    ClockSource,
    IoMethod,
    CostUnits,
}

impl Item {
    pub const ALL: [Self; 11] = [
        Self::BouncePool,
        Self::HugePages,
        Self::HaltPolling,
        Self::Allocator,
        Self::SharedBuffers,
        Self::WorkMem,
        Self::DmCrypt,
        Self::UnacceptedMemory,
        Self::ClockSource,
        Self::IoMethod,
        Self::CostUnits,
    ];

    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    /// The change in a few words, which can follow "to".
    pub fn action(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::BouncePool => ("bounce_pool", "make room in the bounce buffer pool"),
            Self::HugePages => ("huge_pages", "put shared_buffers on huge pages"),
            Self::HaltPolling => ("halt_polling", "keep idle vCPUs from halting at once"),
            Self::Allocator => ("allocator", "let backends keep the memory that they free"),
            Self::SharedBuffers => ("shared_buffers", "keep re-read pages in shared_buffers"),
            Self::WorkMem => ("work_mem", "keep sorts and hashes from spilling"),
            Self::DmCrypt => ("dm_crypt", "bypass dm-crypt's workqueues"),
            Self::UnacceptedMemory => ("unaccepted_memory", "accept all memory at boot"),
            Self::ClockSource => ("clock_source", "spend less time reading the clock"),
            Self::IoMethod => ("io_method", "read without handing over to I/O workers"),
            Self::CostUnits => ("cost_units", "measure the planner's cost units"),
        }
    }

    /// The item whose change includes this setting.
    pub fn of_setting(setting: Advised) -> Self {
        match setting {
            Advised::HugePages => Self::HugePages,
            Advised::SharedBuffers => Self::SharedBuffers,
            Advised::WorkMem => Self::WorkMem,
            Advised::IoMethod => Self::IoMethod,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
