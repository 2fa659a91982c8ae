//! Splits SQL as PostgreSQL's lexer does. There is no grammar here, so no syntax is too new.

use std::hash::{DefaultHasher, Hash, Hasher};

use squawk_lexer::TokenKind;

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

/// The hash is equal for statements that differ only in constants, the length of their lists, or layout.
pub fn fingerprint(sql: &str) -> u64 {
    use TokenKind::{Comma, Literal, Minus, PositionalParam};
    let mut hasher = DefaultHasher::new();
    for word in words(sql) {
        if !matches!(
            word.kind,
            Literal { .. } | PositionalParam { .. } | Comma | Minus
        ) {
            word.name().hash(&mut hasher);
        }
    }
    hasher.finish()
}

pub fn inline(sql: &str, values: &[Option<String>]) -> String {
    let (mut inlined, mut copied) = (String::new(), 0);
    for word in words(sql) {
        let Some(value) = word
            .parameter()
            .and_then(|number| values.get(number.checked_sub(1)?))
        else {
            continue;
        };
        inlined += &sql[copied..word.start];
        inlined += &match value {
            Some(text) => format!("(E'{}')", text.replace('\\', r"\\").replace('\'', "''")),
            None => "(NULL)".into(),
        };
        copied = word.end();
    }
    inlined + &sql[copied..]
}
