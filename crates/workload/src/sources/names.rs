//! Finds what a piece of SQL may refer to. Without a grammar it finds too much, and never too little.

use std::collections::BTreeSet;

use serde::Serialize;
use squawk_lexer::TokenKind;

use super::tokens::{Token, words};

const OPERATOR_CHARACTERS: &str = "+-*/<>=~!@#%^&|`?";
/// A name that follows one of these is a value or a table, and not a type.
const BEFORE_A_VALUE: [&str; 19] = [
    "select", "distinct", "from", "join", "only", "table", "where", "having", "on", "by", "and",
    "or", "not", "when", "then", "else", "case", "as", "return",
];

#[derive(Debug, Default, PartialEq)]
pub struct Names {
    pub identifiers: BTreeSet<Identifier>,
    /// Each entry is a run of operator characters, which may hold several operators.
    pub operators: BTreeSet<String>,
    /// Whether a name is written as `U&"…"`, which is not decoded here.
    pub has_unicode_escapes: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Identifier {
    /// The name before the identifier's dot, which may be a schema.
    qualifier: Option<String>,
    name: String,
    /// The number of arguments, if the identifier is written as a call. `(x).f` is a way to write `f(x)`.
    arguments: Option<usize>,
    /// Whether the identifier stands where a cast has its type.
    is_cast: bool,
    /// Whether the identifier may be a type in a declaration or before a constant, as in `x t` and `t '1'`.
    may_be_type: bool,
    /// Whether the qualifier may stand for a function's result, which can have any type.
    may_be_of_scalar: bool,
}

impl Names {
    pub fn of(sql: &str) -> Self {
        let words: Vec<_> = words(sql).collect();
        let arguments = arguments_by_parenthesis(&words);
        let function_aliases = function_aliases(&words);
        let mut names = Self::default();
        let mut operator = String::new();
        for (at, word) in words.iter().enumerate() {
            if word
                .text
                .chars()
                .all(|letter| OPERATOR_CHARACTERS.contains(letter))
            {
                operator += word.text;
                continue;
            }
            names.operators.insert(std::mem::take(&mut operator));
            names.has_unicode_escapes |=
                matches!(word.kind, TokenKind::QuotedIdent { uescape: true, .. });
            let is_followed_by = |text| words.get(at + 1).is_some_and(|next| next.is(text));
            let Some(name) = identifier(word).filter(|_| !is_followed_by(".")) else {
                continue;
            };
            let (before, qualifier, is_selected) = match &words[..at] {
                [before @ .., owner, dot] if dot.is(".") => (before, identifier(owner), true),
                before => (before, None, false),
            };
            let is_after = |text| before.last().is_some_and(|last| last.is(text));
            let ends_a_cast = is_after("as") && (is_followed_by(")") || is_followed_by("["));
            let is_declared = before
                .last()
                .and_then(identifier)
                .is_some_and(|last| !BEFORE_A_VALUE.contains(&&*last));
            let is_before_a_constant = (words.get(at + 1))
                .is_some_and(|next| matches!(next.kind, TokenKind::Literal { .. }));
            names.identifiers.insert(Identifier {
                arguments: (arguments.get(at + 1).copied().flatten())
                    .or((is_selected && qualifier.is_none()).then_some(1)),
                is_cast: is_after(":") || ends_a_cast,
                may_be_type: is_declared || is_before_a_constant,
                may_be_of_scalar: (qualifier.as_ref())
                    .is_some_and(|alias| function_aliases.contains(alias)),
                qualifier,
                name,
            });
        }
        names.operators.remove("");
        names
    }
}

/// Returns the names that a function in FROM may go by: its own, and the one that follows it.
fn function_aliases(words: &[Token]) -> BTreeSet<String> {
    let words: Vec<_> = words.iter().filter(|word| !word.is("as")).collect();
    let ends_a_call = |word: &Token| {
        let is_keyword = |name: String| {
            name.starts_with("current_")
                || name.starts_with("localtime")
                || name == "user"
                || name.ends_with("_user")
        };
        word.is(")") || word.is("ordinality") || identifier(word).is_some_and(is_keyword)
    };
    let alias = |&[first, second]: &[&Token; 2]| match second.is("(") {
        true => identifier(first),
        false => identifier(second).filter(|_| ends_a_call(first)),
    };
    words.array_windows().filter_map(alias).collect()
}

/// Returns a name as the catalog spells it.
fn identifier(word: &Token) -> Option<String> {
    match word.kind {
        TokenKind::Ident => Some(word.text.to_ascii_lowercase()),
        TokenKind::QuotedIdent { .. } => {
            let inside = word.text.strip_prefix('"')?.strip_suffix('"')?;
            Some(inside.replace("\"\"", "\""))
        }
        _ => None,
    }
}

/// Counts the items in each parenthesis, indexed by the word that opens it.
fn arguments_by_parenthesis(words: &[Token]) -> Vec<Option<usize>> {
    let (mut counts, mut open) = (vec![None; words.len()], Vec::new());
    for (at, word) in words.iter().enumerate() {
        match word.kind {
            TokenKind::OpenParen => {
                let is_empty = words.get(at + 1).is_some_and(|next| next.is(")"));
                counts[at] = Some(usize::from(!is_empty));
                open.push(at);
            }
            TokenKind::OpenBracket => open.push(at),
            TokenKind::CloseParen | TokenKind::CloseBracket => drop(open.pop()),
            TokenKind::Comma => {
                if let Some(Some(count)) = open.last().map(|&start| &mut counts[start]) {
                    *count += 1;
                }
            }
            _ => {}
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_found_with_their_arguments_and_not_in_strings_or_comments() {
        let sql =
            r#"SELECT App.F(g(), ARRAY[1, 2], (1, 2)), "A""b" /* c() */ (1), 'd()', (x).e, t.h"#;
        let calls: Vec<_> = (Names::of(sql).identifiers.into_iter())
            .filter_map(|call| Some((call.qualifier, call.name, call.arguments?)))
            .collect();
        let call =
            |schema: Option<&str>, name: &str, count| (schema.map(Into::into), name.into(), count);
        assert_eq!(
            calls,
            [
                call(None, "A\"b", 1),
                call(None, "e", 1),
                call(None, "g", 0),
                call(Some("app"), "f", 3)
            ]
        );
    }

    proptest::proptest! {
        #[test]
        fn no_text_is_a_panic(sql in "[a\"U&'().,:é \\[\\]<]{0,30}") {
            assert!(Names::of(&sql).identifiers.len() <= sql.len());
        }
    }
}
