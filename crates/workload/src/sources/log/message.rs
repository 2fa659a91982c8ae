//! Understands the messages that tell of a statement, as PostgreSQL and auto_explain word them.

use std::borrow::Cow;

use serde::Deserialize;

use super::{Entry, translated};
use crate::sources::split::{STATEMENT_LIMIT_BYTES, TOO_LONG};
use crate::sources::tokens::{Token, words};

pub enum Message<'a> {
    Statement {
        text: &'a str,
        is_prepared: bool,
    },
    /// A statement that must not be run, with the reason.
    Unusable(&'static str),
    /// An entry of auto_explain's.
    Plan(Result<Plan<'a>, &'static str>),
    /// The time of the statement that `log_statement` has logged before.
    Duration,
    /// A later part of a statement's rows.
    Fetch,
    /// A session begins or ends.
    Boundary,
    Other,
}

#[derive(Deserialize)]
pub struct Plan<'a> {
    #[serde(rename = "Query Text")]
    pub text: Cow<'a, str>,
    /// auto_explain logs these from PostgreSQL 16 on.
    #[serde(rename = "Query Parameters")]
    pub parameters: Option<Cow<'a, str>>,
}

/// Returns the message and its milliseconds. Lines for a parse or a bind only repeat a statement.
pub fn parse<'a>(entry: &Entry<'a>) -> (Message<'a>, Option<f64>) {
    let (message, ms) = parse_text(entry.message);
    let fault = |text: &str, values: Option<&str>| {
        let bytes = text.len() + values.map_or(0, str::len);
        (entry.damage).or((bytes > STATEMENT_LIMIT_BYTES).then_some(TOO_LONG))
    };
    let message = match message {
        Message::Statement { text, .. } => {
            fault(text, entry.detail).map_or(message, Message::Unusable)
        }
        Message::Plan(Ok(plan)) => {
            Message::Plan(fault(&plan.text, plan.parameters.as_deref()).map_or(Ok(plan), Err))
        }
        Message::Plan(Err(reason)) => Message::Plan(Err(entry.damage.unwrap_or(reason))),
        Message::Other if translated::tells_of_a_statement(entry.message) => {
            Message::Unusable(translated::REASON)
        }
        other => other,
    };
    (message, ms)
}

fn parse_text(message: &str) -> (Message<'_>, Option<f64>) {
    let timed = message
        .strip_prefix("duration: ")
        .and_then(|timed| timed.split_once(" ms"));
    let ms = timed
        .and_then(|(ms, _)| ms.parse().ok())
        .filter(|ms| (0.0..1e12).contains(ms));
    let rest = timed.map_or(message, |(_, rest)| rest.trim_start());
    let (kind, text) = rest.split_once(':').unwrap_or((rest, ""));
    let message = match kind {
        "" if ms.is_some() => Message::Duration,
        "statement" => Message::Statement {
            text,
            is_prepared: false,
        },
        "plan" if ms.is_some() => Message::Plan(plan(text.trim_start())),
        "connection received" | "connection authorized" | "disconnection" => Message::Boundary,
        _ if kind.starts_with("execute fetch from ") => Message::Fetch,
        _ => match kind.strip_prefix("execute ") {
            Some(name) => Message::Statement {
                // A statement's name can have a colon too.
                text: rest.split_once(": ").map_or("", |(_, text)| text),
                is_prepared: !name.starts_with("<unnamed>"),
            },
            None => Message::Other,
        },
    };
    (message, ms)
}

fn plan(explained: &str) -> Result<Plan<'_>, &'static str> {
    const UNKNOWN: &str =
        "auto_explain's entry is in an unknown format; set auto_explain.log_format to text or json";
    if explained.starts_with('{') {
        return serde_json::from_str(explained).map_err(|_| UNKNOWN);
    }
    // Nothing marks the end of the query but the plan's first line. A query can have a column named
    // cost, or a plan in a comment, so that line is the last one that has a cost and is no child's.
    let rest = explained.strip_prefix("Query Text: ").ok_or(UNKNOWN)?;
    let is_root = |end: &usize| {
        let line = rest[end + 1..].lines().next().unwrap_or_default();
        line.starts_with(|first: char| first.is_ascii_uppercase()) && line.contains("  (cost=")
    };
    let end = memchr::memrchr_iter(b'\n', rest.as_bytes()).find(is_root);
    let query = &rest[..end.ok_or(UNKNOWN)?];
    let (text, parameters) = query.split_once("\nQuery Parameters: ").unzip();
    Ok(Plan {
        text: text.unwrap_or(query).into(),
        parameters: parameters.map(Into::into),
    })
}

/// The list in a detail such as `parameters: $1 = 'a'`, which is capitalised from PostgreSQL 17.
pub fn parameters(detail: &str) -> Option<&str> {
    detail.strip_prefix(['p', 'P'])?.strip_prefix("arameters: ")
}

/// Parses `$1 = 'it''s', $2 = NULL`, unless a value may be cut short.
pub fn values(list: &str) -> Option<Vec<Option<String>>> {
    let words: Vec<_> = words(list).collect();
    let value = |(at, assignment): (usize, &[Token])| match assignment {
        [name, _, value, ..] if name.parameter() == Some(at + 1) => match value.text {
            "NULL" => Some(None),
            // `log_parameter_max_length` puts dots in place of the rest.
            _ => value.string().filter(|it| !it.ends_with("...")).map(Some),
        },
        _ => None,
    };
    words.chunks(4).enumerate().map(value).collect()
}
