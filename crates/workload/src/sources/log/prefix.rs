//! Takes apart what `log_line_prefix` has put before a line of a stderr log.
//!
//! A prefix does not quote its fields. The reading is preferred in which the role and the database
//! have no blank and none of the separators next to them, except for an `@` in the role. If `%a`
//! leaves two readings that differ in the role, the database or the session, the entry is skipped.
//! Without `%d` every database's statements are taken, and without `%p` or `%c` a `SET` applies
//! only within its own entry.

/// Free text beside free text can be split in many ways, so a line gets this many tries at most.
const MOST_STEPS: u32 = 2000;

enum Part {
    Literal(Vec<u8>),
    /// With the letter of its escape, and the width that it is padded to.
    Field(u8, usize),
    /// `%q`, at which a process that is no session's stops.
    EndOutsideSessions,
}

pub struct Prefix {
    parts: Vec<Part>,
    /// The most blanks that padding and empty fields can put at the start of a line.
    most_indent: usize,
    /// A client chooses its `application_name`, and can make that look like other fields.
    has_application: bool,
    pub has_application_before_user: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Fields<'a> {
    pub user: Option<&'a [u8]>,
    pub database: Option<&'a [u8]>,
    pub application: Option<&'a [u8]>,
    /// The session's id, or else its process's.
    pub session: Option<&'a [u8]>,
    pub query_id: Option<&'a [u8]>,
    /// Whether the line went on to the prefix's end, and did not stop at `%q`.
    pub is_whole: bool,
    /// Whether another split gives another role, database or session.
    pub is_ambiguous: bool,
}

impl Prefix {
    pub fn parse(setting: &str) -> Self {
        let (mut parts, mut bytes) = (Vec::new(), setting.bytes());
        while let Some(byte) = bytes.next() {
            let mut width = 0_usize;
            let is_letter = |byte: &u8| {
                if let Some(digit) = char::from(*byte).to_digit(10) {
                    width = width.saturating_mul(10).saturating_add(digit as usize);
                }
                !byte.is_ascii_digit() && *byte != b'-'
            };
            let literal = match (byte == b'%').then(|| bytes.find(is_letter)) {
                None | Some(Some(b'%')) => byte,
                Some(Some(b'q')) => {
                    parts.push(Part::EndOutsideSessions);
                    continue;
                }
                Some(letter) => {
                    // The server ignores an escape that it does not know.
                    parts.extend(
                        letter
                            .filter(|it| b"audrhLbpPtmniecslvxQ".contains(it))
                            .map(|letter| Part::Field(letter, width)),
                    );
                    continue;
                }
            };
            match parts.last_mut() {
                Some(Part::Literal(text)) => text.push(literal),
                _ => parts.push(Part::Literal(vec![literal])),
            }
        }
        let is = |part: &Part, wanted| matches!(part, Part::Field(letter, _) if *letter == wanted);
        let application = parts.iter().position(|part| is(part, b'a'));
        let user = parts.iter().rposition(|part| is(part, b'u'));
        Self {
            most_indent: most_indent(&parts),
            has_application: application.is_some(),
            has_application_before_user: application.is_some() && application < user,
            parts,
        }
    }

    /// Whether a line begins with what a tab may have become, and this prefix cannot.
    pub fn rules_out(&self, line: &[u8]) -> bool {
        line.starts_with(b"#011")
            || line.iter().take_while(|&&byte| byte == b' ').count() > self.most_indent
    }

    /// Returns `None` unless the whole of `text` has this prefix's form.
    pub fn fields<'a>(&self, text: &'a [u8]) -> Option<Fields<'a>> {
        [true, false].into_iter().find_map(|wants_plain_fields| {
            let mut search = Search {
                wants_plain_fields,
                wants_every_split: self.has_application,
                steps_left: MOST_STEPS,
                found: None,
            };
            search.split(&self.parts, b' ', text, Fields::default());
            search.found
        })
    }
}

fn most_indent(parts: &[Part]) -> usize {
    let mut indent = 0_usize;
    for part in parts {
        let (blanks, can_be_blank) = match part {
            Part::Literal(text) => {
                let blanks = text.iter().take_while(|&&byte| byte == b' ').count();
                (blanks, blanks == text.len())
            }
            Part::Field(letter, width) => (*width, b"audrhLPiv".contains(letter)),
            Part::EndOutsideSessions => (0, true),
        };
        indent = indent.saturating_add(blanks);
        if !can_be_blank {
            break;
        }
    }
    indent
}

struct Search<'a> {
    /// Few names have the prefix's separators in them, so a split in which none does comes first.
    wants_plain_fields: bool,
    wants_every_split: bool,
    steps_left: u32,
    found: Option<Fields<'a>>,
}

