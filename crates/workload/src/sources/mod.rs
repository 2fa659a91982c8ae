//! Reads the user's queries from SQL files and from PostgreSQL's jsonlog.

mod classify;
mod collector;
mod jsonlog;
mod names;
mod settings;
mod split;
#[cfg(test)]
mod tests;
mod tokens;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use self::collector::Collector;
pub use self::names::Names;
use self::settings::Settings;
use self::split::Piece;
use cvmtune_files::input;
use cvmtune_report::text::printable;

const SQL_FILE_LIMIT_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// The name says where the query was first found.
    pub name: String,
    pub sql: String,
    /// The values of `$1`, `$2` and so on, as text.
    pub values: Vec<Option<String>>,
    /// The settings in force for the query, each as the text that follows `SET`.
    pub settings: Vec<String>,
    pub occurrences: u64,
    /// The application may bind other types than the server infers for us, and so have another id.
    #[serde(skip)]
    pub logged_query_id: Option<i64>,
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
}

/// A filter selects what to take from a log.
pub struct LogFilter {
    pub database: String,
    pub constants_per_statement: usize,
}

impl Query {
    /// Writes the values as literals, for when the server cannot infer the parameters' types.
    pub fn with_values_inlined(&self) -> Self {
        Self {
            sql: tokens::inline(&self.sql, &self.values),
            values: Vec::new(),
            ..self.clone()
        }
    }
}

impl Workload {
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
    if workload.queries.is_empty() {
        bail!(workload.why_nothing_runs(
            "found no query to run; give .sql files with SELECTs, or a jsonlog written under log_min_duration_statement"
        ));
    }
    Ok(workload)
}

/// Whether the path is a SQL file or a log, and not, say, an earlier report.
pub fn is_query_file(path: &Path) -> bool {
    let is_sql = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("sql"));
    path.is_file() && (is_sql || jsonlog::begins_with_an_entry(path))
}

fn read_folder(
    folder: &Path,
    is_alone: bool,
    filter: &LogFilter,
    collector: &mut Collector,
) -> Result<()> {
    let name_of = |path: &Path| {
        let short = path.strip_prefix(folder).ok().filter(|_| is_alone);
        short.unwrap_or(path).to_string_lossy().into_owned()
    };
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name();
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    for entry in walk.into_iter().filter_entry(is_shown) {
        match entry {
            Err(error) if error.depth() == 0 => {
                return Err(error).with_context(|| format!("cannot read {}", folder.display()));
            }
            Err(error) => {
                collector.skip(&name_of(error.path().unwrap_or(folder)), &error.to_string())
            }
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => {
                let (path, name) = (entry.path(), name_of(entry.path()));
                let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
                if extension != "sql" && extension != "json" {
                    collector.skip_alike(
                        &name,
                        "in a folder, only .sql and .json files are read",
                        1,
                    );
                } else if let Err(error) = read_file(path, &name, filter, collector) {
                    collector.skip(&name, &format!("{error:#}"));
                }
            }
        }
        collector.check_limit()?;
    }
    Ok(())
}

fn read_file(path: &Path, name: &str, filter: &LogFilter, collector: &mut Collector) -> Result<()> {
    if let Some(log) = jsonlog::open(path)? {
        return jsonlog::read(log, name, filter, collector)
            .with_context(|| format!("cannot read {}", path.display()));
    }
    let text = input::read_text(path, SQL_FILE_LIMIT_BYTES)?.replace("\r\n", "\n");
    let pieces = split::split(&text);
    let is_alone = pieces.len() == 1;
    let mut settings = Settings::default();
    for (line, piece) in pieces {
        let name = if is_alone {
            name.to_owned()
        } else {
            format!("{name}:{line}")
        };
        match piece {
            Piece::MetaCommand(command) => {
                collector.skip(&name, &format!("{command} is a command of psql's"))
            }
            Piece::Unclosed => collector.skip(
                &name,
                "a parenthesis or a BEGIN ATOMIC is never closed, so the rest of the file is left out",
            ),
            Piece::Statement(sql) => match settings.take(&sql) {
                Ok(Some(query)) => collector.add(Query { name, ..query }),
                Ok(None) => {}
                Err(reason) => collector.skip(&name, &reason),
            },
        }
        collector.check_limit()?;
    }
    Ok(())
}
