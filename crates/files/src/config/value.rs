//! Checks config values as they are read, so that an error can name the line.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{Deserialize, Deserializer, Error};

/// Refuses a relative path, which the service and `cvmtune doctor` would resolve differently.
pub fn absolute_path<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    let path = PathBuf::deserialize(input)?;
    if path.is_absolute() {
        Ok(Some(path))
    } else {
        Err(Error::custom("write the whole path, starting with /"))
    }
}

pub fn duration<'de, D: Deserializer<'de>, const LEAST_MS: u64, const MOST_MS: u64>(
    input: D,
) -> Result<Duration, D::Error> {
    let (least, most) = (
        Duration::from_millis(LEAST_MS),
        Duration::from_millis(MOST_MS),
    );
    let duration: Option<Duration> = humantime_serde::deserialize(input).ok();
    duration
        .filter(|duration| (least..=most).contains(duration))
        .ok_or_else(|| {
            let [least, most] = [least, most].map(humantime::format_duration);
            Error::custom(format!(
                "write a time with its unit, from \"{least}\" to \"{most}\""
            ))
        })
}

pub fn size<'de, D: Deserializer<'de>, const LEAST: u64, const MOST: u64>(
    input: D,
) -> Result<u64, D::Error> {
    let bytes = ByteSize::deserialize(input).ok().map(|size| size.0);
    bytes
        .filter(|bytes| (LEAST..=MOST).contains(bytes))
        .ok_or_else(|| {
            Error::custom(format!(
                "write a size from \"{}\" to \"{}\", in quotes and with its unit",
                ByteSize(LEAST),
                ByteSize(MOST)
            ))
        })
}

pub fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let share = f64::deserialize(input)
        .ok()
        .filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| Error::custom("write a share from 0 to 1, such as 0.25"))
}
