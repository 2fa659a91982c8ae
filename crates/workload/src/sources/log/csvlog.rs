//! Reads `log_destination = csvlog`.

use std::borrow::Cow;
use std::io::BufReader;

use anyhow::Result;

use super::beginnings::{SESSION, begins_a_record};
use super::records::Records;
use super::traffic::Traffic;
use super::{Entry, Input, NOT_UTF_8, translated};

const USER: usize = 1;
const DATABASE: usize = 2;
const SEVERITY: usize = 11;
const MESSAGE: usize = 13;
const DETAIL: usize = 14;
const CONTEXT: usize = 18;
const APPLICATION: usize = 22;
const QUERY_ID: usize = 25;

pub fn read(mut input: Input, traffic: &mut Traffic) -> Result<()> {
    // The rest of a record that was cut would turn every quote after it inside out.
    let cut = input
        .lines_of_head()
        .take_while(|line| !begins_a_record(line));
    let (cut_lines, cut_bytes) = cut.fold((0, 0), |(lines, bytes), line| {
        (lines + 1, bytes + line.len())
    });
    let has_crlf = input.has_crlf();
    input.skip(cut_bytes);
    let (reader, read_bytes) = input.into_reader_of_entries();
    let (mut reader, mut record) = (BufReader::new(reader), Records::new());
    while let Some(line) = record.advance(&mut reader)? {
        read_bytes.set(0);
        let line = cut_lines + line;
        if record.columns() <= APPLICATION {
            traffic.skip(line, "it is not a whole record of csvlog");
            continue;
        }
        let is_severity = |label: &str| record.column(SEVERITY) == label.as_bytes();
        if !is_severity("LOG") && !translated::LOG_LABELS.into_iter().any(is_severity) {
            continue;
        }
        let text = |column| match str::from_utf8(record.column(column)) {
            Ok(text) if has_crlf => Some(Cow::from(text.replace("\r\n", "\n"))),
            text => text.ok().map(Cow::from),
        };
        let (Some(message), Some(detail)) = (text(MESSAGE), text(DETAIL)) else {
            traffic.skip(line, NOT_UTF_8);
            continue;
        };
        let field = |column| {
            str::from_utf8(record.column(column))
                .ok()
                .filter(|it| !it.is_empty())
        };
        traffic.take(&Entry {
            line,
            message: &message,
            detail: Some(&*detail).filter(|it| !it.is_empty()),
            damage: None,
            has_context: !record.column(CONTEXT).is_empty(),
            user: field(USER),
            database: field(DATABASE),
            application: field(APPLICATION),
            session: field(SESSION),
            query_id: field(QUERY_ID).and_then(|id| id.parse().ok()),
        });
    }
    Ok(())
}
