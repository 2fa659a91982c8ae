//! Reads the user's queries from SQL files, from PostgreSQL's logs, or from the extension's samples.

mod abridge;
mod classify;
mod collector;
mod evidence;
mod files;
mod log;
mod names;
mod sampler;
pub mod samples;
mod set_config;
mod settings;
mod split;
#[cfg(test)]
mod tests;
mod tokens;

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use self::collector::Collector;
pub use self::files::is_query_file;
use self::files::{read_file, read_folder};
pub use self::names::Names;
pub use self::settings::{is_role, role_set_by, setting_name};
pub use self::tokens::literal;
pub use abridge::abridge;
use cvmtune_report::text::printable;

const REPLAY_MARK: &str = "/* replayed by cvmtune */";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// The name says where the query was first found.
    pub name: String,
    pub sql: String,
    /// The values of `$1`, `$2` and so on, as text.
    pub values: Vec<Option<String>>,
    /// The settings in force for the query, each as the text that follows `SET`.
    pub settings: Vec<String>,
    /// The names and values of a sample's custom settings. They may hold secrets, so no report has them.
    #[serde(skip)]
    pub private_settings: Vec<(String, String)>,
    pub occurrences: u64,
    /// The application may bind other types than the server infers for us, and so have another id.
    #[serde(skip)]
    pub logged_query_id: Option<i64>,
    /// In a sample, the calls that this set of constants stands for, beside its statement's other sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    /// How often its statement was called, with any constants, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statement: Option<Calls>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logged: Option<Logged>,
    #[serde(skip)]
    pub origin: Origin,
}

/// Whose code a query is, which decides the rights that it may run with.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    /// The user gave it as SQL.
    #[default]
    Own,
    /// The role that its session logged in as, if the log says. A logged `SET ROLE` may have failed.
    Logged(Option<String>),
    /// The role that it ran as.
    Sampled(String),
}

impl Origin {
    pub fn role(&self) -> Option<&str> {
        match self {
            Self::Own | Self::Logged(None) => None,
            Self::Logged(Some(role)) | Self::Sampled(role) => Some(role),
        }
    }
}

/// One role's statements, which would have run with more rights than they had.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub role: Option<String>,
    pub reason: String,
    pub calls: u64,
    pub total_ms: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    /// This is the same for all the sets of constants of one statement, within one result.
    pub id: String,
    pub calls: u64,
    pub total_ms: Option<f64>,
}

/// How one set of constants ran, by the log.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    pub mean_ms: f64,
    /// Whether it may have been a named prepared statement, which can get a generic plan.
    pub is_prepared: bool,
}

/// Where the statements' calls are counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Weights {
    Log,
    PgStatStatements,
    /// The extension counts the calls of the statements that it samples.
    Extension,
    /// Each query counts as often as the files have it.
    Files,
}

impl Weights {
    /// Names the time that the statements take a share of.
    pub fn time(self) -> &'static str {
        match self {
            Self::Log => "the logged time",
            _ => "the time in pg_stat_statements",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    /// The name says where the first such statement was found.
    pub name: String,
    pub reason: String,
    pub occurrences: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Workload {
    pub queries: Vec<Query>,
    pub skipped: Vec<Skipped>,
    /// These are among the skipped ones too. The role that took most time comes first.
    pub refused: Vec<Refused>,
    /// The time of all the statements in the logs, with those that are skipped.
    pub logged_ms: Option<f64>,
    /// Whether the queries are the extension's samples.
    pub is_sampled: bool,
}

/// A filter selects what to take from a log.
pub struct LogFilter {
    pub database: String,
    pub constants_per_statement: usize,
    pub servers_line_prefix: String,
    /// The `log_line_prefix` that the user gives in place of the server's.
    pub line_prefix: Option<String>,
}

impl Query {
    /// Writes the values as literals, for when the server cannot infer the parameters' types.
    pub fn with_values_inlined(&self) -> Self {
        let literal =
            |value: &Option<String>| value.as_deref().map_or("NULL".into(), tokens::literal);
        Self {
            sql: tokens::replace_parameters(&self.sql, |at| self.values.get(at).map(literal)),
            values: Vec::new(),
            ..self.clone()
        }
    }

    /// Casts each parameter for which `type_at` has a type, given its place from 0.
    pub fn with_casts<'a>(&self, type_at: impl Fn(usize) -> Option<&'a str>) -> Self {
        let cast = |at| type_at(at).map(|name| format!("${}::{name}", at + 1));
        Self {
            sql: tokens::replace_parameters(&self.sql, cast),
            ..self.clone()
        }
    }

    /// The text to send. Its mark lets a later reading of the log leave these runs out.
    pub fn marked_sql(&self) -> String {
        format!("{}\n{REPLAY_MARK}", self.sql)
    }

    /// Whether it has an `ORDER BY` outside all parentheses.
    pub fn is_ordered(&self) -> bool {
        let (mut depth, mut follows_order) = (0_usize, false);
        tokens::words(&self.sql).any(|word| {
            depth =
                (depth + usize::from(word.text == "(")).saturating_sub((word.text == ")").into());
            std::mem::replace(&mut follows_order, word.is("order")) && word.is("by") && depth == 0
        })
    }

    /// How much it counts beside its statement's other sets of constants.
    pub fn weight_in_its_statement(&self) -> f64 {
        self.weight.unwrap_or(self.occurrences.max(1) as f64)
    }

    /// This is equal for queries that differ only in their constants.
    pub fn fingerprint(&self) -> u64 {
        tokens::Shape::of(&self.sql).fingerprint
    }

    fn size_bytes(&self) -> usize {
        let texts = self.values.iter().flatten().chain(&self.settings);
        self.sql.len() + texts.map(String::len).sum::<usize>() + size_of_val(&self.values[..])
    }
}

impl Workload {
    /// Whether a log or the extension recorded it, so that its statements come with their calls.
    pub fn is_recorded(&self) -> bool {
        self.queries.iter().any(|query| query.statement.is_some())
    }

    /// Returns the headline, and below it the first few skipped statements.
    pub fn why_nothing_runs(&self, headline: &str) -> String {
        let reasons = self.skipped.iter().take(10);
        reasons.fold(headline.into(), |text, skipped| {
            format!("{text}\n  {}", skipped.describe())
        })
    }
}

impl Skipped {
    pub fn describe(&self) -> String {
        let more = match self.occurrences {
            0 | 1 => String::new(),
            all => format!(" and {} more", all - 1),
        };
        printable(&format!("{}{more}: {}", self.name, self.reason))
    }
}

pub fn read(paths: &[PathBuf], filter: &LogFilter) -> Result<Workload> {
    let mut collector = Collector::default();
    for path in paths {
        if path.is_dir() {
            read_folder(path, paths.len() == 1, filter, &mut collector)?;
        } else {
            read_file(path, &path.to_string_lossy(), filter, &mut collector)?;
        }
        collector.check_limit()?;
    }
    let workload = collector.finish();
    if let ([], [only]) = (&workload.queries[..], &workload.skipped[..]) {
        bail!("found no query to run: {}", only.describe());
    }
    if workload.queries.is_empty() {
        bail!(workload.why_nothing_runs(
            "found no query to run; give .sql files with SELECTs, or a log written under log_min_duration_statement"
        ));
    }
    Ok(workload)
}
