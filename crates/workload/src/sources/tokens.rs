//! Splits SQL as PostgreSQL's lexer does. There is no grammar here, so no syntax is too new.

use std::hash::{DefaultHasher, Hash, Hasher};

use squawk_lexer::TokenKind;

/// `classify` refuses some queries that have these names in them.
const WATCHED_NAMES: [&str; 2] = ["set_config", "cvmtune"];

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub start: usize,
}

impl<'a> Token<'a> {
    pub fn at(sql: &'a str, start: usize) -> Option<Self> {
        let rest = sql.get(start..)?;
        let token = squawk_lexer::tokenize(rest).next()?;
        let text = rest.get(..token.len as usize)?;
        Some(Self {
            kind: token.kind,
            text,
            start,
        })
    }

    pub fn end(self) -> usize {
        self.start + self.text.len()
    }

    /// An unclosed comment is not blank, so that what it swallows is reported.
    pub fn is_blank(self) -> bool {
        matches!(
            self.kind,
            TokenKind::Whitespace
                | TokenKind::LineComment
                | TokenKind::BlockComment { terminated: true }
        )
    }

    pub fn is(self, keyword: &str) -> bool {
        self.text.eq_ignore_ascii_case(keyword)
    }

    /// Returns a keyword or an identifier in lower case and without quotes.
    pub fn name(self) -> String {
        self.text.trim_matches('"').to_ascii_lowercase()
    }

    /// Returns the text of a literal in plain single quotes.
    pub fn string(self) -> Option<String> {
        let inside = self.text.strip_prefix('\'')?.strip_suffix('\'')?;
        // A literal that is cut after a doubled quote only seems to be closed.
        (inside.matches('\'').count() % 2 == 0).then(|| inside.replace("''", "'"))
    }

    /// Returns the n of `$n`.
    pub fn parameter(self) -> Option<usize> {
        self.text.strip_prefix('$')?.parse().ok()
    }
}

/// Returns the tokens, without white space and comments.
pub fn words(sql: &str) -> impl Iterator<Item = Token<'_>> {
    std::iter::successors(Token::at(sql, 0), |token| Token::at(sql, token.end()))
        .filter(|token| !token.is_blank())
}

/// The hash is the same on every run.
pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What one pass of the lexer tells of a statement.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    /// The statement, without the comments and the semicolon around it.
    pub sql: &'a str,
    /// Where `sql` begins in the text.
    pub start: usize,
    /// This is equal for statements that differ only in constants, the length of their lists, or layout.
    pub fingerprint: u64,
    /// The highest n of a `$n`.
    pub parameters: usize,
    /// Whether it is a single SELECT or WITH with no word in it that calls for a closer look.
    pub is_lone_plain_query: bool,
}

impl<'a> Shape<'a> {
    pub fn of(text: &'a str) -> Self {
        use TokenKind::{Comma, Literal, Minus, PositionalParam, Semi, Unknown};
        let mut names = Vec::with_capacity(text.len());
        let (mut start, mut first, mut end, mut parameters) = (0, None, 0, 0);
        let (mut is_plain, mut has_ended) = (true, false);
        for lexed in squawk_lexer::tokenize(text) {
            let length = lexed.len as usize;
            let word = Token {
                kind: lexed.kind,
                text: text.get(start..start + length).unwrap_or_default(),
                start,
            };
            start += length;
            match word.kind {
                _ if word.is_blank() => continue,
                Semi => {
                    has_ended = true;
                    continue;
                }
                Literal { .. } | Comma | Minus => {}
                PositionalParam { .. } => {
                    parameters = parameters.max(word.parameter().unwrap_or(0))
                }
                kind => {
                    let name = word.text.trim_matches('"');
                    is_plain &= !matches!(kind, Unknown)
                        && !WATCHED_NAMES.iter().any(|it| it.eq_ignore_ascii_case(name));
                    names.extend(name.as_bytes());
                    names.push(b' ');
                }
            }
            is_plain &= !has_ended;
            (first, end) = (first.or(Some(word)), word.end());
        }
        names.make_ascii_lowercase();
        Self {
            sql: first
                .and_then(|first| text.get(first.start..end))
                .unwrap_or_default(),
            start: first.map_or(0, |first| first.start),
            fingerprint: hash_of(names),
            parameters,
            is_lone_plain_query: is_plain
                && first.is_some_and(|it| it.is("select") || it.is("with")),
        }
    }
}

/// Quotes text so that it means the same whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    let escape = if text.contains('\\') { "E" } else { "" };
    format!(
        "{escape}'{}'",
        text.replace('\\', r"\\").replace('\'', "''")
    )
}

/// Replaces each `$n` for which `replacement` has something, given n - 1.
pub fn replace_parameters(sql: &str, replacement: impl Fn(usize) -> Option<String>) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
    for word in words(sql) {
        if let Some(text) = word
            .parameter()
            .and_then(|number| replacement(number.checked_sub(1)?))
        {
            replaced += &sql[copied..word.start];
            replaced += &format!("({text})");
            copied = word.end();
        }
    }
    replaced + &sql[copied..]
}
