//! Takes apart what `log_line_prefix` has put before a line of a stderr log.

/// Free text beside free text can be split in many ways, so a line gets this many tries at most.
const MOST_STEPS: u32 = 2000;

enum Part {
    Literal(Vec<u8>),
    /// With the letter of its escape.
    Field(u8),
    /// `%q`, at which a process that is no session's stops.
    EndOutsideSessions,
}

pub struct Prefix(Vec<Part>);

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
}

impl Prefix {
    pub fn parse(setting: &str) -> Self {
        let (mut parts, mut bytes) = (Vec::new(), setting.bytes());
        while let Some(byte) = bytes.next() {
            let is_padding = |byte: &u8| byte.is_ascii_digit() || *byte == b'-';
            let literal = match (byte == b'%').then(|| bytes.find(|byte| !is_padding(byte))) {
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
                            .map(Part::Field),
                    );
                    continue;
                }
            };
            match parts.last_mut() {
                Some(Part::Literal(text)) => text.push(literal),
                _ => parts.push(Part::Literal(vec![literal])),
            }
        }
        Self(parts)
    }

    /// Returns `None` unless the whole of `text` has this prefix's form.
    pub fn fields<'a>(&self, text: &'a [u8]) -> Option<Fields<'a>> {
        let (mut fields, mut steps_left) = (Fields::default(), MOST_STEPS);
        matches(&self.0, text, &mut fields, &mut steps_left).then_some(fields)
    }
}

fn matches<'a>(
    parts: &[Part],
    text: &'a [u8],
    fields: &mut Fields<'a>,
    steps_left: &mut u32,
) -> bool {
    let Some(left) = steps_left.checked_sub(1) else {
        return false;
    };
    *steps_left = left;
    let (letter, later) = match parts {
        // A prefix's last space is easily lost when it is typed in.
        [] => {
            fields.is_whole = text.trim_ascii().is_empty();
            return fields.is_whole;
        }
        [Part::Literal(literal), later @ ..] => {
            return (text.strip_prefix(&literal[..]))
                .is_some_and(|rest| matches(later, rest, fields, steps_left));
        }
        [Part::EndOutsideSessions, later @ ..] => {
            return text.is_empty() || matches(later, text, fields, steps_left);
        }
        [Part::Field(letter), later @ ..] => (*letter, later),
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
    let mut ends = ends.filter(|&end| next_byte.is_none() || text.get(end) == next_byte);
    let Some(end) = ends.find(|&end| matches(later, &text[end..], fields, steps_left)) else {
        return false;
    };
    let value = Some(text[..end].trim_ascii()).filter(|value| !value.is_empty());
    match letter {
        b'u' => fields.user = value,
        b'd' => fields.database = value,
        b'a' => fields.application = value,
        b'c' => fields.session = value,
        b'p' => fields.session = fields.session.or(value),
        b'Q' => fields.query_id = value,
        _ => {}
    }
    true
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
                byte.is_ascii_alphanumeric() || b"+-".contains(byte)
            });
            zone_end..run(longest, |&byte| byte == b' ') + 1
        }
        b'p' | b'P' | b'l' | b'x' | b'Q' | b'n' | b'v' | b'c' => {
            match run(start, |byte| {
                byte.is_ascii_hexdigit() || b"-./".contains(byte)
            }) {
                // The field is empty, and the spaces may be the next literal's.
                end if end == start => 0..start + 1,
                end => start + 1..run(end, |&byte| byte == b' ') + 1,
            }
        }
        _ => 0..text.len() + 1,
    }
}
