//! Puts each process's messages together again, from the lines that a collector has interleaved.
//!
//! Nothing marks a message's last line. So a message waits in a queue until it is long past, and
//! the queue also keeps the messages in the order in which they began.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;

use super::damage::{self, Damage};
use super::headers::{Header, Number};
use super::stderr::Lines;
use super::traffic::Traffic;
use super::{ENTRY_LIMIT_BYTES, Input};
use crate::sources::tokens::hash_of;

const MOST_MESSAGES: usize = 4096;
/// A message that got a line this recently may still go on.
const RECENT_LINES: u64 = 1000;
/// The server cuts a line for syslog at 900 bytes, or before the word that reaches so far. A
/// collector may have trimmed the chunk since.
const FULL_CHUNK_BYTES: usize = 850;
/// What rsyslog leaves of a longer message by default, with or without a header.
const RSYSLOG_LIMIT_BYTES: std::ops::RangeInclusive<usize> = 7900..=8192;

/// One line, or a part of one, without its header.
#[derive(Default)]
pub struct Piece<'a> {
    /// The hash of the name of the process or the stream.
    pub source: u64,
    pub number: Option<Number>,
    pub text: &'a [u8],
    /// Whether the source's next piece goes on in the same line.
    pub is_unfinished: bool,
    /// Whether the collector rewrites tabs and trims lines.
    pub has_unsure_blanks: bool,
    pub damage: Option<Damage>,
}

#[derive(Default)]
struct Message {
    source: u64,
    line: u64,
    last_line: u64,
    /// Its lines, as stderr would have them.
    text: Vec<u8>,
    is_entry: bool,
    /// The number and the length of its latest piece.
    number: Option<Number>,
    piece_bytes: usize,
    is_unfinished: bool,
    has_unsure_blanks: bool,
    damage: Option<Damage>,
}

impl Message {
    fn goes_on_with(&self, number: Option<Number>, begins_an_entry: bool) -> bool {
        match (self.number, number) {
            _ if self.is_unfinished => true,
            (Some(last), Some(next)) if last.sequence == next.sequence => {
                next.chunk != 1 || !self.is_entry && next.sequence.is_some()
            }
            (_, Some(_)) => false,
            (_, None) => self.is_entry && !begins_an_entry,
        }
    }

    fn append(&mut self, piece: &Piece, lines: &Lines) {
        let first_word = piece
            .text
            .iter()
            .skip(1)
            .take_while(|it| !it.is_ascii_whitespace());
        let was_cut = self.piece_bytes + first_word.count() >= FULL_CHUNK_BYTES;
        let (joint, text) = match damage::without_tab(piece.text) {
            _ if self.is_unfinished => ("", piece.text),
            _ if piece.number.is_none() => ("\n", piece.text),
            Some(text) => ("\n\t", text),
            None if !self.is_entry || lines.begins_a_part(piece.text) => ("\n", piece.text),
            None if was_cut => ("", piece.text),
            None => ("\n\t", piece.text),
        };
        self.text.extend(joint.as_bytes());
        self.extend(text, piece, lines);
    }

    /// A message that the server has not split has `#012` for each line break.
    fn extend(&mut self, mut text: &[u8], piece: &Piece, lines: &Lines) {
        let is_split = piece.number.is_some_and(|it| it.sequence.is_some());
        if piece.has_unsure_blanks && !is_split {
            while let Some(at) = memchr::memmem::find(text, b"#012") {
                self.text.extend(&text[..at]);
                self.text.push(b'\n');
                text = &text[at + "#012".len()..];
                // A statement can hold these four letters too, and must not pass for another entry.
                if lines.begins_an_entry(text) {
                    self.damage = Some(damage::STRAY_LINE);
                    self.text.push(b'\t');
                }
            }
        }
        self.text.extend(text);
    }
}

pub struct Collected {
    lines: Lines,
    queue: VecDeque<Message>,
    bytes: usize,
    /// How many messages have left the queue.
    delivered: usize,
    /// Each source's latest message, by its place among all messages.
    latest: HashMap<u64, usize>,
    last_source: u64,
}

impl Collected {
    pub fn new(setting: &str) -> Self {
        Self {
            lines: Lines::new(setting),
            queue: VecDeque::new(),
            bytes: 0,
            delivered: 0,
            latest: HashMap::new(),
            last_source: 0,
        }
    }

    pub fn push(&mut self, line: u64, piece: &Piece, traffic: &mut Traffic) -> Result<()> {
        if reports_lost_lines(piece.text) {
            for (_, place) in self.latest.drain() {
                if let Some(message) = self.queue.get_mut(place - self.delivered) {
                    message.damage = Some(damage::LOST_LINES);
                }
            }
        }
        self.last_source = piece.source;
        let is_entry = self.lines.begins_an_entry(piece.text);
        // A lone number counts the chunks, or else the messages where those are not split.
        let number = piece.number.map(|number| match number.sequence {
            None if is_entry => Number { chunk: 1, ..number },
            _ => number,
        });
        let place = self.latest.get(&piece.source);
        let latest = place.and_then(|place| self.queue.get_mut(place - self.delivered));
        let message = match latest {
            Some(message) if message.goes_on_with(number, is_entry) => {
                if let (Some(last), Some(next)) = (message.number, number)
                    && last.chunk.checked_add(1) != Some(next.chunk)
                {
                    message.damage = Some(damage::LOST_LINES);
                }
                self.bytes -= message.text.len();
                message.append(piece, &self.lines);
                message
            }
            _ => {
                self.look_for_gaps(piece.source, number);
                (self.latest).insert(piece.source, self.delivered + self.queue.len());
                let mut message = Message {
                    source: piece.source,
                    line,
                    is_entry,
                    damage: number
                        .filter(|it| it.chunk != 1)
                        .map(|_| damage::LOST_LINES),
                    ..Message::default()
                };
                message.extend(piece.text, piece, &self.lines);
                self.queue.push_back(message);
                let Some(message) = self.queue.back_mut() else {
                    return Ok(());
                };
                message
            }
        };
        self.bytes += message.text.len();
        (message.last_line, message.number) = (line, number.or(message.number));
        (message.piece_bytes, message.is_unfinished) = (piece.text.len(), piece.is_unfinished);
        message.has_unsure_blanks |= piece.has_unsure_blanks;
        message.damage = message.damage.or(piece.damage);
        while self.queue.len() > MOST_MESSAGES || self.bytes as u64 > ENTRY_LIMIT_BYTES {
            self.deliver_oldest(Some(line), traffic)?;
        }
        Ok(())
    }