impl<'a> Search<'a> {
    /// Returns whether the search is over. `before` is the last byte of the literal before `text`.
    fn split(&mut self, parts: &[Part], before: u8, text: &'a [u8], fields: Fields<'a>) -> bool {
        let Some(left) = self.steps_left.checked_sub(1) else {
            self.found.iter_mut().for_each(|it| it.is_ambiguous = true);
            return true;
        };
        self.steps_left = left;
        let (letter, later) = match parts {
            // A prefix's last space is easily lost when it is typed in.
            [] => {
                let is_whole = text.trim_ascii().is_empty();
                return is_whole && self.take(Fields { is_whole, ..fields });
            }
            [Part::Literal(literal), later @ ..] => {
                let last = literal.last().copied().unwrap_or(before);
                return (text.strip_prefix(&literal[..]))
                    .is_some_and(|rest| self.split(later, last, rest, fields));
            }
            [Part::EndOutsideSessions, later @ ..] => {
                return match text.is_empty() {
                    true => !self.wants_plain_fields && self.take(fields),
                    false => self.split(later, before, text, fields),
                };
            }
            [Part::Field(letter, _), later @ ..] => (*letter, later),
        };
        let next_byte = match later.first() {
            Some(Part::Literal(literal)) => literal.first(),
            _ => None,
        };
        // A user's name often has an @ in it, so it takes all that it can of its word.
        let word = if letter == b'u' {
            text.iter().take_while(|&&byte| byte != b' ').count() + 1
        } else {
            0
        };
        // The leader's pid and the virtual transaction id can be empty, also before another number.
        let empty = b"Pv".contains(&letter).then_some(0);
        let ends = (0..word)
            .rev()
            .chain(ends_of(letter, text).skip(word))
            .chain(empty);
        let separators = [before, next_byte.copied().unwrap_or(b' ')];
        let mut ends = ends.filter(|&end| next_byte.is_none() || text.get(end) == next_byte);
        ends.any(|end| {
            let value = text[..end].trim_ascii();
            (!self.wants_plain_fields || is_plain(letter, value, separators))
                && self.split(later, b' ', &text[end..], fields.with(letter, value))
        })
    }

    fn take(&mut self, fields: Fields<'a>) -> bool {
        let identity = |it: &Fields<'a>| (it.user, it.database, it.session);
        let first = self.found.get_or_insert(fields);
        first.is_ambiguous = identity(first) != identity(&fields);
        first.is_ambiguous || !self.wants_every_split
    }
}

impl<'a> Fields<'a> {
    fn with(mut self, letter: u8, value: &'a [u8]) -> Self {
        let value = Some(value).filter(|value| !value.is_empty());
        match letter {
            b'u' => self.user = value,
            b'd' => self.database = value,
            b'a' => self.application = value,
            b'c' => self.session = value,
            b'p' => self.session = self.session.or(value),
            b'Q' => self.query_id = value,
            _ => {}
        }
        self
    }
}

/// Whether a field is as it usually is in a client's session.
fn is_plain(letter: u8, value: &[u8], separators: [u8; 2]) -> bool {
    let separates =
        |byte: &u8| *byte == b' ' || separators.contains(byte) && !byte.is_ascii_alphanumeric();
    let is_an_address = || {
        let host = value.split(|byte| b"(%".contains(byte)).next();
        let host = host.and_then(|it| str::from_utf8(it).ok());
        let has_more = || {
            value
                .split(|&byte| byte == b')')
                .nth(1)
                .is_some_and(|it| !it.is_empty())
        };
        host.is_some_and(|it| it == "[local]" || it.parse::<std::net::IpAddr>().is_ok())
            && !has_more()
    };
    match letter {
        b'u' => !value.is_empty() && !value.iter().any(|it| *it != b'@' && separates(it)),
        b'd' => !value.is_empty() && !value.iter().any(separates),
        b'h' | b'r' | b'L' => !value.iter().any(separates) || is_an_address(),
        b'b' => value == b"client backend",
        b'i' => value.starts_with(b"idle") || !value.iter().any(u8::is_ascii_lowercase),
        _ => true,
    }
}

/// The lengths that a field at the start of `text` can have, with any padding around it.
fn ends_of(letter: u8, text: &[u8]) -> std::ops::Range<usize> {
    let run = |from: usize, is_part: fn(&u8) -> bool| {
        from + text.iter().skip(from).take_while(|it| is_part(it)).count()
    };
    let start = run(0, |&byte| byte == b' ');
    match letter {
        b'm' | b't' | b's' => {
            let time_end = run(start + "2000-01-01 ".len(), |byte| {
                byte.is_ascii_digit() || b":.".contains(byte)
            });
            if text.get(start + 4) != Some(&b'-') || text.get(time_end) != Some(&b' ') {
                return 0..0;
            }
            // A zone is a name or an offset, and Azure's prefix has a dash right after it.
            let zone_end = match text.get(time_end + 1) {
                Some(b'+' | b'-') => run(time_end + 2, u8::is_ascii_digit),
                _ => run(time_end + 1, u8::is_ascii_alphabetic),
            };
            let longest = run(zone_end, |byte| {
                byte.is_ascii_digit() || b"+-".contains(byte)
            });
            zone_end..run(longest, |&byte| byte == b' ') + 1
        }
        b'p' | b'P' | b'l' | b'x' | b'Q' | b'n' | b'v' | b'c' => {
            let sign = usize::from(text.get(start) == Some(&b'-'));
            match run(start + sign, |byte| {
                byte.is_ascii_hexdigit() || b"./".contains(byte)
            }) {
                // The field is empty, and the spaces may be the next literal's.
                end if end == start => 0..start + 1,
                end => start + 1..run(end, |&byte| byte == b' ') + 1,
            }
        }
        _ => 0..text.len() + 1,
    }
}
