//! Reads `log_destination = stderr`: a prefix, a label and a text, whose further lines start with a tab.

use anyhow::{Result, bail};

use super::prefix::Prefix;
use super::traffic::Traffic;
use super::{ENTRY_LIMIT_BYTES, Entry, Input, NOT_UTF_8};
use crate::sources::LogFilter;

/// A label is looked for only this far into a line.
const PREFIX_LIMIT_BYTES: usize = 1024;
/// The wrong prefix is reported after this many lines, and not at the end of a long log.
const MOST_MISMATCHES: u64 = 1000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Label {
    Log,
    Detail,
    Context,
    /// Another part of the message before.
    OtherPart,
    #[default]
    OtherSeverity,
}

const LABELS: [(&str, Label); 14] = [
    ("LOG", Label::Log),
    ("DETAIL", Label::Detail),
    ("CONTEXT", Label::Context),
    ("STATEMENT", Label::OtherPart),
    ("HINT", Label::OtherPart),
    ("QUERY", Label::OtherPart),
    ("LOCATION", Label::OtherPart),
    ("ERROR", Label::OtherSeverity),
    ("WARNING", Label::OtherSeverity),
    ("NOTICE", Label::OtherSeverity),
    ("INFO", Label::OtherSeverity),
    ("DEBUG", Label::OtherSeverity),
    ("FATAL", Label::OtherSeverity),
    ("PANIC", Label::OtherSeverity),
];

/// Cuts a line into its prefix, its label and its text.
pub fn find_label(line: &[u8]) -> Option<(&[u8], Label, &[u8])> {
    memchr::memchr_iter(b':', &line[..line.len().min(PREFIX_LIMIT_BYTES)]).find_map(|colon| {
        let text = line[colon..].strip_prefix(b":  ")?;
        let cut = |(word, label): &(&str, Label)| {
            Some((line[..colon].strip_suffix(word.as_bytes())?, *label, text))
        };
        LABELS.iter().find_map(cut)
    })
}

pub fn read(input: Input, filter: &LogFilter, traffic: &mut Traffic) -> Result<()> {
    let mut lines = Lines::new(
        filter
            .line_prefix
            .as_ref()
            .unwrap_or(&filter.servers_line_prefix),
    );
    let is_cut = input.each_line(|number, line| lines.push(number, line, traffic))?;
    // A query that has lost its WHERE may still be valid.
    if is_cut && let Some(line) = lines.line.take() {
        traffic.skip(
            line,
            "the log ends in the middle of a line, so this entry may be cut short",
        );
    }
    lines.finish(traffic)
}

/// Puts lines together into entries. Its buffers are those of the entry that is not finished yet.
pub struct Lines {
    setting: String,
    prefix: Prefix,
    has_matched: bool,
    mismatches: u64,
    /// The entry's first line, if it is one to keep.
    line: Option<u64>,
    /// The part that a line with a tab goes on with.
    part: Label,
    prefix_text: Vec<u8>,
    message: Vec<u8>,
    detail: Vec<u8>,
    has_context: bool,
}

impl Lines {
    pub fn new(setting: &str) -> Self {
        Self {
            setting: setting.into(),
            prefix: Prefix::parse(setting),
            has_matched: false,
            mismatches: 0,
            line: None,
            part: Label::default(),
            prefix_text: Vec::new(),
            message: Vec::new(),
            detail: Vec::new(),
            has_context: false,
        }
    }

    /// The line is absent if it was too long to read.
    pub fn push(&mut self, number: u64, line: Option<&[u8]>, traffic: &mut Traffic) -> Result<()> {
        let size_bytes = (self.message.len() + self.detail.len()) as u64;
        let Some(line) = line.filter(|_| self.line.is_none() || size_bytes < ENTRY_LIMIT_BYTES)
        else {
            // What was read of the entry is not all of it, so it must not be run.
            traffic.skip_too_long(self.line.take().unwrap_or(number));
            self.part = Label::OtherPart;
            return Ok(());
        };
        let (label, text) = match line.strip_prefix(b"\t") {
            Some(text) => {
                self.append(b"\n");
                (self.part, text)
            }
            None => match find_label(line) {
                Some((prefix, label @ (Label::Log | Label::OtherSeverity), text)) => {
                    self.flush(traffic)?;
                    self.line = (label == Label::Log).then_some(number);
                    self.prefix_text.extend(prefix);
                    (label, text)
                }
                Some((prefix, label, text)) if self.is_same_session(prefix) => (label, text),
                Some((_, _, text)) => (Label::OtherPart, text),
                None => (Label::OtherPart, line),
            },
        };
        self.has_context |= label == Label::Context;
        self.part = label;
        self.append(text);
        Ok(())
    }

    /// A log that was exported line by line may have another session's lines in between.
    fn is_same_session(&self, prefix: &[u8]) -> bool {
        let session = |text| self.prefix.fields(text).map(|fields| fields.session);
        prefix == self.prefix_text || session(prefix) == session(&self.prefix_text)
    }

    fn append(&mut self, text: &[u8]) {
        match self.part {
            Label::Log => self.message.extend(text),
            Label::Detail if self.line.is_some() => self.detail.extend(text),
            _ => {}
        }
    }

    fn flush(&mut self, traffic: &mut Traffic) -> Result<()> {
        if let Some(line) = self.line.take() {
            self.deliver(line, traffic)?;
        }
        [&mut self.prefix_text, &mut self.message, &mut self.detail]
            .into_iter()
            .for_each(Vec::clear);
        self.has_context = false;
        Ok(())
    }

    fn deliver(&mut self, line: u64, traffic: &mut Traffic) -> Result<()> {
        let Some(fields) = self.prefix.fields(&self.prefix_text) else {
            self.mismatches += 1;
            traffic.skip(
                line,
                "it does not begin with the log_line_prefix; --log-line-prefix gives another",
            );
            return if self.mismatches < MOST_MISMATCHES {
                Ok(())
            } else {
                self.check_prefix()
            };
        };
        // Lines that stop at %q fit many a prefix, so they prove nothing.
        self.has_matched |= fields.is_whole;
        let (Ok(message), Ok(detail)) =
            (str::from_utf8(&self.message), str::from_utf8(&self.detail))
        else {
            traffic.skip(line, NOT_UTF_8);
            return Ok(());
        };
        let text = |field: Option<_>| str::from_utf8(field?).ok();
        traffic.take(&Entry {
            line,
            message: without_sqlstate(message),
            detail: Some(detail).filter(|it| !it.is_empty()),
            has_context: self.has_context,
            user: text(fields.user),
            database: text(fields.database),
            application: text(fields.application),
            session: text(fields.session),
            query_id: text(fields.query_id).and_then(|id| id.parse().ok()),
        });
        Ok(())
    }

    fn check_prefix(&self) -> Result<()> {
        if self.mismatches > 0 && !self.has_matched {
            bail!(
                "its lines do not begin as log_line_prefix = '{}' would; give the one that it was written with as --log-line-prefix",
                self.setting
            );
        }
        Ok(())
    }

    pub fn finish(mut self, traffic: &mut Traffic) -> Result<()> {
        self.flush(traffic)?;
        self.check_prefix()
    }
}

/// `log_error_verbosity = verbose` puts the SQLSTATE first.
fn without_sqlstate(message: &str) -> &str {
    message.strip_prefix("00000: ").unwrap_or(message)
}
