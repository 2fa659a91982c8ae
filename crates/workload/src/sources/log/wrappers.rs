//! Reads the lines of a stderr log that a provider or a collector has put in JSON.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::collected::{Collected, Piece};
use super::labels::find_label;
use super::prefix::Prefix;
use super::stderr::Lines;
use super::traffic::Traffic;
use super::{NOT_UTF_8, damage, headers};
use crate::sources::LogFilter;
use crate::sources::tokens::hash_of;

const CLOUD_SQL_PREFIXES: [&str; 2] = [
    "%m [%p]: [%l-1] db=%d,user=%u ",
    "[%p]: [%l-1] db=%d,user=%u ",
];
const AZURE_PREFIX: &str = "%t-%c-";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AzureProperties {
    message: Option<String>,
    detail: Option<String>,
    error_level: Option<String>,
    /// Where this is present, the message lacks its prefix and its label.
    prefix: Option<String>,
}

pub struct Wrappers<'a> {
    filter: &'a LogFilter,
    /// A provider's first entry decides the prefix.
    of_a_provider: Option<Lines>,
    collected: Collected,
}

impl<'a> Wrappers<'a> {
    pub fn new(filter: &'a LogFilter) -> Self {
        Self {
            filter,
            of_a_provider: None,
            collected: Collected::new(filter.stated_line_prefix()),
        }
    }

    /// The connected server may be a copy, so the provider's own prefixes are tried before its prefix.
    fn lines(&mut self, text: &str, usual: &[&str]) -> Option<&mut Lines> {
        if self.of_a_provider.is_none() {
            let (start, ..) = find_label(text.as_bytes())?;
            let fits = |setting: &&str| Prefix::parse(setting).fields(start).is_some();
            let usual = usual
                .iter()
                .copied()
                .find(fits)
                .filter(|_| self.filter.line_prefix.is_none());
            self.of_a_provider = Some(Lines::new(
                usual.unwrap_or(self.filter.stated_line_prefix()),
            ));
        }
        self.of_a_provider.as_mut()
    }

    pub fn cloud_sql(
        &mut self,
        line: u64,
        payload: &str,
        is_split: bool,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let Some(lines) = self.lines(payload, &CLOUD_SQL_PREFIXES) else {
            return Ok(());
        };
        for (at, text) in payload.lines().map(str::as_bytes).enumerate() {
            if at == 0 || lines.begins_an_entry(text) || lines.begins_a_part(text) {
                lines.push(line, Some(text), traffic)?;
            } else {
                // A payload's further lines may have lost their tab.
                lines.go_on(text.strip_prefix(b"\t").unwrap_or(text));
            }
        }
        if is_split {
            lines.damage(damage::CUT_BY_PROVIDER);
        }
        Ok(())
    }

    /// Each record is one whole message, whose further lines are as the client sent them.
    pub fn azure(
        &mut self,
        line: u64,
        record: &AzureProperties,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let (Some(message), Some(level)) = (&record.message, &record.error_level) else {
            traffic.skip(line, "it is not of Azure's category PostgreSQLLogs");
            return Ok(());
        };
        let text = match &record.prefix {
            Some(prefix) => &format!("{prefix}{level}:  {message}"),
            None => message,
        };
        let lines = self.lines(text, &[AZURE_PREFIX]);
        let Some(lines) = lines.filter(|_| find_label(text.as_bytes()).is_some()) else {
            traffic.skip(
                line,
                "its message has neither a log_line_prefix nor a severity",
            );
            return Ok(());
        };
        lines.push(line, Some(text.as_bytes()), traffic)?;
        if let Some(detail) = &record.detail {
            lines.add_detail(detail.as_bytes());
        }
        lines.flush(traffic)
    }

    pub fn docker(
        &mut self,
        line: u64,
        stream: &str,
        text: &str,
        traffic: &mut Traffic,
    ) -> Result<()> {
        // A container with a terminal has both streams in stdout, and CRLF.
        let end = if stream == "stdout" && text.ends_with("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let piece = Piece {
            source: hash_of(stream),
            text: text.strip_suffix(end).unwrap_or(text).as_bytes(),
            is_unfinished: !text.ends_with(end),
            // Docker writes this character for any byte that is not UTF-8.
            damage: text
                .contains(char::REPLACEMENT_CHARACTER)
                .then_some(NOT_UTF_8),
            ..Piece::default()
        };
        self.collected.push(line, &piece, traffic)
    }

    pub fn journal(
        &mut self,
        line: u64,
        pid: &str,
        message: Option<&Value>,
        traffic: &mut Traffic,
    ) -> Result<()> {
        // A line that is not printable comes as an array of its bytes.
        let bytes = match message {
            Some(Value::String(text)) => Some(text.clone().into_bytes()),
            other => other.and_then(|array| Vec::deserialize(array).ok()),
        };
        let text = bytes.as_deref().unwrap_or_default();
        // The prefix itself may begin with a number in brackets.
        let numbered = headers::numbered(text).filter(|_| !self.collected.has_the_prefix(text));
        let piece = Piece {
            source: hash_of(pid),
            number: numbered.map(|(number, _)| number),
            text: numbered.map_or(text, |(_, text)| text),
            is_unfinished: false,
            has_unsure_blanks: true,
            damage: bytes.is_none().then_some(damage::WITHHELD),
        };
        if bytes.is_none() {
            traffic.skip(line, damage::WITHHELD);
        }
        self.collected.push(line, &piece, traffic)
    }

    /// A line that cannot be read may have been the rest of the entry before it.
    pub fn lose_a_line(&mut self) {
        self.collected.damage_latest(damage::UNREADABLE_LINE);
        if let Some(lines) = &mut self.of_a_provider {
            lines.damage(damage::UNREADABLE_LINE);
        }
    }

    pub fn finish(self, traffic: &mut Traffic) -> Result<()> {
        (self.of_a_provider).map_or(Ok(()), |lines| lines.finish(traffic))?;
        self.collected.finish(traffic)
    }
}
