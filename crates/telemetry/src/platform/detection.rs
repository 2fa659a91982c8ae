//! The result of detection.

use serde::{Deserialize, Serialize};

/// What encrypts this guest's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Technology {
    None,
    Sev,
    SevEs,
    SevSnp,
    Tdx,
}

impl Technology {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Sev => "sev",
            Self::SevEs => "sev-es",
            Self::SevSnp => "sev-snp",
            Self::Tdx => "tdx",
        }
    }

    pub fn is_confidential(self) -> bool {
        self != Self::None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    /// A source reports the active state. This is not attestation.
    Confirmed,
    /// The sources report only what the CPU could do.
    Probable,
}

impl Certainty {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Confirmed => "confirmed",
            Self::Probable => "probable",
        }
    }
}

/// One thing that was looked at, and what it showed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub source: String,
    pub finding: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detection {
    pub technology: Technology,
    pub certainty: Certainty,
    pub evidence: Vec<Evidence>,
    /// The size of one L3 instance, as the CPU or hypervisor reports it. A guest may get far less.
    pub l3_reported_bytes: Option<u64>,
    pub sgx_epc_bytes: u64,
}
