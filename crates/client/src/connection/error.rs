//! An error from libpq or from the server.

use std::fmt;

#[derive(Debug)]
pub struct Error {
    /// The SQLSTATE, if the server refused a statement.
    pub code: Option<String>,
    pub message: String,
    /// The server's detail and hint.
    pub(super) details: Vec<String>,
}

impl Error {
    /// Joins the lines of a message, of which libpq writes several.
    pub fn new(message: impl AsRef<str>) -> Self {
        Self {
            code: None,
            message: Vec::from_iter(message.as_ref().trim().lines().map(str::trim)).join("; "),
            details: Vec::new(),
        }
    }

    /// Whether the SQLSTATE is this code, or is in this class.
    pub fn is(&self, prefix: &str) -> bool {
        (self.code.as_ref()).is_some_and(|code| code.starts_with(prefix))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        (self.details.iter()).try_for_each(|detail| write!(f, "; {detail}"))
    }
}

impl std::error::Error for Error {}
