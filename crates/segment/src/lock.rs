//! The lock file beside a segment. It keeps out a second daemon, and it stays behind afterwards
//! as the proof that the segment's path is cvmtune's to overwrite.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::WriteError;
use crate::reader::open;

const MARK: &str = "cvmtune segment lock 1, pid ";
const MODE: u32 = 0o600;

#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    pub fn path_for(segment: &Path) -> PathBuf {
        segment.with_added_extension("lock")
    }

    pub fn take(path: &Path) -> Result<Self, WriteError> {
        let failed = WriteError::io("lock", path);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::from_raw_mode(MODE))
            .map(File::from)
            .map_err(|errno| failed(errno.into()))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                return Err(WriteError::Locked {
                    lock: path.to_owned(),
                    pid: marked_pid(&file),
                });
            }
        }
        let lock = Self(file);
        lock.mark().map_err(failed)?;
        Ok(lock)
    }

    /// Whether a daemon has ever taken the lock at `path`.
    pub fn is_marked(path: &Path) -> io::Result<bool> {
        Ok(marked_pid(&open(path)?).is_some())
    }

    /// Repairs the lock file, or takes it again, as a lock on a deleted file keeps no one out.
    pub fn renew(&mut self, path: &Path) -> Result<(), WriteError> {
        let failed = WriteError::io("renew", path);
        let ours = self.0.metadata().map_err(failed)?;
        match path.symlink_metadata() {
            Ok(found) if (found.dev(), found.ino()) == (ours.dev(), ours.ino()) => {
                if found.mode() & 0o7777 != MODE || marked_pid(&self.0).is_none() {
                    self.mark().map_err(failed)?;
                }
                return Ok(());
            }
            Ok(found) if found.is_dir() => std::fs::remove_dir(path).map_err(failed)?,
            Ok(found) if !found.is_file() => std::fs::remove_file(path).map_err(failed)?,
            _ => {}
        }
        *self = Self::take(path)?;
        Ok(())
    }

    fn mark(&self) -> io::Result<()> {
        let text = format!("{MARK}{}\n", std::process::id());
        self.0.set_permissions(Permissions::from_mode(MODE))?;
        self.0.write_all_at(text.as_bytes(), 0)?;
        self.0.set_len(text.len() as u64)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that has forked but not yet exec'd shares the file.
        let _ = self.0.unlock();
    }
}

fn marked_pid(file: &File) -> Option<u32> {
    let mut buffer = [0; 64];
    let length = file.read_at(&mut buffer, 0).ok()?;
    let text = str::from_utf8(&buffer[..length]).ok()?;
    text.strip_prefix(MARK)?.lines().next()?.parse().ok()
}
