//! Finds the `LOG:  ` or other label that follows the prefix in a line of a stderr log.

use super::translated;

/// A label is looked for only this far into a line.
pub const PREFIX_LIMIT_BYTES: usize = 1024;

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

const LABELS: [(&str, Label); 15] = [
    ("LOG", Label::Log),
    ("DETAIL", Label::Detail),
    ("CONTEXT", Label::Context),
    ("STATEMENT", Label::OtherPart),
    ("HINT", Label::OtherPart),
    ("QUERY", Label::OtherPart),
    ("LOCATION", Label::OtherPart),
    ("BACKTRACE", Label::OtherPart),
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
        let cut = |&(word, label): &(&str, Label)| {
            Some((line[..colon].strip_suffix(word.as_bytes())?, label, text))
        };
        let translated = |&word| cut(&(word, Label::Log));
        (LABELS.iter().find_map(cut)).or_else(|| translated::LOG_LABELS.iter().find_map(translated))
    })
}

/// A name right after a bracket is no label, as in the slice `a[LOG: 3]`.
pub fn ends_in_a_label(text: &[u8]) -> bool {
    let mut labels = LABELS.iter().map(|it| it.0).chain(translated::LOG_LABELS);
    labels.any(|label| {
        (text.strip_suffix(label.as_bytes())).is_some_and(|it| !matches!(it, [.., b'[' | b'(']))
    })
}
