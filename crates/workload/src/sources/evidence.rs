//! Tells the user's own SQL from a log. SQL runs with all the rights of the login, and a log has
//! strangers' statements in it, so text counts as SQL only if something speaks for that.
//!
//! It does if its name ends in `.sql` or `.sql.gz`, or if it begins with an SQL command. It never
//! does if it has a log's entry outside comments and quotes, or a log's file name. A piece of a log
//! that has no entry's first line cannot be told from SQL.

use super::log;
use super::tokens::{Token, words};

const COMMANDS: &str = "select with values table set reset discard show begin start commit end rollback \
    insert update delete merge truncate copy create alter drop grant revoke comment refresh \
    explain analyze vacuum prepare deallocate declare do call load lock \\";

/// Whether the first word is one that a script can begin with.
pub fn begins_as_sql(text: &str) -> bool {
    let first = words(text).find(|word| !word.is("(") && !word.is(";"));
    first.is_some_and(|word| COMMANDS.split(' ').any(|command| word.is(command)))
}

/// Returns the line of the first log entry that is outside comments and quotes.
pub fn line_of_an_entry(text: &str, is_named_sql: bool) -> Option<usize> {
    let at = find_entry(text).or_else(|| find_entry_after_a_cut(text, is_named_sql))?;
    Some(1 + text[..at].matches('\n').count())
}

fn find_entry(text: &str) -> Option<usize> {
    let (mut at, mut begins_a_line) = (0, true);
    while let Some(token) = Token::at(text, at) {
        let (before, rest) = text.split_at(at);
        if log::shows_an_entry(before.as_bytes(), rest.as_bytes()) {
            return Some(at);
        }
        at += match begins_a_line && token.is("\\") {
            // psql's `\echo` can print anything.
            true => rest.find('\n').unwrap_or(rest.len()),
            false => token.text.len(),
        };
        begins_a_line = token.is_blank() && (begins_a_line || token.text.contains('\n'));
    }
    None
}

/// A log that begins inside a statement can begin inside its quotes too, which turns all later
/// quotes inside out. Its first line without a tab is an entry then.
fn find_entry_after_a_cut(text: &str, is_named_sql: bool) -> Option<usize> {
    let is_further = |at: usize| log::without_tab(&text.as_bytes()[at..]).is_some();
    let mut starts = text.match_indices('\n').map(|(at, _)| at + 1);
    let start = starts.find(|&at| !is_further(at))?;
    let may_be_cut = is_further(0) || !is_named_sql && text[..start].contains(';');
    let line = text[start..].lines().next().filter(|_| may_be_cut)?;
    find_entry(line).map(|at| start + at)
}
