//! The stored profile.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::warn;

use crate::calibrate::Profile;
use crate::platform::Hardware;
use crate::{input, stored};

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
    stored::write(&profile_path(state_dir), profile)
}
