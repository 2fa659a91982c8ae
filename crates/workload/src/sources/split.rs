//! Cuts a script into statements, where psql would.

use squawk_lexer::TokenKind;

use super::tokens::Token;

#[derive(Debug, PartialEq)]
pub enum Piece {
    Statement(String),
    /// Only the command's name is kept, as the arguments of `\connect` may hold a password.
    MetaCommand(String),
    /// An unclosed definition takes in the rest of the script.
    Unclosed,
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
        closed
            .first
            .map(|_| (closed.line, Piece::Statement(closed.sql)))
    }
}

/// Returns each piece with the line that it starts on.
pub fn split(script: &str) -> Vec<(usize, Piece)> {
    let (mut pieces, mut open) = (Vec::new(), OpenStatement::default());
    let (mut at, mut line) = (0, 1);
    while let Some(token) = Token::at(script, at) {
        let rest = &script[at..];
        let mut length = token.text.len();
        if token.is("\\") {
            length = rest.find('\n').unwrap_or(rest.len());
            let letters = rest[1..]
                .bytes()
                .take_while(u8::is_ascii_alphabetic)
                .count();
            let command = &rest[..=letters];
            if TERMINATORS.contains(&command) {
                pieces.extend(open.close());
            } else {
                pieces.push((line, Piece::MetaCommand(command.into())));
            }
        } else if token.kind == TokenKind::Semi && open.depth == 0 {
            if open.has_data {
                length = rest.find("\n\\.").map_or(rest.len(), |end| end + 3);
            }
            pieces.extend(open.close());
        } else {
            open.push(token, line);
        }
        line += rest[..length].matches('\n').count();
        at += length;
    }
    if open.depth > 0 {
        pieces.push((open.line, Piece::Unclosed));
    } else {
        pieces.extend(open.close());
    }
    pieces
}
