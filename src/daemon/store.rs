//! The files that the daemon keeps. Each is replaced whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::warn;

use crate::calibrate::Profile;
use crate::input;
use crate::platform::Hardware;

pub fn profile_path(state_dir: &Path) -> PathBuf {
    state_dir.join("profile.json")
}

pub fn read_profile(path: &Path) -> Result<Profile> {
    let json = input::read_text(path, Profile::LIMIT_BYTES)?;
    Profile::parse(&json).with_context(|| format!("cannot use {}", path.display()))
}

/// The stored profile, if it is whole and from this hardware.
pub fn restore_profile(state_dir: &Path, hardware: &Hardware) -> Option<Profile> {
    let path = profile_path(state_dir);
    match read_profile(&path) {
        Ok(profile) => match profile.hardware.difference(hardware) {
            None => return Some(profile),
            Some(change) => {
                warn!("the hardware has changed ({change}), so the stored profile is dropped")
            }
        },
        Err(error) if input::is_missing(&error) => {}
        Err(error) => {
            // It may be a later release's, so the next sweep must not overwrite it.
            let mut aside = path.with_added_extension("unreadable");
            if aside.exists() {
                aside.add_extension(jiff::Timestamp::now().as_millisecond().to_string());
            }
            match fs::rename(&path, &aside) {
                Ok(()) => warn!("{error:#}; it is kept as {}", aside.display()),
                Err(_) => warn!("{error:#}"),
            }
        }
    }
    None
}

pub fn save_profile(state_dir: &Path, profile: &Profile) -> Result<()> {
    replace(
        &profile_path(state_dir),
        &serde_json::to_vec_pretty(profile)?,
    )
}

/// The temporary file has a fixed name, so that a kill in mid-write leaves at most one behind.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
            anyhow::bail!("it is not a file's path");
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
