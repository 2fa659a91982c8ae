//! Cuts CSV into records. A reader that keeps every column takes thirty times the size of a line of commas.

use std::io::{self, BufRead};

use csv_core::ReadRecordResult;

/// csvlog has 26 columns, and later releases may add some.
const MOST_COLUMNS: usize = 64;

pub struct Records {
    parser: csv_core::Reader,
    bytes: Vec<u8>,
    ends: [usize; MOST_COLUMNS],
    columns: usize,
}

impl Records {
    pub fn new() -> Self {
        Self {
            parser: csv_core::Reader::new(),
            bytes: vec![0; 1024],
            ends: [0; MOST_COLUMNS],
            columns: 0,
        }
    }

    /// Reads the next record, and returns its line. One with too many columns is given none.
    pub fn advance(&mut self, input: &mut impl BufRead) -> io::Result<Option<u64>> {
        let (line, mut length, mut columns, mut fits) = (self.parser.line(), 0, 0, true);
        loop {
            let (bytes, ends) = (&mut self.bytes[length..], &mut self.ends[columns..]);
            let (result, read, written, ended) =
                self.parser.read_record(input.fill_buf()?, bytes, ends);
            input.consume(read);
            (length, columns) = (length + written, columns + ended);
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.bytes.resize(2 * self.bytes.len(), 0),
                ReadRecordResult::OutputEndsFull => (columns, fits) = (0, false),
                ReadRecordResult::Record => {
                    self.columns = if fits { columns } else { 0 };
                    return Ok(Some(line));
                }
                ReadRecordResult::End => return Ok(None),
            }
        }
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// A column that the record lacks is empty.
    pub fn column(&self, at: usize) -> &[u8] {
        let end_of = |at| self.ends[..self.columns].get(at).copied();
        let start = at.checked_sub(1).and_then(end_of).unwrap_or(0);
        end_of(at)
            .and_then(|end| self.bytes.get(start..end))
            .unwrap_or_default()
    }
}
