//! A finding is the verdict on one link.

use cvmtune_telemetry::sample::{Fix, Unavailable};
use serde::Serialize;

use crate::health::Link;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    /// This machine lacks the source, and nothing can be done.
    Absent,
    /// Parameters can reach PostgreSQL, but something could be better.
    Warning,
    /// Parameters do not reach PostgreSQL, or will not after a restart.
    Failed,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Absent => "absent",
            Self::Warning => "warning",
            Self::Failed => "failed",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub name: Link,
    pub state: Severity,
    /// What was found, or the cause.
    pub detail: String,
    pub fix: Option<Fix>,
}

impl Finding {
    pub fn ok(name: impl Into<Link>, detail: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            state: Severity::Ok,
            detail: detail.into(),
            fix: None,
        }
    }

    pub fn warning(name: impl Into<Link>, cause: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self {
            state: Severity::Warning,
            fix: Some(fix.into()),
            ..Self::ok(name, cause)
        }
    }

    pub fn failed(name: impl Into<Link>, cause: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self {
            state: Severity::Failed,
            ..Self::warning(name, cause, fix)
        }
    }

    pub fn unavailable(name: impl Into<Link>, why: &Unavailable) -> Self {
        let state = if why.fix.is_some() {
            Severity::Warning
        } else {
            Severity::Absent
        };
        Self {
            state,
            fix: why.fix.clone(),
            ..Self::ok(name, &why.cause)
        }
    }
}