    /// Only the number that comes next shows that a message has lost its last chunks.
    fn look_for_gaps(&mut self, source: u64, next: Option<Number>) {
        let Some(Number { sequence, chunk }) = next else {
            return;
        };
        let sequence_of = |message: &Message| message.number?.sequence;
        let place = self.latest.get(&source);
        if let Some(latest) = place.and_then(|place| self.queue.get_mut(place - self.delivered))
            && let (Some(last), Some(next)) = (sequence_of(latest), sequence)
            && (next > last.saturating_add(1) || chunk != 1)
        {
            latest.damage = Some(damage::LOST_LINES);
        }
        if chunk != 1 && sequence.is_some() {
            let is_its_start =
                |it: &&mut Message| it.source == source && sequence_of(it) == sequence;
            for message in self.queue.iter_mut().filter(is_its_start) {
                message.damage = Some(damage::LOST_LINES);
            }
        }
    }

    /// `now` is the line that has been reached, unless the log has ended.
    fn deliver_oldest(&mut self, now: Option<u64>, traffic: &mut Traffic) -> Result<()> {
        let Some(message) = self.queue.pop_front() else {
            return Ok(());
        };
        let is_latest = self.latest.get(&message.source) == Some(&self.delivered);
        if is_latest {
            self.latest.remove(&message.source);
        }
        (self.delivered, self.bytes) = (self.delivered + 1, self.bytes - message.text.len());
        if is_latest && now.is_some_and(|now| now - message.last_line < RECENT_LINES) {
            traffic.skip_too_long(message.line);
            return Ok(());
        }
        for line in message.text.split(|&byte| byte == b'\n') {
            self.lines.push(message.line, Some(line), traffic)?;
        }
        let cut = message.is_unfinished.then_some(damage::ENDS_MID_LINE);
        if let Some(damage) = message.damage.or(cut) {
            self.lines.damage(damage);
        }
        if message.has_unsure_blanks {
            self.lines.doubt_blanks();
        }
        self.lines.flush(traffic)
    }

    pub fn has_the_prefix(&self, line: &[u8]) -> bool {
        self.lines.begins_an_entry(line) || self.lines.begins_a_part(line)
    }

    /// Marks the message that the last line went to.
    pub fn damage_latest(&mut self, damage: Damage) {
        let place = self.latest.get(&self.last_source);
        if let Some(message) = place.and_then(|place| self.queue.get_mut(place - self.delivered)) {
            message.damage = Some(damage);
        }
    }

    pub fn finish(mut self, traffic: &mut Traffic) -> Result<()> {
        while !self.queue.is_empty() {
            self.deliver_oldest(None, traffic)?;
        }
        self.lines.finish(traffic)
    }
}

/// journald says so after its rate limit has dropped lines, and rsyslog when it begins to.
fn reports_lost_lines(text: &[u8]) -> bool {
    text.starts_with(b"Suppressed ")
        || text.starts_with(b"imuxsock") && memchr::memmem::find(text, b" drop ").is_some()
}

/// Reads a stderr log whose lines have a header.
pub fn read(input: Input, header: Header, setting: &str, traffic: &mut Traffic) -> Result<()> {
    let mut collected = Collected::new(header.taken_off(setting));
    let is_syslog = header != Header::Docker;
    let (mut source, mut header_bytes) = (0, 0);
    let is_cut = input.each_line(|number, line| {
        let Some(line) = line else {
            traffic.skip_too_long(number);
            collected.damage_latest(damage::UNREADABLE_LINE);
            return Ok(());
        };
        let headed = header.parse(line);
        let text = match &headed {
            Some(headed) => {
                (source, header_bytes) = (hash_of(headed.source), headed.header_bytes);
                headed.without_inner_times()
            }
            // journalctl indents a record's further lines by the length of its header.
            None => match line.split_at_checked(header_bytes) {
                Some((indent, text)) if indent.iter().all(|&byte| byte == b' ') => text.into(),
                _ => line.into(),
            },
        };
        let damage = match text.len() {
            _ if !is_syslog => None,
            _ if text.ends_with(b" blob data]") => Some(damage::WITHHELD),
            bytes => (RSYSLOG_LIMIT_BYTES.contains(&bytes)).then_some(damage::CUT_BY_SYSLOG),
        };
        let piece = Piece {
            source,
            number: headed.and_then(|it| it.number),
            text: &text,
            is_unfinished: false,
            has_unsure_blanks: is_syslog,
            damage,
        };
        collected.push(number, &piece, traffic)
    })?;
    if is_cut {
        collected.damage_latest(damage::ENDS_MID_LINE);
    }
    collected.finish(traffic)
}
