//! Reads a segment that may be damaged in any way, without blocking on it or mapping it.

use std::fs::{File, FileType};
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::layout::MAX_LENGTH;
use crate::{DecodeError, Snapshot};

/// A write lasts microseconds and comes once a second, so a copy is seldom torn even once.
const ATTEMPTS: usize = 4;

/// Why there is no snapshot. No message holds the path, since any SQL role may see these.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the segment does not exist; start the daemon, and check that both use the same path")]
    Absent,
    #[error(
        "permission to read the segment is denied; let this user enter each directory above it"
    )]
    Denied,
    #[error("the segment is {0}, not a regular file; check the path, or remove what is there")]
    NotRegular(&'static str),
    #[error("the segment has {0} bytes, over the limit of {MAX_LENGTH}; check the path")]
    TooLarge(u64),
    #[error("the segment has mode {0:04o}, so others can write to it; it must be 0644")]
    Writable(u32),
    #[error(transparent)]
    Invalid(#[from] DecodeError),
    #[error("the segment cannot be read: {0}")]
    Io(io::Error),
}

pub fn read(path: &Path) -> Result<Snapshot, ReadError> {
    let file = open(path).map_err(|errno| match errno {
        Errno::NOENT => ReadError::Absent,
        Errno::ACCESS => ReadError::Denied,
        Errno::LOOP => ReadError::NotRegular("a symbolic link"),
        Errno::NXIO => ReadError::NotRegular("a socket or a device"),
        other => ReadError::Io(other.into()),
    })?;
    let metadata = file.metadata().map_err(ReadError::Io)?;
    if !metadata.is_file() {
        return Err(ReadError::NotRegular(describe(metadata.file_type())));
    }
    if metadata.len() > MAX_LENGTH as u64 {
        return Err(ReadError::TooLarge(metadata.len()));
    }
    if metadata.mode() & 0o022 != 0 {
        return Err(ReadError::Writable(metadata.mode() & 0o7777));
    }
    copy_untorn(|buffer| file.read_at(buffer, 0))
}

/// Opens a file for reading, without waiting for a FIFO's writer or following a link.
pub(crate) fn open(path: &Path) -> Result<File, Errno> {
    let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(path, OFlags::RDONLY | flags, Mode::empty()).map(File::from)
}

pub(crate) fn describe(kind: FileType) -> &'static str {
    if kind.is_file() {
        "a file"
    } else if kind.is_dir() {
        "a directory"
    } else if kind.is_symlink() {
        "a symbolic link"
    } else if kind.is_fifo() {
        "a FIFO"
    } else {
        "a socket or a device"
    }
}

fn copy_untorn(
    mut copy: impl FnMut(&mut [u8]) -> io::Result<usize>,
) -> Result<Snapshot, ReadError> {
    let mut buffer = [0; MAX_LENGTH];
    for _ in 0..ATTEMPTS {
        let length = copy(&mut buffer).map_err(ReadError::Io)?;
        match Snapshot::decode(&buffer[..length]) {
            Err(DecodeError::Checksum) => std::thread::yield_now(),
            settled => return Ok(settled?),
        }
    }
    Err(DecodeError::Checksum.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::tests::sample;

    fn copy_torn(times: usize) -> Result<Snapshot, ReadError> {
        let mut copies = 0;
        copy_untorn(|buffer| {
            let bytes = sample().encode();
            buffer[..bytes.len()].copy_from_slice(&bytes);
            copies += 1;
            buffer[30] ^= u8::from(copies <= times);
            Ok(bytes.len())
        })
    }

    #[test]
    fn a_torn_copy_is_retried_but_not_for_ever() {
        assert_eq!(copy_torn(ATTEMPTS - 1).unwrap(), sample());
        let refusal = copy_torn(ATTEMPTS).unwrap_err();
        assert!(matches!(refusal, ReadError::Invalid(DecodeError::Checksum)));
    }
}
