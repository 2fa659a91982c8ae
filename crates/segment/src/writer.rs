//! Writes the segment, with `pwrite`, as a mapping would raise SIGBUS if the file were truncated.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::layout::{LENGTH, MAGIC};
use crate::lock::Lock;
use crate::reader::{describe, open};
use crate::{Contents, Heartbeat, Snapshot, WriteError};

const FILE_MODE: u32 = 0o644;
const DIRECTORY_MODE: u32 = 0o755;

/// The only writer of one segment. Dropping it leaves the segment for readers to hold.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    lock: Lock,
    segment: Option<File>,
    sequence: u64,
}

impl Writer {
    /// Claims `path`, and leaves any segment there as it is until the first [`Self::publish`].
    pub fn lock(path: &Path) -> Result<Self, WriteError> {
        let text = path.as_os_str().as_bytes();
        if !path
            .file_name()
            .is_some_and(|name| text.ends_with(name.as_bytes()))
        {
            return Err(WriteError::NoFileName(path.to_owned()));
        }
        let path = std::path::absolute(path).map_err(WriteError::io("resolve", path))?;
        let lock_path = Lock::path_for(&path);
        // Check before making the lock file, which a second try would take as proof of ownership.
        refuse_foreign_data(&path, &lock_path)?;
        create_directory_of(&path)?;
        Ok(Self {
            lock: Lock::take(&lock_path)?,
            segment: None,
            sequence: crate::read(&path).map_or(0, |earlier| earlier.sequence),
            path,
        })
    }

    /// Writes `contents` with a new heartbeat, first making anew whatever is missing or damaged.
    /// After an error, the next call tries again.
    pub fn publish(&mut self, contents: &Contents) -> Result<(), WriteError> {
        contents.parameters.check().map_err(WriteError::Value)?;
        create_directory_of(&self.path)?;
        self.lock.renew(&Lock::path_for(&self.path))?;
        self.sequence = self.sequence.wrapping_add(1);
        let snapshot = Snapshot {
            contents: *contents,
            sequence: self.sequence,
            heartbeat: Heartbeat::now(),
        };
        let bytes = snapshot.encode();
        let segment = match self.segment.take() {
            Some(file) if is_in_place(&file, &self.path) => {
                file.write_all_at(&bytes, 0).map(|()| file)
            }
            _ => replace(&self.path, &bytes),
        };
        self.segment = Some(segment.map_err(WriteError::io("write", &self.path))?);
        Ok(())
    }
}

/// Refuses to overwrite another's file. Only our lock file tells it from a damaged segment.
fn refuse_foreign_data(segment: &Path, lock: &Path) -> Result<(), WriteError> {
    if lock.symlink_metadata().is_ok_and(|found| found.is_file())
        && Lock::is_marked(lock).map_err(WriteError::io("read", lock))?
    {
        return Ok(());
    }
    for path in [segment, lock] {
        let Ok(found) = path.symlink_metadata() else {
            continue;
        };
        if !(found.is_file() && (found.len() == 0 || has_magic(path))) {
            return Err(WriteError::Foreign {
                path: path.to_owned(),
                kind: describe(found.file_type()),
            });
        }
    }
    Ok(())
}

fn has_magic(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    open(path).is_ok_and(|file| file.read_exact_at(&mut start, 0).is_ok()) && start == MAGIC
}

/// Creates the path's directories, which PostgreSQL's user can enter whatever the umask is.
fn create_directory_of(path: &Path) -> Result<(), WriteError> {
    let Some(directory) = path.parent().filter(|directory| !directory.exists()) else {
        return Ok(());
    };
    create_directory_of(directory)?;
    match fs::create_dir(directory) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created
            .and_then(|()| fs::set_permissions(directory, Permissions::from_mode(DIRECTORY_MODE)))
            .map_err(WriteError::io("create", directory)),
    }
}

fn is_in_place(file: &File, path: &Path) -> bool {
    let (Ok(ours), Ok(found)) = (file.metadata(), path.symlink_metadata()) else {
        return false;
    };
    (found.dev(), found.ino()) == (ours.dev(), ours.ino())
        && found.len() == LENGTH as u64
        && found.mode() & 0o7777 == FILE_MODE
}

/// Replaces the file by a rename, so that a reader finds the old file or the whole new one.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let directory = path.parent().unwrap_or(Path::new("/"));
    let mut new = tempfile::NamedTempFile::with_prefix_in(".cvmtune-", directory)?;
    new.write_all(bytes)?;
    new.as_file()
        .set_permissions(Permissions::from_mode(FILE_MODE))?;
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        // This fails unless the directory is empty, so no data is lost.
        fs::remove_dir(path)?;
    }
    Ok(new.persist(path)?)
}
