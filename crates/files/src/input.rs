//! Reading a file that a user named.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use rustix::fs::{Mode, OFlags};

/// The text of a regular file of at most `limit_bytes`. A byte-order mark picks the encoding.
pub fn read_text(path: &Path, limit_bytes: u64) -> Result<String> {
    let read = || -> Result<String> {
        // Without NONBLOCK, opening a FIFO waits for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::open(path, flags, Mode::empty()).map_err(std::io::Error::from)?;
        let file = File::from(file);
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        let mut bytes = Vec::new();
        // The read has its own limit, as a file in /proc claims to be empty.
        if metadata.len() <= limit_bytes {
            file.take(limit_bytes + 1).read_to_end(&mut bytes)?;
        }
        ensure!(
            metadata.len().max(bytes.len() as u64) <= limit_bytes,
            "it is larger than the limit of {}",
            ByteSize(limit_bytes)
        );
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!malformed, "it is not UTF-8 text; save it as UTF-8");
        Ok(text.into_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Whether `error` comes from a file that does not exist.
pub fn is_missing(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8], limit_bytes: u64) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_text(file.path(), limit_bytes).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_byte_order_mark_is_not_part_of_the_text() {
        assert_eq!(read(b"\xEF\xBB\xBFa=1", 9).unwrap(), "a=1");
        assert_eq!(read(b"\xFF\xFEa\0=\x001\0", 9).unwrap(), "a=1");
    }

    #[test]
    fn refusals_name_the_cause() {
        assert!(read(b"12345", 4).unwrap_err().contains("limit of 4 B"));
        assert!(
            read(b"caf\xE9", 9)
                .unwrap_err()
                .contains("save it as UTF-8")
        );
        let folder = read_text(Path::new("/"), 9).unwrap_err();
        assert!(format!("{folder:#}").contains("not a regular file"));
        assert!(!is_missing(&folder));
        assert!(is_missing(
            &read_text(Path::new("/no/such/file"), 9).unwrap_err()
        ));
    }
}
