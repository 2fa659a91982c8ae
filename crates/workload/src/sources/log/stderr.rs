//! Reads `log_destination = stderr`: a prefix, a label and a text, whose further lines start with a tab.

use anyhow::{Result, bail};
use cvmtune_report::text::printable;

use super::damage::{self, Damage};
use super::headers;
use super::labels::{Label, find_label};
use super::prefix::Prefix;
use super::traffic::Traffic;
use super::{ENTRY_LIMIT_BYTES, Entry, Input, NOT_UTF_8};

/// The wrong prefix is reported after this many lines, and not at the end of a long log.
const MOST_MISMATCHES: u64 = 1000;
/// Collectors break a long line in two, and none does so before this length.
const LONG_LINE_BYTES: usize = 850;
/// An application's name has 63 bytes, and so room for fewer labels than this.
const MOST_LABELS: usize = 12;

pub fn read(input: Input, setting: &str, traffic: &mut Traffic) -> Result<()> {
    let mut lines = Lines::new(setting);
    if input.each_line(|number, line| lines.push(number, line, traffic))? {
        lines.damage(damage::ENDS_MID_LINE);
    }
    lines.finish(traffic)
}

/// Puts lines together into entries. Its buffers are those of the entry that is not finished yet.
pub struct Lines {
    setting: String,
    prefix: Prefix,
    has_matched: bool,
    mismatches: u64,
    /// What came before the label in the first line that did not fit the prefix.
    first_mismatch: Option<String>,
    /// The entry's first line, if it is one to keep.
    line: Option<u64>,
    /// The part that a line with a tab goes on with.
    part: Label,
    prefix_text: Vec<u8>,
    message: Vec<u8>,
    detail: Vec<u8>,
    has_context: bool,
    doubts: Doubts,
}

/// What stands against running the entry that is not finished yet.
#[derive(Default)]
struct Doubts {
    damage: Option<Damage>,
    /// Its last line without a tab may be another program's. If that line is SQL, so are those before it.
    ends_in_a_stray_line: bool,
    /// Another process has written a line since this part began.
    is_interrupted: bool,
    /// Without tabs, an entry's end is a guess, which is wrong if it leaves the entry open.
    has_an_untabbed_line: bool,
    has_unsure_blanks: bool,
}

impl Doubts {
    fn verdict(&self, message: &str, detail: &str) -> Option<Damage> {
        let is_altered = || [message, detail].into_iter().any(damage::has_quoted_blanks);
        let is_open = || [message, detail].into_iter().any(damage::is_left_open);
        self.damage
            .or_else(|| (self.has_an_untabbed_line && is_open()).then_some(damage::STRAY_LINE))
            .or_else(|| (self.has_unsure_blanks && is_altered()).then_some(damage::UNSURE_BLANKS))
            .or(self.ends_in_a_stray_line.then_some(damage::STRAY_LINE))
    }
}

