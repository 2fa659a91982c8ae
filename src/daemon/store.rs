//! Stores and loads the machine profile and the tuned parameters.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tracing::warn;

use cvmtune_calibrate::{Profile, Tuned};
use cvmtune_files::{input, stored};
use cvmtune_telemetry::platform::Hardware;

pub fn profile_path(state_dir: &Path) -> PathBuf {
    state_dir.join("profile.json")
}

pub fn read_profile(path: &Path) -> Result<Profile> {
    let json = input::read_text(path, Profile::LIMIT_BYTES)?;
    Profile::parse(&json).with_context(|| format!("cannot use {}", path.display()))
}

/// Returns the stored profile, if it is undamaged and from this hardware.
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
            // The file may be a later release's, so the next sweep must not overwrite it.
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

pub fn read_profile_of_this_machine(state_dir: &Path) -> Option<Profile> {
    let profile = read_profile(&profile_path(state_dir)).ok();
    profile.filter(|it| it.hardware.difference(&Hardware::here()).is_none())
}

pub fn save_profile(state_dir: &Path, profile: &Profile) -> Result<()> {
    stored::write(&profile_path(state_dir), profile)
}

#[derive(Serialize, Deserialize)]
struct TunedFile {
    #[serde(flatten)]
    tuned: Tuned,
    hardware: Hardware,
}

pub fn tuned_path(state_dir: &Path) -> PathBuf {
    state_dir.join("tuned.json")
}

/// Stores the tuned parameters with this machine's identity.
pub fn save_tuned(state_dir: &Path, tuned: &Tuned) -> Result<()> {
    tuned
        .check()
        .context("the tuned parameters are not stored")?;
    let file = TunedFile {
        tuned: *tuned,
        hardware: Hardware::here(),
    };
    stored::write(&tuned_path(state_dir), &file)
}

/// Returns `None` if nothing is stored, and an error for a damaged file or other hardware.
pub fn load_tuned(state_dir: &Path) -> Result<Option<Tuned>> {
    let path = tuned_path(state_dir);
    let Some(TunedFile { tuned, hardware }) = stored::read(&path, Tuned::VERSION)? else {
        return Ok(None);
    };
    (tuned.check()).with_context(|| format!("cannot use {}", path.display()))?;
    if let Some(change) = hardware.difference(&Hardware::here()) {
        bail!("{} was tuned on other hardware: {change}", path.display());
    }
    Ok(Some(tuned))
}

pub fn clear_tuned(state_dir: &Path) -> Result<()> {
    let path = tuned_path(state_dir);
    match fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot delete {}", path.display())),
    }
}
