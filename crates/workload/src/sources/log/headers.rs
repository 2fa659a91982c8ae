//! Takes off what syslog, journalctl and docker put before each line of a stderr log.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::Input;
use super::beginnings::begins_like;
use super::labels::find_label;
use super::prefix::Prefix;

/// Docker stores a longer line in parts of this size, and `--timestamps` puts a time before each.
const DOCKER_PART_BYTES: usize = 16 << 10;
/// A syslog header has its tag within this many words.
const MOST_WORDS: usize = 7;

#[derive(Clone, Copy, PartialEq)]
pub enum Header {
    /// Of syslog, journalctl or Heroku, with the numbers that `log_destination = syslog` adds.
    NumberedSyslog,
    /// The same around a server's stderr.
    Syslog,
    /// The container's name, the time, or both.
    Docker,
}

#[derive(Default)]
pub struct Headed<'a> {
    /// Names the process or the container that wrote the line.
    pub source: &'a [u8],
    time: &'a [u8],
    pub number: Option<Number>,
    /// The length of all that comes before the number.
    pub header_bytes: usize,
    pub text: &'a [u8],
}

/// The `[4-2]` of a process's fourth message's second chunk.
#[derive(Clone, Copy)]
pub struct Number {
    /// `syslog_sequence_numbers = off` leaves it out.
    pub sequence: Option<u64>,
    pub chunk: u64,
}

impl Header {
    /// Returns the header under which most of the first lines fit the prefix, unless more fit without one.
    pub fn of(input: &Input, setting: &str) -> Result<Option<Self>> {
        let score = |header: &Option<Self>| {
            let prefix = Prefix::parse(header.map_or(setting, |it| it.taken_off(setting)));
            let prefixes = input.lines_of_head().filter_map(|line| {
                let text = header.map_or(Some(line), |it| Some(it.parse(line)?.text))?;
                Some(find_label(text)?.0)
            });
            prefixes.fold((0, 0), |(fitting, all), text| {
                (fitting + u32::from(prefix.fields(text).is_some()), all + 1)
            })
        };
        // The last of equals wins.
        let headers = [Self::Docker, Self::Syslog, Self::NumberedSyslog].map(Some);
        let best = [None].into_iter().chain(headers).max_by_key(score);
        let Some(header) = best.flatten() else {
            return Ok(None);
        };
        let times = input.lines_of_head().filter_map(|line| header.parse(line));
        let times = Vec::from_iter(times.map(|line| line.time));
        let steps = |order| {
            times
                .array_windows()
                .filter(|[a, b]| a.cmp(b) == order)
                .count()
        };
        ensure!(
            steps(std::cmp::Ordering::Greater) <= steps(std::cmp::Ordering::Less).max(1),
            "its lines go back in time; export them oldest first, without journalctl's --reverse"
        );
        Ok(Some(header))
    }

    /// A user may have copied the container's name into the prefix.
    pub fn taken_off(self, setting: &str) -> &str {
        let text = container(setting.as_bytes()).filter(|_| self == Self::Docker);
        text.and_then(|(_, text)| str::from_utf8(text).ok())
            .unwrap_or(setting)
    }

    pub fn parse(self, line: &[u8]) -> Option<Headed<'_>> {
        let (source, time, text) = match self {
            Self::Docker => docker(line)?,
            _ => syslog_of_rfc_5424(line).or_else(|| syslog(line))?,
        };
        let numbered = numbered(text).filter(|_| self == Self::NumberedSyslog);
        Some(Headed {
            source,
            time,
            number: numbered.map(|(number, _)| number),
            header_bytes: line.len() - text.len(),
            text: numbered.map_or(text, |(_, text)| text),
        })
    }
}

impl<'a> Headed<'a> {
    /// The text, less the times that docker has put inside a long line.
    pub fn without_inner_times(&self) -> Cow<'a, [u8]> {
        let (mut joined, mut rest) = (Vec::new(), self.text);
        while let Some((part, later)) = rest.split_at_checked(DOCKER_PART_BYTES)
            && let Some((_, later)) = after_time(later).filter(|_| !self.time.is_empty())
        {
            joined.extend(part);
            rest = later;
        }
        match joined.is_empty() {
            true => rest.into(),
            false => [&joined, rest].concat().into(),
        }
    }
}

