//! Opens a file or the standard input, takes gzip off, and tells a log's format by how it begins.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use flate2::read::MultiGzDecoder;

use super::{ENTRY_LIMIT_BYTES, beginnings, damage, labels};

const UNKNOWN_FORMAT: &str = "its format is unknown; cvmtune reads SQL, and PostgreSQL's logs in English and UTF-8 as stderr, csvlog or jsonlog, \
    as syslog, journalctl or docker give stderr, or as CloudNativePG's, Cloud SQL's or Azure's JSON";
const LIMIT_BYTES: u64 = 16 << 30;
const HEAD_BYTES: u64 = 256 << 10;
const BUFFER_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
const GZIP: &[u8] = b"\x1F\x8B";
const OTHER_COMPRESSIONS: [(&[u8], &str); 4] = [
    (b"\x28\xB5\x2F\xFD", "zstd"),
    (b"\xFD7zXZ", "xz"),
    (b"BZh", "bzip2"),
    (b"PK\x03\x04", "zip"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Stderr,
    Csvlog,
    JsonLines,
    JsonArray,
}

pub struct Input {
    head: Vec<u8>,
    rest: Box<dyn Read>,
    /// Whether it cannot simply be opened again, as a pipe or a gzipped file cannot.
    pub is_stream: bool,
}

fn take_head(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head)
}

