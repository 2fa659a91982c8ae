//! Names the settings that `cvmtune advise` advises on.

use serde::{Deserialize, Serialize};

use super::statement;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Advised {
    HugePages,
    SharedBuffers,
    WorkMem,
    IoMethod,
}

impl Advised {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HugePages => "huge_pages",
            Self::SharedBuffers => "shared_buffers",
            Self::WorkMem => "work_mem",
            Self::IoMethod => "io_method",
        }
    }

    /// The statement that sets it, or resets it if there is no value.
    pub fn statement(self, value: Option<&str>) -> String {
        statement(self.as_str(), value)
    }
}
