//! Reads PostgreSQL's jsonlog, and the JSON that collectors and providers wrap its log in.

use std::fmt;
use std::io::BufReader;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, SeqAccess, Visitor};
use serde_json::Value;

use super::traffic::Traffic;
use super::wrappers::{AzureProperties, Wrappers};
use super::{Entry, Input};
use crate::sources::LogFilter;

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
    /// Cloud Logging marks the parts of an entry that was too long for it.
    split: Option<IgnoredAny>,
    /// Azure puts a message here, and its event hubs put several such objects in `records`.
    properties: Option<Box<AzureProperties>>,
    records: Option<IgnoredAny>,
    /// Docker's json-file driver puts a line here.
    log: Option<String>,
    stream: Option<String>,
    /// `journalctl --output=json` puts a line here, unless it is long or not printable.
    #[serde(rename = "MESSAGE")]
    journal_message: Option<Value>,
    #[serde(rename = "_PID")]
    journal_pid: Option<String>,
}

pub fn has_an_entry(head: &[u8]) -> bool {
    let first = head.trim_ascii_start();
    let mut objects =
        serde_json::Deserializer::from_slice(first.strip_prefix(b"[").unwrap_or(first)).into_iter();
    let is_entry = |it: Object| {
        let texts = [it.message, it.text_payload, it.log, it.journal_pid];
        texts.iter().any(Option::is_some) || it.msg.is_some() || it.properties.is_some()
    };
    objects.next().and_then(Result::ok).is_some_and(is_entry)
}

struct Objects<'a> {
    wrappers: Wrappers<'a>,
    first_time: Option<Timestamp>,
}

impl<'a> Objects<'a> {
    fn new(filter: &'a LogFilter) -> Self {
        Self {
            wrappers: Wrappers::new(filter),
            first_time: None,
        }
    }

    fn take(&mut self, line: u64, object: &Object, traffic: &mut Traffic) -> Result<()> {
        if let Some(payload) = &object.text_payload {
            self.check_order(object)?;
            return (self.wrappers).cloud_sql(line, payload, object.split.is_some(), traffic);
        }
        if let Some(properties) = &object.properties {
            return self.wrappers.azure(line, properties, traffic);
        }
        if let (Some(text), Some(stream)) = (&object.log, &object.stream) {
            return self.wrappers.docker(line, stream, text, traffic);
        }
        if let Some(pid) = &object.journal_pid {
            return (self.wrappers).journal(line, pid, object.journal_message.as_ref(), traffic);
        }
        ensure!(
            object.records.is_none(),
            "it has batches of records, as Azure's event hubs give them; unpack them with `jq -c '.records[]'`"
        );
        let record = object.record.as_deref().unwrap_or(object);
        match &record.message {
            Some(message) if record.error_severity.as_ref().is_none_or(|it| it == "LOG") => traffic.take(&Entry {
                line,
                message,
                detail: record.detail.as_deref(),
                damage: None,
                has_context: record.context.is_some(),
                user: record.user.as_deref(),
                database: record.dbname.as_deref(),
                application: record.application_name.as_deref(),
                session: Some(&record.session_id),
                query_id: record.query_id.as_ref().and_then(|id| id.as_i64().or_else(|| id.as_str()?.parse().ok())),
            }),
            None if object.msg.is_none() => traffic.skip(
                line,
                "it is JSON of an unknown format; jsonlog is read, and docker's, journalctl's, CloudNativePG's, Cloud SQL's and Azure's JSON",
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
            Some(Err(_)) => {
                traffic.skip(number, "it is not a whole line of JSON in UTF-8");
                objects.wrappers.lose_a_line();
            }
            None if line.is_none() => {
                traffic.skip_too_long(number);
                objects.wrappers.lose_a_line();
            }
            None => {}
        }
        Ok(())
    })?;
    objects.wrappers.finish(traffic)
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
    objects.wrappers.finish(traffic)
}
