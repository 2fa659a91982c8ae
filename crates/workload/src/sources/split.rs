//! Cuts a script into statements, where psql would.

use squawk_lexer::TokenKind;

use super::tokens::Token;

/// Looking for a statement's functions can take fifty times its size.
pub const STATEMENT_LIMIT_BYTES: usize = 1 << 20;
pub const TOO_LONG: &str = "it is longer than the limit of 1 MiB for a statement and its values; put a long list in a table";

#[derive(Debug, PartialEq)]
pub enum Piece {
    Statement(String),
    /// Only the command's name is kept, as the arguments of `\connect` may hold a password.
    MetaCommand(String),
    /// An unclosed definition takes in the rest of the script.
    Unclosed,
    TooLong,
}

/// These meta-commands end a statement, as a semicolon does.
const TERMINATORS: [&str; 7] = [
    r"\g",
    r"\gx",
    r"\gset",
    r"\gexec",
    r"\gdesc",
    r"\watch",
    r"\crosstabview",
];

#[derive(Default)]
struct OpenStatement<'a> {
    line: usize,
    sql: String,
    /// The statement's length leaves out its trailing comments.
    length: usize,
    first: Option<Token<'a>>,
    last: Option<Token<'a>>,
    /// Inside a rule's parentheses or a function's BEGIN ATOMIC, a semicolon ends nothing.
    depth: usize,
    has_data: bool,
}

impl<'a> OpenStatement<'a> {
    fn push(&mut self, token: Token<'a>, line: usize) {
        if token.is_blank() {
            self.sql.extend(self.first.map(|_| token.text));
            return;
        }
        if self.first.is_none() {
            self.line = line;
        }
        let first = *self.first.get_or_insert(token);
        let follows = |keyword| self.last.is_some_and(|last| last.is(keyword));
        self.has_data |= first.is("copy") && follows("from") && token.is("stdin");
        if first.is("create") {
            if token.is("(") || token.is("case") || token.is("atomic") && follows("begin") {
                self.depth += 1;
            } else if token.is(")") || token.is("end") {
                self.depth = self.depth.saturating_sub(1);
            }
        }
        self.sql += token.text;
        (self.length, self.last) = (self.sql.len(), Some(token));
    }

    fn close(&mut self) -> Option<(usize, Piece)> {
        let mut closed = std::mem::take(self);
        closed.sql.truncate(closed.length);
        let piece = match closed.length {
            0 => return None,
            1..=STATEMENT_LIMIT_BYTES => Piece::Statement(closed.sql),
            _ => Piece::TooLong,
        };
        Some((closed.line, piece))
    }
}

/// Gives each piece with the line that it starts on. A list of them could take many times the script's size.
pub fn split(script: &str) -> impl Iterator<Item = (usize, Piece)> {
    let (mut open, mut at, mut line) = (OpenStatement::default(), 0, 1);
    std::iter::from_fn(move || {
        while let Some(token) = Token::at(script, at) {
            let rest = &script[at..];
            let (mut length, mut piece) = (token.text.len(), None);
            if token.is("\\") {
                length = rest.find('\n').unwrap_or(rest.len());
                let letters = rest[1..]
                    .bytes()
                    .take_while(u8::is_ascii_alphabetic)
                    .count();
                let command = &rest[..=letters];
                piece = match TERMINATORS.contains(&command) {
                    true => open.close(),
                    false => Some((line, Piece::MetaCommand(command.into()))),
                };
            } else if token.kind == TokenKind::Semi && open.depth == 0 {
                if open.has_data {
                    length = rest.find("\n\\.").map_or(rest.len(), |end| end + 3);
                }
                piece = open.close();
            } else {
                open.push(token, line);
            }
            line += rest[..length].matches('\n').count();
            at += length;
            if piece.is_some() {
                return piece;
            }
        }
        let is_unclosed = open.depth > 0;
        let (line, piece) = open.close()?;
        Some((line, if is_unclosed { Piece::Unclosed } else { piece }))
    })
}
