//! The JSON documents that outlive a restart: the verdicts, which are also the export, and the notes.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Band, Record, StoredNotes};

const VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    version: u64,
    /// The major version, as query ids and plan shapes differ between versions.
    postgres_major: u32,
    pub system_identifier: String,
    pub verdicts: Vec<Record>,
}

impl Archive {
    pub const LIMIT_BYTES: usize = 256 << 20;

    pub fn new(postgres_major: u32, system_identifier: String, verdicts: Vec<Record>) -> Self {
        Self {
            version: VERSION,
            postgres_major,
            system_identifier,
            verdicts,
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self, String> {
        parse(json, "it is not what cvmtune.export_verdicts() gives")
    }

    /// Converts every record or fails. Pinned bands come last, as a pin blocks later inserts.
    pub fn bands(&self, postgres_major: u32) -> Result<Vec<Band>, String> {
        if self.postgres_major != postgres_major {
            return Err(format!(
                "it is from PostgreSQL {}, whose query ids differ",
                self.postgres_major
            ));
        }
        let mut bands = self
            .verdicts
            .iter()
            .map(Record::to_band)
            .collect::<Result<Vec<_>, _>>()?;
        bands.sort_by_key(|band| (band.is_pinned, band.last_used_us));
        Ok(bands)
    }
}

/// It is a file of its own, as it is far larger, and its loss changes no plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NotesFile {
    version: u64,
    pub system_identifier: String,
    pub statements: Vec<StoredNotes>,
}

impl NotesFile {
    pub fn new(system_identifier: String, statements: Vec<StoredNotes>) -> Self {
        Self {
            version: VERSION,
            system_identifier,
            statements,
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let file: Self = parse(json, "it is damaged")?;
        match file.statements.iter().all(StoredNotes::is_valid) {
            true => Ok(file),
            false => Err("a time, a count or a date is out of range".into()),
        }
    }
}

fn parse<T: DeserializeOwned>(json: &[u8], complaint: &str) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    if json.len() > Archive::LIMIT_BYTES {
        return Err("it is larger than the limit of 256 MiB".into());
    }
    let unreadable = |error| format!("{complaint} ({error})");
    let Versioned { version } = serde_json::from_slice(json).map_err(unreadable)?;
    if version != VERSION {
        return Err(format!(
            "it has version {version} and this cvmtune reads version {VERSION}; upgrade cvmtune"
        ));
    }
    serde_json::from_slice(json).map_err(unreadable)
}