/// Names a header that is known and not read, given what came before a line's label.
pub fn why_unread(start: &str) -> Option<&'static str> {
    let is_of_cri = |mark| start.contains(mark);
    if start.contains("\x1b[") {
        Some("its lines have colour codes; export it again with docker compose logs --no-color")
    } else if start.starts_with("[pod/") {
        Some(
            "each line begins with its pod's name; export one pod's log with kubectl logs, without --prefix",
        )
    } else if ["stderr F ", "stderr P ", "stdout F ", "stdout P "]
        .into_iter()
        .any(is_of_cri)
    {
        Some(
            "it is a container runtime's own file, in the CRI format; export the log with kubectl logs or crictl logs",
        )
    } else {
        None
    }
}

/// Cuts text at its first space.
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b' ', text).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

fn after_time(text: &[u8]) -> Option<(&[u8], &[u8])> {
    begins_like(text, b"0000-00-00T00:00:00").then(|| word(text))
}

/// Parses `db-1  | `.
fn container(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, rest) = word(line);
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-@".contains(byte);
    let (bar, text) = word(rest.trim_ascii_start());
    (bar == b"|" && !name.is_empty() && name.iter().all(is_plain)).then_some((name, text))
}

/// The source, the time and the text of a line.
type Parts<'a> = (&'a [u8], &'a [u8], &'a [u8]);

fn docker(line: &[u8]) -> Option<Parts<'_>> {
    let (name, rest) = container(line).unwrap_or((&[], line));
    let (time, text) = after_time(rest).unwrap_or((&[], rest));
    (text.len() < line.len()).then_some((name, time, text))
}

/// Parses `Jan  5 10:00:00 db1 postgres[7]: `, with the date in any form, and with or without the host.
fn syslog(line: &[u8]) -> Option<Parts<'_>> {
    line.first().filter(|byte| !byte.is_ascii_whitespace())?;
    let (mut rest, mut timed) = (line, None);
    for _ in 0..MOST_WORDS {
        let (next, later) = word(rest.trim_ascii_start());
        match timed {
            None if begins_like(next, b"00:00:00") || after_time(next).is_some() => {
                timed = Some((next, later));
            }
            Some((time, source)) if next.ends_with(b":") => {
                return Some((
                    source[..source.len() - later.len()].trim_ascii(),
                    time,
                    later,
                ));
            }
            _ => {}
        }
        rest = later;
    }
    None
}

/// Parses `<134>1 2026-01-05T10:00:00Z db1 postgres 7 - - `.
fn syslog_of_rfc_5424(line: &[u8]) -> Option<Parts<'_>> {
    let (priority, rest) = word(line.strip_prefix(b"<")?);
    let (time, source) = after_time(rest).filter(|_| priority.ends_with(b">1"))?;
    let after_pid = (0..3).fold(source, |rest, _| word(rest).1);
    let text = word(after_pid).1.strip_prefix(b"- ")?;
    // rsyslog keeps the blank that followed the tag.
    let text = text.strip_prefix(b" ").unwrap_or(text);
    Some((&source[..source.len() - after_pid.len()], time, text))
}

/// Takes off `[4-2] `, and before that the `[TEAL] ` by which Heroku names a database.
pub fn numbered(text: &[u8]) -> Option<(Number, &[u8])> {
    fn bracketed(text: &[u8]) -> Option<(&str, &[u8])> {
        let (inside, rest) = word(text.strip_prefix(b"[")?);
        Some((str::from_utf8(inside.strip_suffix(b"]")?).ok()?, rest))
    }
    let (numbers, rest) = match bracketed(text.strip_prefix(b" ").unwrap_or(text))? {
        (name, rest) if name.starts_with(char::is_uppercase) => bracketed(rest)?,
        numbers => numbers,
    };
    let (sequence, chunk) = match numbers.split_once('-') {
        Some((sequence, chunk)) => (Some(sequence.parse().ok()?), chunk),
        None => (None, numbers),
    };
    let chunk = chunk.parse().ok()?;
    Some((Number { sequence, chunk }, rest))
}