impl Lines {
    pub fn new(setting: &str) -> Self {
        Self {
            setting: setting.into(),
            prefix: Prefix::parse(setting),
            has_matched: false,
            mismatches: 0,
            first_mismatch: None,
            line: None,
            part: Label::default(),
            prefix_text: Vec::new(),
            message: Vec::new(),
            detail: Vec::new(),
            has_context: false,
            doubts: Doubts::default(),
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
        if let Some(text) = line.strip_prefix(b"\t") {
            self.go_on(text);
            return Ok(());
        }
        let Some((prefix, label, text)) = find_label(line) else {
            self.push_untabbed(line);
            return Ok(());
        };
        // A value can hold a line of a log, and only its indent tells it from the server's.
        if self.prefix.rules_out(line) {
            // An application's name can begin with blanks too, so the line may be another session's.
            if self.prefix.fields(prefix).is_some() {
                self.damage(damage::INDENTED_ENTRY);
            }
            self.push_untabbed(line);
            return Ok(());
        }
        // A statement's text can hold a label too.
        if self.is_unlike_the_entrys(prefix) {
            if damage::reads_as_sql(line) {
                self.push_untabbed(line);
                return Ok(());
            }
            self.damage(damage::STRAY_LINE);
        }
        if matches!(label, Label::Log | Label::OtherSeverity) {
            self.flush(traffic)?;
            self.line = (label == Label::Log).then_some(number);
            self.prefix_text.extend(prefix);
            if self.prefix.has_application_before_user && self.has_a_longer_prefix(line, text) {
                self.damage(damage::AMBIGUOUS_PREFIX);
            }
        } else if !self.is_same_session(prefix) {
            self.doubts.is_interrupted = true;
            return Ok(());
        }
        self.has_context |= label == Label::Context;
        (self.part, self.doubts.is_interrupted) = (label, false);
        self.append(text);
        Ok(())
    }

    /// An application's name can hold another role's name and a label, and the true ones follow it.
    fn has_a_longer_prefix(&self, line: &[u8], text: &[u8]) -> bool {
        let labels = std::iter::successors(find_label(text), |(.., rest)| find_label(rest));
        let mut start = line.len() - text.len();
        labels.take(MOST_LABELS).any(|(before, _, rest)| {
            let end = std::mem::replace(&mut start, line.len() - rest.len()) + before.len();
            self.prefix
                .fields(&line[..end])
                .is_some_and(|it| it.is_whole)
        })
    }

    /// Takes a line that surely belongs to the part before it.
    pub fn go_on(&mut self, text: &[u8]) {
        if self.doubts.is_interrupted && self.is_in_a_kept_part() {
            self.damage(damage::INTERRUPTED);
        }
        self.append(b"\n");
        self.append(text);
    }

    /// Takes a line that has lost its tab on the way here, or that the server did not write.
    fn push_untabbed(&mut self, line: &[u8]) {
        if !self.is_in_a_kept_part() {
            return;
        }
        self.doubts.has_an_untabbed_line = true;
        if damage::is_another_programs(line, &self.prefix_text) {
            self.doubts.is_interrupted = true;
            return;
        }
        self.doubt_blanks();
        if line.trim_ascii().is_empty() {
            return self.append(b"\n");
        }
        let text = damage::without_tab(line);
        let kept = if self.part == Label::Log {
            &self.message
        } else {
            &self.detail
        };
        let tail = kept
            .len()
            .checked_sub(LONG_LINE_BYTES)
            .map(|at| &kept[at..]);
        if text.is_none() && tail.is_some_and(|tail| !tail.contains(&b'\n')) {
            self.damage(damage::STRAY_LINE);
        }
        self.doubts.ends_in_a_stray_line = !damage::reads_as_sql(line);
        self.go_on(text.unwrap_or(line));
    }

    /// Gives the entry a detail that came apart from its lines.
    pub fn add_detail(&mut self, text: &[u8]) {
        self.part = Label::Detail;
        self.append(text);
    }

    pub fn damage(&mut self, damage: Damage) {
        self.doubts.damage = Some(damage);
    }

    /// Notes that the entry's tabs and line breaks may not be the server's.
    pub fn doubt_blanks(&mut self) {
        self.doubts.has_unsure_blanks = true;
    }

    pub fn begins_an_entry(&self, line: &[u8]) -> bool {
        matches!(self.label_of(line), Some(Label::Log | Label::OtherSeverity))
    }

    pub fn begins_a_part(&self, line: &[u8]) -> bool {
        matches!(
            self.label_of(line),
            Some(Label::Detail | Label::Context | Label::OtherPart)
        )
    }

    fn label_of(&self, line: &[u8]) -> Option<Label> {
        let is_further = || damage::without_tab(line).is_some() || self.prefix.rules_out(line);
        let (prefix, label, _) = find_label(line).filter(|_| !is_further())?;
        self.prefix.fields(prefix).map(|_| label)
    }

    fn is_in_a_kept_part(&self) -> bool {
        self.line.is_some() && matches!(self.part, Label::Log | Label::Detail)
    }

    /// Most prefixes begin alike, which spares parsing each a second time.
    fn is_unlike_the_entrys(&self, prefix: &[u8]) -> bool {
        prefix.first_chunk::<2>() != self.prefix_text.first_chunk()
            && self.is_in_a_kept_part()
            && self.prefix.fields(prefix).is_none()
            && self.prefix.fields(&self.prefix_text).is_some()
    }

    /// A log that was exported line by line may have another session's lines in between.
    fn is_same_session(&self, prefix: &[u8]) -> bool {
        let session = |text| self.prefix.fields(text).map(|fields| fields.session);
        prefix == self.prefix_text || session(prefix) == session(&self.prefix_text)
    }

    fn append(&mut self, text: &[u8]) {
        if text.ends_with(damage::PROVIDERS_MARK) && self.is_in_a_kept_part() {
            self.doubts.damage = Some(damage::CUT_BY_PROVIDER);
        }
        match self.part {
            Label::Log => self.message.extend(text),
            Label::Detail if self.line.is_some() => self.detail.extend(text),
            _ => {}
        }
    }

    pub fn flush(&mut self, traffic: &mut Traffic) -> Result<()> {
        if let Some(line) = self.line.take() {
            self.deliver(line, traffic)?;
        }
        [&mut self.prefix_text, &mut self.message, &mut self.detail]
            .into_iter()
            .for_each(Vec::clear);
        (self.part, self.has_context, self.doubts) = Default::default();
        Ok(())
    }

    fn deliver(&mut self, line: u64, traffic: &mut Traffic) -> Result<()> {
        let Some(fields) = self.prefix.fields(&self.prefix_text) else {
            self.mismatches += 1;
            (self.first_mismatch)
                .get_or_insert_with(|| String::from_utf8_lossy(&self.prefix_text).into());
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
        if self.doubts.has_unsure_blanks {
            damage::unescape(&mut self.message);
            damage::unescape(&mut self.detail);
        }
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
            damage: (fields.is_ambiguous.then_some(damage::AMBIGUOUS_PREFIX))
                .or_else(|| self.doubts.verdict(message, detail)),
            has_context: self.has_context,
            user: text(fields.user),
            database: text(fields.database).filter(|_| !fields.is_ambiguous),
            application: text(fields.application),
            session: text(fields.session),
            query_id: text(fields.query_id).and_then(|id| id.parse().ok()),
        });
        Ok(())
    }

    fn check_prefix(&self) -> Result<()> {
        if let Some(start) = self.first_mismatch.as_ref().filter(|_| !self.has_matched) {
            if let Some(cause) = headers::why_unread(start) {
                bail!(cause);
            }
            let start = printable(start);
            bail!(
                "its lines do not begin as log_line_prefix = '{}' would, but with '{start}'; give the one that it was written with as --log-line-prefix",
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
