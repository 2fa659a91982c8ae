//! Takes apart the conditions that EXPLAIN prints. Each operator there has its own parentheses, and
//! the constants have been replaced.

use crate::search::constants::tokens;

/// A condition that compares one of a table's columns with something from elsewhere.
pub struct Comparison {
    /// It is quoted as in SQL.
    pub column: String,
    pub operator: String,
    pub wrapper: Option<Wrapper>,
}

/// What is done to the column before it is compared.
#[derive(PartialEq)]
pub enum Wrapper {
    Cast(String),
    /// A function of the column alone.
    Call(String),
    Expression,
}

/// Splits at each `separator` that is outside all parentheses and quotes.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth, mut is_quoted) = (Vec::new(), 0, 0, false);
    for (at, char) in text.char_indices() {
        match char {
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '(' | '[' => depth += 1,
            ')' | ']' => depth -= 1,
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

fn bare(text: &str) -> &str {
    let is_one = || [" ", "::"].iter().all(|it| split(text, it).len() == 1);
    let inner = text.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
    inner.filter(|_| is_one()).unwrap_or(text)
}

pub fn conjuncts(conditions: &[String]) -> Vec<&str> {
    conditions
        .iter()
        .flat_map(|it| split(bare(it), " AND "))
        .collect()
}

pub fn disjuncts(condition: &str) -> Vec<&str> {
    split(bare(condition), " OR ")
}

pub fn unquoted(name: &str) -> String {
    let inner = name.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    inner.map_or(name.into(), |it| it.replace("\"\"", "\""))
}

fn words(text: &str) -> Vec<&str> {
    let padded = [""].into_iter().chain(tokens(text).map(|(_, word)| word));
    padded.chain([""]).collect()
}

/// Each column in the text, after its table's alias. A type or a function can have a dot too.
pub fn columns(text: &str) -> Vec<(String, String)> {
    let words = words(text);
    let column = |near: &[&str]| match *near {
        [before, alias, ".", column, after] if before != ":" && after != "(" => {
            Some((unquoted(alias), column.into()))
        }
        _ => None,
    };
    words.windows(5).filter_map(column).collect()
}

pub fn called_functions(text: &str) -> Vec<String> {
    let words = words(text);
    let is_a_name =
        |word: &str| word.starts_with(|it: char| it.is_lowercase() || "\"_".contains(it));
    let function = |near: &[&str]| match *near {
        [before, name, "("] if before != ":" && is_a_name(name) => Some(name.into()),
        _ => None,
    };
    words.windows(3).filter_map(function).collect()
}

/// The column, if that is all of the text.
pub fn plain_column(text: &str, alias: &str) -> Option<String> {
    let [own, column] = split(text, ".")[..] else {
        return None;
    };
    (unquoted(own) == alias && words(column).len() == 3).then(|| column.into())
}

impl Comparison {
    pub fn of(conjunct: &str, alias: &str) -> Option<Self> {
        let parts = split(bare(conjunct), " ");
        let is_an_operator = |word: &&str| {
            *word == "IS" || *word != "?" && word.chars().all(|it| "=<>~*!@&|#%^+-/".contains(it))
        };
        let (left, rest) = parts.split_at(parts.iter().position(is_an_operator)?);
        let (operator, right) = match rest {
            ["IS", "NULL"] => ("=", &[][..]),
            _ => rest
                .split_first()
                .map(|(operator, right)| (*operator, right))?,
        };
        let own = |side: &str| {
            let all = columns(side).into_iter().filter(|it| it.0 == alias);
            Vec::from_iter(all.map(|it| it.1))
        };
        let [left, right] = [left, right].map(|side| side.join(" "));
        let (side, column) = match (&own(&left)[..], &own(&right)[..]) {
            ([column], []) => (left, column.clone()),
            // The column of `? = ANY (tags)` is an array.
            ([], [column]) if !right.starts_with("ANY") => (right, column.clone()),
            _ => return None,
        };
        Some(Self {
            wrapper: wrapper(&side, alias),
            column,
            operator: operator.into(),
        })
    }
}

fn wrapper(side: &str, alias: &str) -> Option<Wrapper> {
    if plain_column(side, alias).is_some() {
        return None;
    }
    let is_the_column = |text| plain_column(bare(text), alias).is_some();
    let call =
        (side.split_once('(')).and_then(|(name, rest)| Some((name, rest.strip_suffix(')')?)));
    Some(match (&split(side, "::")[..], call) {
        (&[operand, to], _) if is_the_column(operand) => Wrapper::Cast(to.into()),
        ([_], Some((name, argument)))
            if !name.is_empty() && is_the_column(argument.trim_end_matches("::text")) =>
        {
            Wrapper::Call(name.into())
        }
        _ => Wrapper::Expression,
    })
}
