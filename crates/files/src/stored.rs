//! The files that cvmtune keeps. Each has a version, and is replaced whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::input;

const LIMIT_BYTES: u64 = 1 << 20;

/// Notices when a file is written, replaced or deleted.
#[derive(Default)]
pub struct Watch {
    /// The file's inode and change time at the last check.
    seen: Option<(u64, i64, i64)>,
}

impl Watch {
    pub fn has_changed(&mut self, path: &Path) -> bool {
        let file = path.metadata().ok();
        let identity = file.map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
        std::mem::replace(&mut self.seen, identity) != identity
    }
}

/// Reads a JSON file of the given version, or returns `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path, version: u64) -> Result<Option<T>> {
    let json = match input::read_text(path, LIMIT_BYTES) {
        Err(error) if input::is_missing(&error) => return Ok(None),
        read => read?,
    };
    let parse = || {
        let value: serde_json::Value = serde_json::from_str(&json)?;
        match value["version"].as_u64() {
            Some(found) if found == version => Ok(Some(serde_json::from_value(value)?)),
            Some(found) => bail!(
                "it has version {found} and this cvmtune reads version {version}; upgrade cvmtune"
            ),
            None => bail!("it has no version, so cvmtune did not write it"),
        }
    };
    parse().with_context(|| format!("cannot use {}", path.display()))
}

pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec_pretty(value)?)
}

/// Replaces a file atomically. The temporary name is fixed, so kills leave at most one behind.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
            bail!("it is not a file's path");
        };
        fs::create_dir_all(dir)?;
        let _ = fs::remove_file(path.with_added_extension("new"));
        let mut file = tempfile::Builder::new()
            .prefix(name)
            .rand_bytes(0)
            .suffix(".new")
            .tempfile_in(dir)?;
        file.write_all(contents)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(File::open(dir)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
