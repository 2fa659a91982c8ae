//! Streams statements and their bind parameters from `log_destination = jsonlog`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::collector::Collector;
use super::settings::Settings;
use super::split::{Piece, split};
use super::tokens::words;
use super::{LogFilter, Query};

const LIMIT_BYTES: u64 = 16 << 30;
const LINE_LIMIT_BYTES: u64 = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Deserialize)]
struct Entry {
    message: String,
    detail: Option<String>,
    dbname: Option<String>,
    application_name: Option<String>,
    error_severity: Option<String>,
    #[serde(default)]
    session_id: String,
    query_id: Option<i64>,
}

/// Returns `None` unless the file is named `.json` or begins with a brace.
pub fn open(path: &Path) -> Result<Option<BufReader<File>>> {
    if !path.is_file() {
        return Ok(None);
    }
    let open = || {
        let file = File::open(path)?;
        let size_bytes = file.metadata()?.len();
        let mut log = BufReader::new(file);
        if log.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            log.consume(BYTE_ORDER_MARK.len());
        }
        let is_named = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let is_log = is_named || log.fill_buf()?.trim_ascii_start().starts_with(b"{");
        ensure!(
            !is_log || size_bytes <= LIMIT_BYTES,
            "it is larger than the limit of {}; split it",
            ByteSize(LIMIT_BYTES)
        );
        Ok(is_log.then_some(log))
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

pub fn begins_with_an_entry(path: &Path) -> bool {
    let log = open(path).ok().flatten();
    let first = log.and_then(|log| log.take(LINE_LIMIT_BYTES).lines().next()?.ok());
    first.is_some_and(|line| serde_json::from_str::<Entry>(&line).is_ok())
}

pub fn read(
    mut log: impl BufRead,
    file: &str,
    filter: &LogFilter,
    collector: &mut Collector,
) -> Result<()> {
    let mut sessions: HashMap<String, Settings> = HashMap::new();
    let mut line = Vec::new();
    for number in 1u64.. {
        line.clear();
        let length = log
            .by_ref()
            .take(LINE_LIMIT_BYTES)
            .read_until(b'\n', &mut line)?;
        if length == 0 {
            break;
        }
        let name = format!("{file}:{number}");
        if length as u64 == LINE_LIMIT_BYTES && !line.ends_with(b"\n") {
            log.skip_until(b'\n')?;
            collector.skip_alike(
                &name,
                &format!("the line is over {}", ByteSize(LINE_LIMIT_BYTES)),
                1,
            );
        } else if let Ok(entry) = serde_json::from_slice::<Entry>(&line) {
            let mut settings = sessions.remove(&entry.session_id).unwrap_or_default();
            take(&entry, &name, filter, &mut settings, collector);
            if !settings.is_empty() && !entry.message.starts_with("disconnection: ") {
                sessions.insert(entry.session_id, settings);
            }
            collector.check_limit()?;
        } else if !line.trim_ascii().is_empty() {
            collector.skip_alike(&name, "it is not a whole line of jsonlog in UTF-8", 1);
        }
    }
    Ok(())
}

fn take(
    entry: &Entry,
    name: &str,
    filter: &LogFilter,
    settings: &mut Settings,
    collector: &mut Collector,
) {
    let is_log = entry
        .error_severity
        .as_deref()
        .is_none_or(|severity| severity == "LOG");
    let Some(text) = statement(&entry.message).filter(|_| is_log) else {
        return;
    };
    if entry.application_name.as_deref() == Some("cvmtune") {
        return collector.skip_alike(name, "cvmtune itself sent it", 1);
    }
    if let Some(other) = entry
        .dbname
        .as_ref()
        .filter(|&name| *name != filter.database)
    {
        return collector.skip_alike(
            name,
            &format!("it ran in the database {other}; --log-database takes another's"),
            1,
        );
    }
    for (_, piece) in split(text) {
        let Piece::Statement(sql) = piece else {
            continue;
        };
        match settings
            .take(&sql)
            .and_then(|query| query.map(|query| bound(query, entry)).transpose())
        {
            Ok(Some(query)) => collector.sample(
                Query {
                    name: name.into(),
                    ..query
                },
                filter.constants_per_statement,
            ),
            Ok(None) => {}
            Err(reason) => collector.skip_alike(name, &reason, 1),
        }
    }
}

/// Returns a message's statement. Lines for a parse, a bind or a further fetch only repeat one.
fn statement(message: &str) -> Option<&str> {
    let message = match message.strip_prefix("duration: ") {
        Some(timed) => timed.split_once(" ms")?.1.trim_start(),
        None => message,
    };
    let (kind, text) = message.split_once(": ")?;
    (kind == "statement"
        || kind.starts_with("execute ") && !kind.starts_with("execute fetch from "))
    .then_some(text)
}

fn bound(query: Query, entry: &Entry) -> Result<Query, String> {
    let Some(needed) = words(&query.sql).filter_map(|word| word.parameter()).max() else {
        return Ok(query);
    };
    let mut values = (entry.detail.as_deref().and_then(values))
        .filter(|values| values.len() >= needed)
        .ok_or("its parameters are not in the log; set log_parameter_max_length = -1")?;
    values.truncate(needed);
    Ok(Query {
        values,
        logged_query_id: entry.query_id.filter(|&id| id != 0),
        ..query
    })
}

/// Parses `parameters: $1 = 'it''s', $2 = NULL`, which is capitalised from PostgreSQL 17.
fn values(detail: &str) -> Option<Vec<Option<String>>> {
    let list = detail
        .strip_prefix(['p', 'P'])?
        .strip_prefix("arameters: ")?;
    let words: Vec<_> = words(list).collect();
    let value = |(at, assignment): (usize, &[super::tokens::Token])| match assignment {
        [name, _, value, ..] if name.parameter() == Some(at + 1) => match value.text {
            "NULL" => Some(None),
            quoted => Some(Some(
                quoted
                    .strip_prefix('\'')?
                    .strip_suffix('\'')?
                    .replace("''", "'"),
            )),
        },
        _ => None,
    };
    words.chunks(4).enumerate().map(value).collect()
}
