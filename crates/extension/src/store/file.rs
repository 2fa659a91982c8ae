//! Keeps the table over a restart, in two files that the postmaster reads.
//!
//! The background worker writes both, and a backend in which the DBA has changed a verdict writes
//! the verdicts. The notes are far larger, and their loss changes no plan, so they are saved less often.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use cvmtune_model::statement::{Archive, Band, NotesFile, Table};
use pgrx::log;

use crate::server;

/// The paths are relative to the data directory.
const FOLDER: &str = "pg_stat";
pub const VERDICTS: &str = "pg_stat/cvmtune_verdicts.json";
const NOTES: &str = "pg_stat/cvmtune_statements.json";
const SAVE_INTERVAL: Duration = Duration::from_secs(5);
/// Saving the notes takes at most a hundredth of the worker's time.
const REST_PER_SAVE: u32 = 100;
/// The totals move with each run, and are saved this often while no verdict changes.
const TOTALS_INTERVAL: Duration = Duration::from_secs(300);

pub fn archive() -> Archive {
    let bands = super::read_each(|table, id| Some(table.summary(id)?.bands)).flatten();
    let verdicts = bands.filter_map(|band| band.record()).collect();
    Archive::new(server::MAJOR, server::system_identifier(), verdicts)
}

pub(super) fn restore(table: &mut Table) {
    let is_ours = |identifier: &str| match identifier == server::system_identifier() {
        true => Ok(()),
        false => Err(String::from("it belongs to another cluster")),
    };
    let Some(bands): Option<Vec<Band>> = read(VERDICTS, "verdicts", |json| {
        let archive = Archive::parse(json)?;
        is_ours(&archive.system_identifier)?;
        archive.bands(server::MAJOR)
    }) else {
        return;
    };
    let notes = read(NOTES, "the statements' texts and history", |json| {
        let file = NotesFile::parse(json)?;
        is_ours(&file.system_identifier).map(|()| file.statements)
    });
    let count = bands.len();
    let restored = table.restore(bands, notes.unwrap_or_default());
    log!("cvmtune: restored {restored} of {count} verdicts");
}

/// A file that cannot be used is set aside, so that the next save does not destroy it.
fn read<T>(
    path: &str,
    contents: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, String>,
) -> Option<T> {
    let parsed = fs::metadata(path).and_then(|file| {
        if !file.is_file() || file.len() > Archive::LIMIT_BYTES as u64 {
            return Err(io::Error::other(
                "it is not a regular file of at most 256 MiB",
            ));
        }
        parse(&fs::read(path)?).map_err(io::Error::other)
    });
    if let Some(error) = parsed
        .as_ref()
        .err()
        .filter(|it| it.kind() != io::ErrorKind::NotFound)
    {
        let refused = Path::new(path).with_extension("refused");
        let kept = fs::rename(path, &refused).map_or(String::new(), |()| {
            format!("; it is kept as {}", refused.display())
        });
        log!(
            "cvmtune: starting without {contents}, as {path} cannot be used: {}{kept}",
            error.to_string().escape_default()
        );
    }
    parsed.ok()
}

#[derive(Default)]
pub struct Saver {
    verdicts: Attempts,
    notes: Attempts,
    /// The number of changes to verdicts that the notes have, and a checksum of their file.
    noted: (u64, u32),
}

#[derive(Default)]
struct Attempts {
    /// When the last one ended, and how long it took.
    last: Option<(Instant, Duration)>,
    is_failing: bool,
}

impl Attempts {
    fn has_rested(&self, rest: impl FnOnce(Duration) -> Duration) -> bool {
        self.last
            .is_none_or(|(at, took)| at.elapsed() >= rest(took))
    }

    fn make(&mut self, path: &str, save: impl FnOnce() -> io::Result<()>) {
        let started = Instant::now();
        let saved = save();
        if let (Err(error), false) = (&saved, self.is_failing) {
            log!("cvmtune: cannot save {path}, and will keep trying: {error}")
        }
        (self.last, self.is_failing) = (Some((Instant::now(), started.elapsed())), saved.is_err());
    }
}

impl Saver {
    pub fn save_if_due(&mut self) {
        if self.verdicts.has_rested(|_| SAVE_INTERVAL) && has_unsaved_changes() {
            self.verdicts.make(VERDICTS, save);
        }
        let rest = |took| match changes() == self.noted.0 {
            true => TOTALS_INTERVAL,
            false => SAVE_INTERVAL.max(took * REST_PER_SAVE),
        };
        if self.notes.has_rested(rest) {
            self.notes.make(NOTES, || save_notes(&mut self.noted));
        }
    }

    pub fn save(&mut self) {
        self.verdicts.make(VERDICTS, save);
        self.notes.make(NOTES, || save_notes(&mut self.noted));
    }
}

fn changes() -> u64 {
    super::read(|table| table.common.changes).unwrap_or_default()
}

pub fn has_unsaved_changes() -> bool {
    super::read(|table| table.common.changes != table.common.saved_changes) == Some(true)
}

/// When this returns, a crash loses no verdict.
pub fn save() -> io::Result<()> {
    // The lock keeps one process from putting an older state over another's newer one.
    let folder = File::open(FOLDER)?;
    folder.lock()?;
    let (changes, archive) = (changes(), archive());
    if changes > 0 || !archive.verdicts.is_empty() {
        replace(VERDICTS, &serde_json::to_vec(&archive)?)?;
        super::write(|table| table.common.saved_changes = changes);
    }
    Ok(())
}

fn save_notes(noted: &mut (u64, u32)) -> io::Result<()> {
    let (changes, statements) = (
        changes(),
        Vec::from_iter(super::read_each(Table::stored_notes)),
    );
    let is_needless = statements.is_empty() && !fs::exists(NOTES)?;
    let json = serde_json::to_vec(&NotesFile::new(server::system_identifier(), statements))?;
    let checksum = crc32fast::hash(&json);
    if !is_needless && checksum != noted.1 {
        replace(NOTES, &json)?;
    }
    *noted = (changes, checksum);
    Ok(())
}

fn replace(path: &str, json: &[u8]) -> io::Result<()> {
    let new = Path::new(path).with_extension("new");
    let write = || {
        let mut file = File::create_new(&new)?;
        file.write_all(json)?;
        file.sync_all()?;
        fs::rename(&new, path)?;
        File::open(FOLDER)?.sync_all()
    };
    // A kill or a full disk may have left the temporary file behind.
    let tidy = || _ = fs::remove_file(&new);
    tidy();
    write().inspect_err(|_| tidy())
}
