//! Tells whether an entry is still what the server wrote. A query that has lost its WHERE, or has
//! other blanks in a constant, may well be valid, so an entry that is in doubt is never run.
//!
//! - A further line without its tab is part of the statement if the entry's last such line is
//!   indented, begins with a word such as `WHERE` or with a parenthesis or a comma, or ends with a
//!   semicolon. Otherwise the entry is skipped, as it is when such a line follows a very long one,
//!   or leaves a comment, quotes or brackets open.
//! - Another program's line after an entry is passed over, unless the entry goes on after it or is
//!   open without it.
//! - A line that looks like an entry, with more blanks before it than the prefix can begin with,
//!   may be part of a value. It is not run, and the entry before it is skipped.
//! - Syslog, the journal and an entry that has lost a tab do not keep blanks exactly. There an
//!   entry is skipped if it has a tab, a line break, eight spaces or an escape like `#012` inside
//!   quotes.
//! - A gap in syslog's numbers, a notice of a rate limit or a line that journalctl has withheld
//!   costs the entries that may have lost a line.
//! - An entry that rsyslog, RDS or Cloud Logging may have cut is skipped, and so is a last line
//!   without its end.

use crate::sources::tokens::words;

/// Why an entry must not be run.
pub type Damage = &'static str;

pub const ENDS_MID_LINE: Damage =
    "the log ends in the middle of a line, so this entry may be cut short";
pub const STRAY_LINE: Damage = "a line after it has neither a tab nor the log_line_prefix, and may or may not belong to it; \
    give the server's own file, or use csvlog or jsonlog";
pub const UNREADABLE_LINE: Damage = "the line after it cannot be read, and may be the rest of it";
pub const INTERRUPTED: Damage = "another process's line stands among its lines; \
    set logging_collector = on, and give the server's own file";
pub const CUT_BY_PROVIDER: Damage =
    "the provider has cut it short; download the whole log file, and not portions of it";
pub const LOST_LINES: Damage = "lines of it may be missing or out of order; \
    give the log unfiltered, and lift the rate limit of syslog or journald";
pub const CUT_BY_SYSLOG: Damage = "it is as long as rsyslog's limit of 8 KiB, and so may be cut short; \
    set log_destination = syslog with syslog_split_messages = on";
pub const AMBIGUOUS_PREFIX: Damage = "its prefix can be read in two ways, so its role is unknown; \
    put %a last in log_line_prefix, or use csvlog or jsonlog";
pub const INDENTED_ENTRY: Damage = "an indented line after it looks like an entry, and may or may not belong to it; \
    give the server's own file, or use csvlog or jsonlog";
pub const WITHHELD: Damage = "journalctl has withheld a line of it; export it with --all";
pub const UNSURE_BLANKS: Damage = "it has a line break or a tab inside quotes, and this form of the log does not keep those exactly; \
    give the server's own file, or use csvlog or jsonlog";

/// RDS ends a line with this where a portion of a download ends.
pub const PROVIDERS_MARK: &[u8] = b"[Your log message was truncated]";
/// journalctl prints each tab so.
const SPACED_TAB: &str = "        ";

/// Takes off the tab that begins a further line, in any form that a collector gives it.
pub fn without_tab(line: &[u8]) -> Option<&[u8]> {
    (["\t", "#011", SPACED_TAB].iter()).find_map(|tab| line.strip_prefix(tab.as_bytes()))
}

/// Whether a line that has no tab can only be the rest of a statement.
pub fn reads_as_sql(line: &[u8]) -> bool {
    const CLAUSES: [&str; 24] = [
        "and",
        "cross",
        "except",
        "fetch",
        "for",
        "from",
        "full",
        "group",
        "having",
        "inner",
        "intersect",
        "join",
        "left",
        "limit",
        "offset",
        "on",
        "or",
        "order",
        "right",
        "select",
        "union",
        "where",
        "window",
        "with",
    ];
    let text = line.trim_ascii();
    let word = text.split(|byte| b" (".contains(byte)).next();
    let is_clause =
        |clause: &&str| word.is_some_and(|it| it.eq_ignore_ascii_case(clause.as_bytes()));
    without_tab(line).is_some()
        || line.starts_with(b"  ")
        || text.first().is_some_and(|byte| b"(),;}".contains(byte))
        || text.ends_with(b";")
        || CLAUSES.iter().any(is_clause)
}

/// Whether a line is like `cp: cannot stat` or `2026-01-01 00:00:00,000 INFO: no action`, which
/// archive commands and Patroni write to the same stderr. No line of SQL begins so.
pub fn is_another_programs(line: &[u8], entrys_prefix: &[u8]) -> bool {
    let mut words = line.split(|&byte| byte == b' ');
    let name = words.find(|word| !word.is_empty() && !word.iter().any(u8::is_ascii_digit));
    let has = |text: &[u8], part: &[u8]| memchr::memmem::find(text, part).is_some();
    // An unknown collector's header can look the same, but it comes before the entry's first line too.
    let is_a_name = |name: &[u8]| name.ends_with(b":") && !has(entrys_prefix, name);
    let start = line.split(|&byte| byte == b':').next().unwrap_or_default();
    name.is_some_and(is_a_name)
        && !["--", "/*", "'"]
            .iter()
            .any(|mark| has(start, mark.as_bytes()))
        && !line.starts_with(b" ")
        && !line.contains(&b'\t')
        && !has(line, b":  ")
}

/// Whether text ends inside a comment, quotes or brackets.
pub fn is_left_open(text: &str) -> bool {
    let (ended, mut depth, mut last) = (format!("{text}\n;"), 0_isize, "");
    for word in words(&ended) {
        last = word.text;
        depth += isize::from(matches!(last, "(" | "[")) - isize::from(matches!(last, ")" | "]"));
    }
    depth > 0 || last != ";"
}

/// Turns syslog's escapes, such as `#011`, back into control characters.
pub fn unescape(text: &mut Vec<u8>) {
    if !text.contains(&b'#') {
        return;
    }
    let escaped = std::mem::take(text);
    let mut rest = &escaped[..];
    loop {
        let (byte, later) = match rest {
            [] => return,
            [
                b'#',
                b'0',
                high @ b'0'..=b'3',
                low @ b'0'..=b'7',
                later @ ..,
            ] if (*high, *low) != (b'0', b'0') => ((high - b'0') * 8 + (low - b'0'), later),
            [byte, later @ ..] => (*byte, later),
        };
        text.push(byte);
        rest = later;
    }
}

/// Whether a constant or a name has a character that a collector may have written for another.
/// Between the words of a statement, one blank means the same as any other.
pub fn has_quoted_blanks(text: &str) -> bool {
    let has_blanks = |text: &str| text.bytes().any(|it| it < b' ') || text.contains(SPACED_TAB);
    has_blanks(text) && words(text).any(|word| has_blanks(word.text))
}
