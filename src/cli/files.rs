//! The reports that a user asks for by name.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Before the run, which may take hours.
pub fn check_writable<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let check = |path: &Path| -> Result<File> {
        if path.exists() {
            return Ok(File::options().append(true).open(path)?);
        }
        let path = std::path::absolute(path)?;
        Ok(tempfile::tempfile_in(
            path.parent().context("it is not a file's path")?,
        )?)
    };
    for path in paths {
        check(path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

pub fn write(path: Option<&Path>, render: impl FnOnce() -> Result<String>) -> Result<()> {
    let Some(path) = path else {
        return Ok(());
    };
    fs::write(path, render()?).with_context(|| format!("cannot write {}", path.display()))
}
