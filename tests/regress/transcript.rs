//! Reads what `psql --echo-all` printed for a script, and finds the statement behind each output.

use std::collections::HashSet;

use squawk_lexer::{TokenKind, tokenize};

#[derive(Debug)]
pub struct Item<'a> {
    pub line_number: usize,
    /// The last one that was echoed before an output.
    pub statement: Statement,
    pub content: Content<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Content<'a> {
    /// A line of the script.
    Echo(&'a str),
    Table(Table<'a>),
    /// Notices and errors, or output in any format but the aligned one.
    Messages(Vec<&'a str>),
}

#[derive(Debug, PartialEq)]
pub struct Table<'a> {
    pub columns: Vec<&'a str>,
    /// A row has several lines if one of its values has.
    pub rows: Vec<&'a [&'a str]>,
    /// Such as `(2 rows)`.
    pub footer: &'a str,
}

#[derive(Clone, Debug, Default)]
pub struct Statement {
    /// Without comments, in lower case, and with one space for each run of white space.
    pub text: String,
    /// The words outside all parentheses.
    outer_words: Vec<String>,
}

impl Statement {
    /// The last statement in `sql`, or none if a command of psql's own comes after it.
    fn last_in(sql: &str) -> Self {
        let (mut last, mut open) = (Self::default(), Self::default());
        let (mut rest, mut depth) = (sql, 0_usize);
        while let Some(token) = tokenize(rest).next().filter(|token| token.len > 0) {
            let (text, after) = rest.split_at(token.len as usize);
            rest = after;
            match (token.kind, text) {
                (TokenKind::LineComment | TokenKind::BlockComment { .. }, _) => {}
                (TokenKind::Whitespace, _) if open.text.is_empty() || open.text.ends_with(' ') => {}
                (TokenKind::Whitespace, _) => open.text.push(' '),
                (_, ";") => (last, depth) = (std::mem::take(&mut open), 0),
                (_, "\\") => {
                    rest = rest.split_once('\n').unwrap_or_default().1;
                    (last, depth) = (std::mem::take(&mut open), 0);
                }
                (kind, _) => {
                    depth = (depth + usize::from(text == "(")).saturating_sub((text == ")").into());
                    if kind == TokenKind::Ident && depth == 0 {
                        open.outer_words.push(text.to_lowercase());
                    }
                    open.text += &text.to_lowercase();
                }
            }
        }
        last
    }

    pub fn is_explain(&self) -> bool {
        self.starts_with(&["explain"])
    }

    /// Whether it surely leaves the order of its rows open. EXECUTE and FETCH do not show that.
    pub fn is_unordered(&self) -> bool {
        let is_order_by = |pair: &[String]| pair == ["order", "by"];
        self.starts_with(&[
            "select", "with", "table", "insert", "update", "delete", "merge",
        ]) && !self.outer_words.windows(2).any(is_order_by)
    }

    fn starts_with(&self, keywords: &[&str]) -> bool {
        let first = self.text.split([' ', '(']).next();
        first.is_some_and(|first| keywords.contains(&first))
    }
}

pub fn read<'a>(script: &str, lines: &'a [&'a str]) -> Vec<Item<'a>> {
    let script: HashSet<_> = script.lines().chain([""]).collect();
    let (mut items, mut at) = (Vec::<Item>::new(), 0);
    let (mut echoed, mut latest) = (String::new(), Statement::default());
    while let Some(&line) = lines.get(at) {
        let (content, length) = if script.contains(line) {
            (Content::Echo(line), 1)
        } else if let Some((table, length)) = table_at(&lines[at..]) {
            (Content::Table(table), length)
        } else {
            (Content::Messages(vec![line]), 1)
        };
        let line_number = at + 1;
        at += length;
        let statement = match (&content, items.last_mut().map(|last| &mut last.content)) {
            (Content::Messages(_), Some(Content::Messages(earlier))) => {
                earlier.push(line);
                continue;
            }
            (Content::Echo(_), _) => {
                echoed.extend([line, "\n"]);
                Statement::default()
            }
            _ => {
                if !echoed.is_empty() {
                    latest = Statement::last_in(&std::mem::take(&mut echoed));
                }
                latest.clone()
            }
        };
        items.push(Item {
            line_number,
            statement,
            content,
        });
    }
    items
}

/// The table that `lines` start with, if they do, and how many of them it takes.
fn table_at<'a>(lines: &'a [&'a str]) -> Option<(Table<'a>, usize)> {
    let [header, rule, rest @ ..] = lines else {
        return None;
    };
    let is_rule = rule.starts_with("---") && rule.chars().all(|mark| "-+".contains(mark));
    if !header.starts_with(' ') || !is_rule {
        return None;
    }
    let end = rest.iter().position(|line| !line.starts_with(' '))?;
    let (count, unit) = rest[end].strip_prefix('(')?.split_once(' ')?;
    let is_footer = count.parse::<u64>().is_ok() && ["row)", "rows)"].contains(&unit);
    let is_continued = |line: &str| line.ends_with('+') || line.contains("+|");
    let table = Table {
        columns: header.split('|').map(str::trim).collect(),
        rows: rest[..end]
            .split_inclusive(|line| !is_continued(line))
            .collect(),
        footer: rest[end],
    };
    is_footer.then_some((table, end + 3))
}
