//! Reads PostgreSQL's logs as a stream, in memory that does not grow with their length.
//!
//! Each format's reader makes [`Entry`]s, and one [`Traffic`] turns those into queries. So the same
//! traffic gives the same queries in every format.

mod beginnings;
mod collected;
mod csvlog;
mod damage;
#[cfg(test)]
mod forgeries;
#[cfg(test)]
mod forms;
mod headers;
mod input;
mod json;
mod labels;
mod message;
mod prefix;
mod records;
mod sessions;
mod shapes;
mod stderr;
#[cfg(test)]
mod tests;
mod traffic;
mod translated;
mod wrappers;

use anyhow::Result;

pub use self::damage::without_tab;
pub use self::input::{Format, Input};
use self::traffic::Traffic;
use super::LogFilter;
use super::collector::Collector;

/// The most that one entry may take.
const ENTRY_LIMIT_BYTES: u64 = 16 << 20;
const NOT_UTF_8: &str = "it is not in UTF-8; convert the log with iconv";

/// One message of severity LOG. A field that the log lacks is absent.
#[derive(Default)]
struct Entry<'a> {
    /// The line that it starts on, or its place in an array.
    line: u64,
    message: &'a str,
    detail: Option<&'a str>,
    /// Why the message or the detail may not be what the server wrote.
    damage: Option<damage::Damage>,
    /// Whether it comes from inside a function, or from a parallel worker.
    has_context: bool,
    /// The role that the session logged in as.
    user: Option<&'a str>,
    database: Option<&'a str>,
    application: Option<&'a str>,
    session: Option<&'a str>,
    query_id: Option<i64>,
}

impl LogFilter {
    fn stated_line_prefix(&self) -> &str {
        self.line_prefix
            .as_ref()
            .unwrap_or(&self.servers_line_prefix)
    }
}

pub fn read(
    input: Input,
    format: Format,
    file: &str,
    filter: &LogFilter,
    collector: &mut Collector,
) -> Result<()> {
    let mut traffic = Traffic::new(file, filter, collector);
    match format {
        Format::Stderr => {
            let setting = filter.stated_line_prefix();
            headers::Header::of(&input, setting).and_then(|header| match header {
                Some(header) => collected::read(input, header, setting, &mut traffic),
                None => stderr::read(input, setting, &mut traffic),
            })
        }
        Format::Csvlog => csvlog::read(input, &mut traffic),
        Format::JsonLines => json::read_lines(input, filter, &mut traffic),
        Format::JsonArray => json::read_array(input, filter, &mut traffic),
    }
}

/// Whether this begins as a log does, and not as, say, a report in JSON.
pub fn is_log(input: &Input) -> bool {
    match input.format() {
        Some(Format::JsonLines | Format::JsonArray) => json::has_an_entry(input.head()),
        format => format.is_some(),
    }
}

/// Whether the text between `before` and `rest` is at what marks an entry, in any format.
pub fn shows_an_entry(before: &[u8], rest: &[u8]) -> bool {
    match rest {
        // The two blanks after a label may have become one.
        [b':', next, ..] => next.is_ascii_whitespace() && labels::ends_in_a_label(before),
        [b'{', later @ ..] => later.trim_ascii_start().starts_with(b"\""),
        _ => beginnings::begins_a_record(&rest[..rest.len().min(labels::PREFIX_LIMIT_BYTES)]),
    }
}
