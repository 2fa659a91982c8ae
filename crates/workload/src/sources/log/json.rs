//! Reads PostgreSQL's jsonlog, and the JSON that CloudNativePG and Cloud SQL wrap its log in.

use std::fmt;
use std::io::BufReader;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, SeqAccess, Visitor};
use serde_json::Value;

use super::stderr::Lines;
use super::traffic::Traffic;
use super::{Entry, Input};
use crate::sources::LogFilter;

const CLOUD_SQL_PREFIX: &str = "%m [%p]: [%l-1] db=%d,user=%u ";

#[derive(Deserialize)]
struct Object {
    message: Option<String>,
    detail: Option<String>,
    context: Option<IgnoredAny>,
    #[serde(alias = "user_name")]
    user: Option<String>,
    #[serde(alias = "database_name")]
    dbname: Option<String>,
    application_name: Option<String>,
    error_severity: Option<String>,
    #[serde(default)]
    session_id: String,
    /// CloudNativePG writes it as a string.
    query_id: Option<Value>,
    /// CloudNativePG puts a record of csvlog here. Its operator's own lines have only `msg`.
    record: Option<Box<Object>>,
    msg: Option<IgnoredAny>,
    /// Cloud SQL puts lines of a stderr log here.
    #[serde(rename = "textPayload")]
    text_payload: Option<String>,
    timestamp: Option<Value>,
}

pub fn has_an_entry(head: &[u8]) -> bool {
    let first = head.trim_ascii_start();
    let mut objects =
        serde_json::Deserializer::from_slice(first.strip_prefix(b"[").unwrap_or(first)).into_iter();
    let is_entry =
        |it: Object| it.message.is_some() || it.msg.is_some() || it.text_payload.is_some();
    objects.next().and_then(Result::ok).is_some_and(is_entry)
}

struct Objects {
    cloud_sql: Lines,
    first_time: Option<Timestamp>,
}

impl Objects {
    fn new(filter: &LogFilter) -> Self {
        Self {
            cloud_sql: Lines::new(filter.line_prefix.as_deref().unwrap_or(CLOUD_SQL_PREFIX)),
            first_time: None,
        }
    }

    fn take(&mut self, line: u64, object: &Object, traffic: &mut Traffic) -> Result<()> {
        if let Some(payload) = &object.text_payload {
            self.check_order(object)?;
            for (at, text) in payload.lines().enumerate() {
                // Only the first line has a prefix, and the others may have lost their tab.
                let has_lost_tab = at > 0
                    && !text.starts_with('\t')
                    && super::stderr::find_label(text.as_bytes()).is_none();
                let text = if has_lost_tab {
                    &format!("\t{text}")
                } else {
                    text
                };
                self.cloud_sql.push(line, Some(text.as_bytes()), traffic)?;
            }
            return Ok(());
        }
        let record = object.record.as_deref().unwrap_or(object);
        match &record.message {
            Some(message) if record.error_severity.as_ref().is_none_or(|it| it == "LOG") => traffic.take(&Entry {
                line,
                message,
                detail: record.detail.as_deref(),
                has_context: record.context.is_some(),
                user: record.user.as_deref(),
                database: record.dbname.as_deref(),
                application: record.application_name.as_deref(),
                session: Some(&record.session_id),
                query_id: record.query_id.as_ref().and_then(|id| id.as_i64().or_else(|| id.as_str()?.parse().ok())),
            }),
            None if object.msg.is_none() => traffic.skip(
                line,
                "it is JSON of an unknown format; jsonlog, CloudNativePG's and Cloud SQL's are read",
            ),
            _ => {}
        }
        Ok(())
    }

    /// Newest first, as gcloud writes by default, parameters would go to the wrong statements.
    fn check_order(&mut self, object: &Object) -> Result<()> {
        let Some(time) = object
            .timestamp
            .as_ref()
            .and_then(|it| it.as_str()?.parse::<Timestamp>().ok())
        else {
            return Ok(());
        };
        ensure!(
            self.first_time
                .get_or_insert(time)
                .duration_since(time)
                .as_secs()
                < 1,
            "its entries go back in time; export them oldest first, as `gcloud logging read --order=asc` does"
        );
        Ok(())
    }
}

pub fn read_lines(input: Input, filter: &LogFilter, traffic: &mut Traffic) -> Result<()> {
    let mut objects = Objects::new(filter);
    input.each_line(|number, line| {
        match line
            .filter(|line| !line.trim_ascii().is_empty())
            .map(serde_json::from_slice)
        {
            Some(Ok(object)) => objects.take(number, &object, traffic)?,
            Some(Err(_)) => traffic.skip(number, "it is not a whole line of JSON in UTF-8"),
            None if line.is_none() => traffic.skip_too_long(number),
            None => {}
        }
        Ok(())
    })?;
    objects.cloud_sql.finish(traffic)
}

/// Hands each element of an array on, and keeps none.
struct Elements<F>(F);

impl<'de, F: FnMut(u64, Object) -> Result<()>> Visitor<'de> for Elements<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array of log entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        let mut number = 0;
        while let Some(object) = elements.next_element()? {
            number += 1;
            self.0(number, object).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}

pub fn read_array(input: Input, filter: &LogFilter, traffic: &mut Traffic) -> Result<()> {
    let (mut objects, (reader, read_bytes)) =
        (Objects::new(filter), input.into_reader_of_entries());
    let elements = Elements(|number, object| {
        read_bytes.set(0);
        objects.take(number, &object, traffic)
    });
    serde_json::Deserializer::from_reader(BufReader::new(reader)).deserialize_seq(elements)?;
    objects.cloud_sql.finish(traffic)
}