impl Input {
    /// The path `-` stands for the standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::of(Box::new(io::stdin()), true);
        }
        let metadata = path.metadata()?;
        ensure!(
            metadata.is_file(),
            "it is not a regular file; to read a pipe, give - as the path"
        );
        ensure!(
            metadata.len() <= LIMIT_BYTES,
            "it is larger than the limit of {}; split it",
            ByteSize(LIMIT_BYTES)
        );
        Self::of(Box::new(File::open(path)?), false)
    }

    pub fn of(mut rest: Box<dyn Read>, mut is_stream: bool) -> Result<Self> {
        let mut head = take_head(&mut rest)?;
        if head.starts_with(GZIP) {
            rest = Box::new(MultiGzDecoder::new(Cursor::new(head).chain(rest)));
            (head, is_stream) = (take_head(&mut rest)?, true);
        }
        if let Some((_, name)) = OTHER_COMPRESSIONS
            .iter()
            .find(|(magic, _)| head.starts_with(magic))
        {
            bail!(
                "it is compressed with {name}, and only gzip is read; unpack it into a pipe, and give - as the path"
            );
        }
        if head.starts_with(BYTE_ORDER_MARK) {
            head.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Self {
            head,
            rest,
            is_stream,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.head.trim_ascii().is_empty()
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub(super) fn lines_of_head(&self) -> impl Iterator<Item = &[u8]> {
        self.head.split_inclusive(|&byte| byte == b'\n')
    }

    /// The first lines may be the end of an entry, as after `tail`, so any line may decide.
    pub fn format(&self) -> Option<Format> {
        // A statement's further line can hold JSON too.
        let first = self.lines_of_head().find(|it| !it.trim_ascii().is_empty());
        let is_further = first.and_then(damage::without_tab).is_some();
        let after = |opening| {
            let rest = self.head.trim_ascii_start().strip_prefix(opening);
            rest.filter(|_| !is_further).map(<[u8]>::trim_ascii_start)
        };
        if after(b"[").is_some_and(|rest| rest.starts_with(b"{")) {
            return Some(Format::JsonArray);
        }
        if after(b"{").is_some() {
            return Some(Format::JsonLines);
        }
        self.lines_of_head().find_map(|line| match line {
            _ if beginnings::begins_a_record(line) => Some(Format::Csvlog),
            [b'{', b'"', ..] => Some(Format::JsonLines),
            _ => labels::find_label(line).map(|_| Format::Stderr),
        })
    }

    /// The cause and the fix, for input that has no format.
    pub fn why_it_is_no_log(&self) -> String {
        let has = |text: &[u8]| memchr::memmem::find(&self.head, text).is_some();
        match &self.head[..] {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => {
                "it is in UTF-16, and a log must be in UTF-8; convert it with iconv -f UTF-16 -t UTF-8".into()
            }
            _ if self.format().is_none() && has(b"LOG: ") => {
                "it has one blank after LOG:, where the server writes two, so its statements may be altered too; give the server's own file".into()
            }
            head if self.format().is_none() && head.len() + BYTE_ORDER_MARK.len() >= HEAD_BYTES as usize => format!(
                "its first {} KiB have no entry of PostgreSQL's, and the format is told from those; \
                 leave out what comes before the first entry, such as other programs' lines",
                HEAD_BYTES >> 10
            ),
            _ => UNKNOWN_FORMAT.into(),
        }
    }

    /// Whether every line ends in CRLF, as when the log was saved on Windows.
    pub(super) fn has_crlf(&self) -> bool {
        self.lines_of_head()
            .all(|line| line.ends_with(b"\r\n") || !line.ends_with(b"\n"))
    }

    /// Leaves out the first `bytes` of the head.
    pub(super) fn skip(&mut self, bytes: usize) {
        self.head.drain(..bytes.min(self.head.len()));
    }

    pub fn into_reader(self) -> impl BufRead {
        let limited = Limited::new(Cursor::new(self.head).chain(self.rest), LIMIT_BYTES, "it");
        BufReader::with_capacity(BUFFER_BYTES, limited)
    }

    /// For a parser that takes a whole entry in at once. The caller zeroes the count after each.
    pub(super) fn into_reader_of_entries(self) -> (impl Read, Rc<Cell<u64>>) {
        let limited = Limited::new(self.into_reader(), ENTRY_LIMIT_BYTES, "an entry");
        let read_bytes = limited.read_bytes.clone();
        (limited, read_bytes)
    }

    /// Gives each line with its number and without its end, or `None` for one that is too long.
    /// Returns whether the last line lacks its end.
    pub(super) fn each_line(
        self,
        mut take: impl FnMut(u64, Option<&[u8]>) -> Result<()>,
    ) -> Result<bool> {
        let end: &[u8] = if self.has_crlf() { b"\r\n" } else { b"\n" };
        let (mut reader, mut line) = (self.into_reader(), Vec::new());
        for number in 1.. {
            let is_cut = !line.is_empty() && !line.ends_with(b"\n");
            line.clear();
            match reader
                .by_ref()
                .take(ENTRY_LIMIT_BYTES)
                .read_until(b'\n', &mut line)? as u64
            {
                0 => return Ok(is_cut),
                ENTRY_LIMIT_BYTES if !line.ends_with(b"\n") => {
                    reader.skip_until(b'\n')?;
                    take(number, None)?;
                }
                _ => take(
                    number,
                    Some(
                        line.strip_suffix(end)
                            .or(line.strip_suffix(b"\n"))
                            .unwrap_or(&line),
                    ),
                )?,
            }
        }
        Ok(false)
    }
}

/// Fails past a limit, where `take` would pass for the end of the file.
struct Limited<R> {
    inner: R,
    read_bytes: Rc<Cell<u64>>,
    limit_bytes: u64,
    subject: &'static str,
}

impl<R> Limited<R> {
    fn new(inner: R, limit_bytes: u64, subject: &'static str) -> Self {
        Self {
            inner,
            read_bytes: Rc::default(),
            limit_bytes,
            subject,
        }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.read_bytes.get() > self.limit_bytes {
            let (subject, limit) = (self.subject, ByteSize(self.limit_bytes));
            return Err(io::Error::other(format!(
                "{subject} is larger than the limit of {limit}"
            )));
        }
        let length = self.inner.read(buffer)?;
        self.read_bytes.update(|bytes| bytes + length as u64);
        Ok(length)
    }
}
