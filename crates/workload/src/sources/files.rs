//! Opens files and folders, and reads each file as SQL or as a log.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cvmtune_files::input;
use walkdir::WalkDir;

use super::collector::Collector;
use super::log::{self, Input};
use super::settings::Settings;
use super::split::{self, Piece};
use super::{LogFilter, Query, evidence};

const SQL_FILE_LIMIT_BYTES: u64 = 16 << 20;
/// A file with one of these endings is never taken for SQL, even if it is gzipped.
const LOG_EXTENSIONS: [&str; 3] = ["json", "csv", "log"];

/// Whether the path is a SQL file or a log, and not, say, an earlier report.
pub fn is_query_file(path: &Path) -> bool {
    path.is_file()
        && (extension(path) == "sql" || Input::open(path).is_ok_and(|it| log::is_log(&it)))
}

/// The extension in lower case. A log that logrotate has numbered keeps the one before the number.
fn extension(path: &Path) -> String {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_ascii_lowercase();
    let endings = name.split('.').skip(1);
    endings
        .filter(|ending| ending.parse::<u32>().is_err())
        .last()
        .unwrap_or_default()
        .into()
}

pub fn read_folder(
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
                let extension = extension(path);
                if !["sql", "gz"].contains(&extension.as_str())
                    && !LOG_EXTENSIONS.contains(&extension.as_str())
                {
                    collector.skip_alike(
                        &name,
                        "in a folder, only .sql, .json, .csv, .log and .gz files are read",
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

pub fn read_file(
    path: &Path,
    name: &str,
    filter: &LogFilter,
    collector: &mut Collector,
) -> Result<()> {
    let cannot_read = || format!("cannot read {}", path.display());
    let input = Input::open(path).with_context(cannot_read)?;
    // A log that has just been rotated is empty.
    if input.is_empty() {
        return Ok(());
    }
    let extension = match extension(path) {
        packed if packed == "gz" => extension(&path.with_extension("")),
        plain => plain,
    };
    let (is_named_sql, is_named_log) = (extension == "sql", LOG_EXTENSIONS.contains(&&*extension));
    // SQL may quote a log in its comments.
    let may_be_sql = || {
        let head = String::from_utf8_lossy(input.head());
        evidence::begins_as_sql(&head) && evidence::line_of_an_entry(&head, false).is_none()
    };
    if let Some(format) = input.format()
        && !is_named_sql
        && (is_named_log || !may_be_sql())
    {
        return log::read(input, format, name, filter, collector).with_context(cannot_read);
    }
    let no_log = input.why_it_is_no_log();
    ensure!(!is_named_log, "{}: {no_log}", cannot_read());
    let text = match input.is_stream {
        true => text_of_stream(input).with_context(cannot_read),
        false => input::read_text(path, SQL_FILE_LIMIT_BYTES),
    };
    let text = match text {
        Err(error) if !is_named_sql => bail!("{error:#}. As a log, {no_log}"),
        text => text?.replace("\r\n", "\n"),
    };
    ensure!(
        is_named_sql || evidence::begins_as_sql(&text),
        "{}: {no_log}. It does not begin as SQL does either; if it is SQL, give it as a .sql file",
        cannot_read()
    );
    if let Some(line) = evidence::line_of_an_entry(&text, is_named_sql) {
        let as_a_log = match is_named_sql {
            true => "If it is a log, end its name in .log",
            false => &format!("As a log, {no_log}"),
        };
        bail!(
            "{}: line {line} is a log's entry, so it is not run as your own SQL; if it is SQL, put -- before that line. {as_a_log}",
            cannot_read()
        );
    }
    read_sql(&text, name, collector)
}

fn text_of_stream(input: Input) -> Result<String> {
    let mut bytes = Vec::new();
    (input.into_reader().take(SQL_FILE_LIMIT_BYTES + 1)).read_to_end(&mut bytes)?;
    let fits = bytes.len() as u64 <= SQL_FILE_LIMIT_BYTES;
    (String::from_utf8(bytes).ok().filter(|_| fits)).with_context(|| {
        format!(
            "SQL must be UTF-8, and at most {} MiB",
            SQL_FILE_LIMIT_BYTES >> 20
        )
    })
}

fn read_sql(text: &str, name: &str, collector: &mut Collector) -> Result<()> {
    let mut pieces = split::split(text).peekable();
    let (first, is_alone) = (pieces.next(), pieces.peek().is_none());
    let mut settings = Settings::default();
    for (line, piece) in first.into_iter().chain(pieces) {
        let name = if is_alone {
            name.to_owned()
        } else {
            format!("{name}:{line}")
        };
        match piece {
            Piece::MetaCommand(command) => {
                collector.skip(&name, &format!("{command} is a command of psql's"))
            }
            Piece::TooLong => collector.skip(&name, split::TOO_LONG),
            Piece::Unclosed => collector.skip(
                &name,
                "a parenthesis or a BEGIN ATOMIC is never closed, so the rest of the file is left out",
            ),
            Piece::Statement(sql) => match settings.take(&sql, &[]) {
                Ok(true) => collector.add(Query { name, ..settings.query(&sql) }),
                Ok(false) => {}
                Err(reason) => collector.skip(&name, &reason),
            },
        }
        collector.check_limit()?;
    }
    Ok(())
}
