//! Replaces the constants in a statement's text and in its plans, as they may be secrets.
//!
//! Text stays in the database's encoding, with a `char` for each byte. That is safe to lex, as no
//! server encoding uses ASCII's bytes for anything else.

use squawk_lexer::{LiteralKind, TokenKind};

/// A number in parentheses after one of these is part of a type's name.
const SIZED_TYPES: [&str; 9] = [
    "bit",
    "char",
    "character",
    "decimal",
    "numeric",
    "time",
    "timestamp",
    "varchar",
    "varying",
];
/// What follows one of these words in a plan is no value of the statement's.
const PLAN_LABELS: [&str; 5] = ["SubPlan", "InitPlan", "Planned", "Removed", "Copy"];

/// Replaces each constant by the next free `$n`, as `pg_stat_statements` does, and drops comments.
/// `has_escapes` is true where `standard_conforming_strings` is off.
pub fn hide_in_statement(sql: &[u8], has_escapes: bool) -> Vec<u8> {
    let mut sql = widen(sql);
    if has_escapes {
        sql = sql.replace(r"\\", "__").replace(r"\'", "__");
    }
    let numbers = tokens(&sql).filter_map(|(_, text)| text.strip_prefix('$')?.parse().ok());
    let mut last: u64 = numbers.max().unwrap_or(0);
    narrow(&hide(&sql, false, || {
        last = last.saturating_add(1);
        format!("${last}")
    }))
}

/// Replaces each constant in the text of `EXPLAIN (COSTS OFF)` by `?`, as `$n` has other uses there.
/// Every name in it must be quoted as in SQL.
pub fn hide_in_plan(plan: &[u8]) -> Vec<u8> {
    narrow(&hide_in_condition(&widen(plan)))
}

/// The same for one of a plan's conditions.
pub fn hide_in_condition(condition: &str) -> String {
    hide(condition, true, || "?".into())
}

pub fn narrow(text: &str) -> Vec<u8> {
    (text.chars().map(|char| u8::try_from(char).unwrap_or(b'?'))).collect()
}

pub fn widen(text: &[u8]) -> String {
    text.iter().copied().map(char::from).collect()
}

pub(crate) fn tokens(mut rest: &str) -> impl Iterator<Item = (TokenKind, &str)> {
    squawk_lexer::tokenize(rest).map_while(move |token| {
        let text;
        (text, rest) = rest.split_at_checked(token.len as usize)?;
        Some((token.kind, text))
    })
}

fn hide(text: &str, is_a_plan: bool, mut placeholder: impl FnMut() -> String) -> String {
    let is_any = |word: &str, words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(word));
    let (mut shown, mut before, mut is_in_a_type) = (String::new(), ["", ""], false);
    for (kind, text) in tokens(text) {
        let is_labelled = is_a_plan && PLAN_LABELS.contains(&before[usize::from(before[1] != ":")]);
        let is_constant = match kind {
            TokenKind::Whitespace => {
                shown += text;
                continue;
            }
            TokenKind::LineComment | TokenKind::BlockComment { .. } => {
                shown.push(' ');
                continue;
            }
            TokenKind::Literal {
                kind: LiteralKind::Int { .. },
            } => !is_in_a_type && !is_labelled,
            TokenKind::Literal { .. } => true,
            TokenKind::Ident if is_any(text, &["true", "false"]) => {
                !is_labelled && !before.iter().any(|word| is_any(word, &["is"]))
            }
            _ => false,
        };
        is_in_a_type = match kind {
            TokenKind::OpenParen => is_any(before[1], &SIZED_TYPES) && before[0] != ".",
            TokenKind::Comma | TokenKind::Literal { .. } => is_in_a_type,
            _ => false,
        };
        match is_constant {
            true => shown += &placeholder(),
            false => shown += text,
        }
        before = [before[1], text];
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_constant_in_a_statement_is_replaced() {
        for (sql, expected) in [
            (
                "SELECT a1, \"it's\" FROM t WHERE x = $2 AND y = 'it''s' AND z > -1.5e3 LIMIT 10",
                "SELECT a1, \"it's\" FROM t WHERE x = $2 AND y = $3 AND z > -$4 LIMIT $5",
            ),
            (
                r"SELECT E'a\'b', $q$ ' $q$, U&'\0041', B'01', X'ff', N'n', 0x1F, 1_000, '\', .5",
                "SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10",
            ),
            (
                "UPDATE t /* pw=x /* y */ */SET a = true -- z\nWHERE b IS NOT FALSE",
                "UPDATE t  SET a = $1  \nWHERE b IS NOT FALSE",
            ),
            (
                "SELECT 5::numeric(10,2), f(7), my.time(8), 'cut",
                "SELECT $1::numeric(10,2), f($2), my.time($3), $4",
            ),
        ] {
            let shown = hide_in_statement(sql.as_bytes(), false);
            assert_eq!(String::from_utf8(shown).unwrap(), expected);
        }
        assert_eq!(hide_in_statement(br"f('a\'b', '\\')", true), b"f($1, $2)");
        assert_eq!(
            hide_in_statement(b"m\xf6\xa0 = '\xf6'", false),
            b"m\xf6\xa0 = $1"
        );
    }

    #[test]
    fn a_plan_keeps_its_structure_and_loses_its_values() {
        let plan = "Gather
  Workers Planned: 2
  CTE \"it's\"
    ->  Seq Scan on t t_1
          Filter: ((h = crypt('S3\nCTE cret'::text, h)) AND (n = 4711) AND (SubPlan 1) AND (m = $0))
  ->  CTE Scan on \"it's\"
        Filter: (k = ANY ('{1,2}'::integer[]))";
        let expected =
            (plan.replace("'S3\nCTE cret'", "?").replace("4711", "?")).replace("'{1,2}'", "?");
        assert_eq!(
            String::from_utf8(hide_in_plan(plan.as_bytes())).unwrap(),
            expected
        );
    }
}
