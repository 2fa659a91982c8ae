//! Keeping the verdicts over a restart. The background worker writes them, and so does a backend
//! in which the DBA has changed one. The postmaster reads them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use cvmtune_model::guard::{Archive, Band, Table};
use pgrx::log;

use super::{now_us, store};
use crate::server;
use crate::settings::Scope;

/// The paths are relative to the data directory.
const FOLDER: &str = "pg_stat";
pub const PATH: &str = "pg_stat/cvmtune_verdicts.json";
const NEW: &str = "pg_stat/cvmtune_verdicts.new";
const REFUSED: &str = "pg_stat/cvmtune_verdicts.refused";
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

pub fn archive(scope: Scope) -> Option<Archive> {
    let verdicts = store::with(scope, |table| {
        table
            .slots
            .iter()
            .flatten()
            .filter_map(Band::record)
            .collect()
    })?;
    Some(Archive::new(
        server::MAJOR,
        server::system_identifier(),
        verdicts,
    ))
}

pub(super) fn restore(table: &mut Table) {
    match read() {
        Ok(bands) => {
            let (count, now_us) = (bands.len(), now_us());
            let restored = bands
                .into_iter()
                .filter(|&band| table.insert(band, now_us))
                .count();
            table.common.changes = 0;
            log!("cvmtune: restored {restored} of {count} verdicts");
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => {
            let kept = fs::rename(PATH, REFUSED)
                .map_or(String::new(), |()| format!("; it is kept as {REFUSED}"));
            log!(
                "cvmtune: starting without verdicts, as {PATH} cannot be used: {}{kept}",
                error.to_string().escape_default()
            );
        }
    }
}

fn read() -> io::Result<Vec<Band>> {
    let file = fs::metadata(PATH)?;
    if !file.is_file() || file.len() > Archive::LIMIT_BYTES as u64 {
        return Err(io::Error::other(
            "it is not a regular file of at most 256 MiB",
        ));
    }
    let archive = Archive::parse(&fs::read(PATH)?).map_err(io::Error::other)?;
    if archive.system_identifier != server::system_identifier() {
        return Err(io::Error::other("it belongs to another cluster"));
    }
    archive.bands(server::MAJOR).map_err(io::Error::other)
}

#[derive(Default)]
pub struct Saver {
    last_try: Option<Instant>,
    is_failing: bool,
}

impl Saver {
    pub fn save_if_due(&mut self) {
        let has_rested = self
            .last_try
            .is_none_or(|last| last.elapsed() >= SAVE_INTERVAL);
        if has_rested && has_unsaved_changes() {
            self.save();
        }
    }

    pub fn save(&mut self) {
        self.last_try = Some(Instant::now());
        let saved = save();
        if let (Err(error), false) = (&saved, self.is_failing) {
            log!("cvmtune: cannot save the verdicts to {PATH}, and will keep trying: {error}")
        }
        self.is_failing = saved.is_err();
    }
}

pub fn has_unsaved_changes() -> bool {
    store::with(Scope::Shared, |table| {
        table.common.changes != table.common.saved_changes
    }) == Some(true)
}

/// When this returns, a crash loses no verdict.
pub fn save() -> io::Result<()> {
    // The lock keeps one process from putting an older state over another's newer one.
    let folder = File::open(FOLDER)?;
    folder.lock()?;
    let changes = store::with(Scope::Shared, |table| table.common.changes).unwrap_or_default();
    let Some(archive) = archive(Scope::Shared).filter(|it| changes > 0 || !it.verdicts.is_empty())
    else {
        return Ok(());
    };
    let replace = || {
        let mut file = File::create_new(NEW)?;
        file.write_all(&serde_json::to_vec(&archive)?)?;
        file.sync_all()?;
        fs::rename(NEW, PATH)?;
        folder.sync_all()
    };
    // A kill or a full disk may have left the temporary file behind.
    let tidy = || _ = fs::remove_file(NEW);
    tidy();
    replace().inspect_err(|_| tidy())?;
    store::with(Scope::Shared, |table| table.common.saved_changes = changes);
    Ok(())
}
