//! Why a source has no reading, and what the operator can do about it.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Json", into = "Json")]
pub struct Unavailable {
    pub cause: String,
    /// The fix is absent where nothing can be done, as on a machine with no PMU.
    pub fix: Option<Fix>,
}

impl Unavailable {
    pub fn new(cause: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self {
            cause: cause.into(),
            fix: Some(fix.into()),
        }
    }

    pub fn without_fix(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: None,
        }
    }
}

/// What the operator can do. Code decides by the variant, and the text is only for people.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Fix {
    /// The process lacks a privilege that the service or sudo would give it.
    GainPrivilege(String),
    Other(String),
}

impl Fix {
    pub(super) const USE_SUDO: &str = "run as the cvmtune service or with sudo";

    /// Advises the service or sudo, followed by any `alternatives`.
    pub fn gain_privilege(alternatives: &str) -> Self {
        Self::GainPrivilege(format!("{}{alternatives}", Self::USE_SUDO))
    }
}

impl<T: Into<String>> From<T> for Fix {
    fn from(text: T) -> Self {
        Self::Other(text.into())
    }
}

impl Deref for Fix {
    type Target = str;

    fn deref(&self) -> &str {
        let (Self::GainPrivilege(text) | Self::Other(text)) = self;
        text
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self)
    }
}

/// The released JSON, in which the fix is a string. Older releases ignore `needs_privilege`.
#[derive(Serialize, Deserialize)]
struct Json {
    cause: String,
    fix: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    needs_privilege: bool,
}

impl From<Json> for Unavailable {
    fn from(json: Json) -> Self {
        let variant = if json.needs_privilege {
            Fix::GainPrivilege
        } else {
            Fix::Other
        };
        Self {
            cause: json.cause,
            fix: json.fix.map(variant),
        }
    }
}

impl From<Unavailable> for Json {
    fn from(Unavailable { cause, fix }: Unavailable) -> Self {
        Self {
            cause,
            needs_privilege: matches!(fix, Some(Fix::GainPrivilege(_))),
            fix: fix.as_deref().map(Into::into),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variant_survives_json_and_other_releases_are_read() {
        let read = |json: &str| serde_json::from_str::<Unavailable>(json).unwrap();
        let denied = Unavailable::new("denied", Fix::gain_privilege(""));
        let json = serde_json::to_value(&denied).unwrap();
        assert_eq!(json["fix"], Fix::USE_SUDO);
        assert_eq!(read(&json.to_string()), denied);
        for json in [
            r#"{"cause":"c","fix":"f"}"#,
            r#"{"cause":"c","fix":"f","later":1}"#,
        ] {
            assert_eq!(read(json), Unavailable::new("c", "f"));
        }
    }
}
