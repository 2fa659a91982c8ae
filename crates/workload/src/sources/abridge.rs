//! Shortens statements for a table. An ORM's all begin with a long list of columns, and differ after it.

use std::collections::{BTreeMap, BTreeSet};

use super::tokens::words;

const HEAD_CHARS: usize = 45;
const TAIL_CHARS: usize = 45;
const LONGEST_LIST_CHARS: usize = 30;
/// This much is shown before the place where two statements part.
const CONTEXT_CHARS: usize = 15;

/// Statements that would come out alike show the place where they differ.
pub fn abridge(statements: &[&str]) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (at, sql) in statements.iter().enumerate() {
        let (whole, short) = condense(sql);
        let short = Vec::from_iter(short.chars());
        let tail_at = short.len().saturating_sub(TAIL_CHARS);
        let whole = Vec::from_iter(whole.chars());
        alike
            .entry(head_and_part(&short, tail_at))
            .or_default()
            .push(([short, whole], at));
    }
    let mut abridged = vec![String::new(); statements.len()];
    for (short, group) in alike {
        // The select lists come back only if some differ in nothing else.
        let [shorts, wholes] =
            [0, 1].map(|form| BTreeSet::from_iter(group.iter().map(|it| &it.0[form])).len());
        let mut group = Vec::from_iter(
            group
                .iter()
                .map(|(forms, at)| (forms[usize::from(wholes > shorts)].clone(), *at)),
        );
        group.sort();
        let mut texts = Vec::from_iter(group.iter().map(|it| &it.0));
        texts.dedup();
        for (whole, at) in &group {
            let place = texts.partition_point(|it| *it < whole);
            let neighbours = [place.wrapping_sub(1), place + 1].map(|it| texts.get(it));
            let shared =
                |other: &&Vec<char>| whole.iter().zip(*other).take_while(|(a, b)| a == b).count();
            abridged[*at] = match neighbours.into_iter().flatten().map(shared).max() {
                Some(shared) => head_and_part(whole, shared.saturating_sub(CONTEXT_CHARS)),
                None => short.clone(),
            };
        }
    }
    abridged
}

fn head_and_part(text: &[char], part_at: usize) -> String {
    let part_at = part_at.max(HEAD_CHARS);
    let part = |from, count| String::from_iter(text.iter().skip(from).take(count));
    let gap = |is_there| if is_there { "…" } else { "" };
    let ends_early = part_at + TAIL_CHARS < text.len();
    [
        &part(0, HEAD_CHARS),
        gap(part_at > HEAD_CHARS),
        &part(part_at, TAIL_CHARS),
        gap(ends_early),
    ]
    .concat()
}

/// Returns the text without comments, quotes and the columns' tables, and that without a long select list.
fn condense(sql: &str) -> (String, String) {
    let tokens = Vec::from_iter(words(sql));
    let (mut text, mut depth, mut names_a_table) = (String::new(), 0_i32, false);
    let (mut list_start, mut list_end, mut end, mut is_spaced) = (None, None, 0, false);
    for (at, token) in tokens.iter().enumerate() {
        is_spaced |= token.start > end && !text.is_empty();
        end = token.end();
        let is_qualifier = token.text == "." || tokens.get(at + 1).is_some_and(|it| it.text == ".");
        if is_qualifier && !names_a_table {
            continue;
        }
        if !is_qualifier && token.text != "(" {
            names_a_table = ["from", "join", "update", "into"]
                .iter()
                .any(|it| token.is(it));
        }
        depth += i32::from(token.text == "(") - i32::from(token.text == ")");
        if depth == 0 && token.is("from") && list_start.is_some() {
            list_end.get_or_insert(text.len());
        }
        text.extend(std::mem::take(&mut is_spaced).then_some(' '));
        text += token.text.trim_matches('"');
        if depth == 0 && token.is("select") {
            list_start.get_or_insert(text.len());
        }
    }
    let short = match list_start.zip(list_end) {
        Some((start, end)) if end - start > LONGEST_LIST_CHARS => {
            format!("{} …{}", &text[..start], &text[end..])
        }
        _ => text.clone(),
    };
    (text, short)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_orms_statements_are_told_apart() {
        let orm = |more: &str, rest: &str| {
            let columns =
                String::from_iter((0..20).map(|at| format!(r#", "shop_item"."column_{at}""#)));
            format!(
                r#"/* view */ SELECT "shop_item"."id"{columns}{more} FROM "t1"."shop_item" WHERE {rest}"#
            )
        };
        let texts = [
            orm("", r#""shop_item"."sku" = $1 LIMIT $2"#),
            orm("", r#""shop_item"."price" < $1"#),
            orm(", a AS rank", "true"),
            orm(", a AS score", "true"),
            "SELECT count(*)\n  FROM é".into(),
            String::new(),
        ];
        let abridged = abridge(&texts.each_ref().map(String::as_str));
        assert_eq!(
            abridged[0],
            "SELECT … FROM t1.shop_item WHERE sku = $1 LIMIT $2"
        );
        assert_eq!(abridged[1], "SELECT … FROM t1.shop_item WHERE price < $1");
        assert!(
            abridged[2].contains("a AS rank") && abridged[3].contains("a AS score"),
            "{abridged:?}"
        );
        assert_eq!(abridged[4..], ["SELECT count(*) FROM é", ""]);
        assert!(
            abridged
                .iter()
                .all(|it| it.chars().count() <= HEAD_CHARS + TAIL_CHARS + 2)
        );
    }
}
