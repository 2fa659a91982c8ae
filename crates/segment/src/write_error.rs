//! Why the segment or its lock cannot be written, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use cvmtune_model::OutOfRange;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(
        "another cvmtune daemon{} holds {}; stop it, or give this one another --segment",
        .pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default(),
        .lock.display()
    )]
    Locked { lock: PathBuf, pid: Option<u32> },
    #[error(
        "{} is {kind} that cvmtune did not make, so it is left alone; \
         give --segment the path of a new file, or remove this one",
        .path.display()
    )]
    Foreign { path: PathBuf, kind: &'static str },
    #[error("{0:?} does not name a file; give --segment a path such as /run/cvmtune/parameters")]
    NoFileName(PathBuf),
    #[error("not published: {0}")]
    Value(OutOfRange),
    #[error(
        "cannot {action} {}: {cause}; give --segment a path in a directory that this user owns",
        .path.display()
    )]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
}

impl WriteError {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Io {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}
