//! Tracks the `SET` lines in force at each point of a file or of a logged session.

use std::collections::BTreeMap;

use super::tokens::{Token, words};
use super::{Query, classify};

/// Settings with these prefixes change what a query means or how it is planned. They
/// neither loosen the transaction nor are what the arms differ in.
const HONOURED_PREFIXES: [&str; 18] = [
    "constraint_exclusion",
    "datestyle",
    "default_text_search_config",
    "enable_",
    "from_collapse_limit",
    "geqo",
    "gin_fuzzy_search_limit",
    "hash_mem_multiplier",
    "intervalstyle",
    "jit",
    "join_collapse_limit",
    "max_parallel_workers_per_gather",
    "min_parallel_",
    "parallel_",
    "plan_cache_mode",
    "search_path",
    "timezone",
    "work_mem",
];
const MAX_SETTINGS: usize = 100;
const MAX_SAVEPOINTS: usize = 100;

#[derive(Default)]
pub struct Settings {
    session: BTreeMap<String, String>,
    local: BTreeMap<String, String>,
    /// The first point is the transaction's start, and the others are its savepoints.
    points: Vec<RollbackPoint>,
}

/// A rollback to this point restores these settings.
struct RollbackPoint {
    savepoint: Option<String>,
    session: BTreeMap<String, String>,
    local: BTreeMap<String, String>,
}

impl Settings {
    pub fn is_empty(&self) -> bool {
        self.session.is_empty() && self.local.is_empty() && self.points.is_empty()
    }

    /// Takes the next statement. Returns a query, `None` for a setting, or the reason to skip it.
    pub fn take(&mut self, sql: &str) -> Result<Option<Query>, String> {
        let start: Vec<_> = words(sql).take(16).collect();
        let is_any =
            |word: &Token, keywords: &[&str]| keywords.iter().any(|keyword| word.is(keyword));
        match &start[..] {
            [set, scope, rest @ ..] if set.is("set") && is_any(scope, &["local", "session"]) => {
                self.set(sql, rest, scope.is("local"))?
            }
            [set, rest @ ..] if set.is("set") => self.set(sql, rest, false)?,
            [reset, all] if is_any(reset, &["reset", "discard"]) && all.is("all") => {
                self.session.clear();
                self.local.clear();
            }
            [reset, rest @ ..] if reset.is("reset") => {
                self.session.remove(&name(rest));
                self.local.remove(&name(rest));
            }
            [_, ..] => {
                if let Some((set, is_local)) = set_config_as_set(&start) {
                    self.set(&set, &words(&set).collect::<Vec<_>>(), is_local)?;
                    return Ok(None);
                }
                self.follow_transaction(&start);
                return classify::refusal(sql).map_or_else(|| Ok(Some(self.query(sql))), Err);
            }
            [] => {}
        }
        Ok(None)
    }

    fn follow_transaction(&mut self, statement: &[Token]) {
        let (Some(first), Some(last)) = (statement.first(), statement.last()) else {
            return;
        };
        let has = |keyword| statement.iter().any(|word| word.is(keyword));
        let named = (self.points.iter()).rposition(|point| point.savepoint == Some(last.name()));
        match first.name().as_str() {
            "begin" | "start" => self.begin(),
            "savepoint" if self.points.len() < MAX_SAVEPOINTS => self.mark(Some(last.name())),
            "release" => self.points.truncate(named.unwrap_or(usize::MAX)),
            "rollback" if has("to") => named.into_iter().for_each(|at| self.roll_back_to(at)),
            end @ ("commit" | "end" | "rollback" | "abort") => {
                // A log may lack the BEGIN.
                let has_begun = self
                    .points
                    .first()
                    .is_some_and(|point| point.savepoint.is_none());
                if has_begun && matches!(end, "rollback" | "abort") {
                    self.roll_back_to(0);
                }
                self.local.clear();
                self.points.clear();
                if has("chain") && !has("no") {
                    self.begin();
                }
            }
            _ => {}
        }
    }

    fn begin(&mut self) {
        self.points.clear();
        self.mark(None);
    }

    fn mark(&mut self, savepoint: Option<String>) {
        self.points.push(RollbackPoint {
            savepoint,
            session: self.session.clone(),
            local: self.local.clone(),
        });
    }

    fn roll_back_to(&mut self, at: usize) {
        self.points.truncate(at + 1);
        if let Some(point) = self.points.last() {
            (self.session, self.local) = (point.session.clone(), point.local.clone());
        }
    }

    fn set(&mut self, sql: &str, assignment: &[Token], is_local: bool) -> Result<(), String> {
        let name = name(assignment);
        if ["role", "authorization", "session_authorization"].contains(&name.as_str()) {
            return Err("the role is not changed, so the queries after this run with the connected role's privileges and row security; connect as that role".into());
        }
        let is_honoured = match name.split_once('.') {
            Some((extension, _)) => extension != "cvmtune",
            None => HONOURED_PREFIXES
                .iter()
                .any(|start| name.starts_with(start)),
        };
        let Some(first) = assignment.first().filter(|_| is_honoured) else {
            return Err(format!(
                "SET {name} is not among the settings that are honoured"
            ));
        };
        self.local.remove(&name);
        let scope = if is_local {
            &mut self.local
        } else {
            &mut self.session
        };
        if scope.len() >= MAX_SETTINGS && !scope.contains_key(&name) {
            return Err(format!("more than {MAX_SETTINGS} settings are in force"));
        }
        scope.insert(name, sql[first.start..].into());
        Ok(())
    }

    fn query(&self, sql: &str) -> Query {
        Query {
            sql: sql.into(),
            settings: self
                .session
                .values()
                .chain(self.local.values())
                .cloned()
                .collect(),
            occurrences: 1,
            ..Query::default()
        }
    }
}

/// Turns a lone `set_config` of plain constants into what follows `SET`, and whether it is local.
fn set_config_as_set(statement: &[Token]) -> Option<(String, bool)> {
    let texts: Vec<_> = statement.iter().map(|word| word.text).collect();
    let [ref call @ .., "(", name, ",", value, ",", is_local, ")"] = texts[..] else {
        return None;
    };
    let name = name.strip_prefix('\'')?.strip_suffix('\'')?;
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_.".contains(letter);
    // SET would quote the value, and so neither split a list nor fold its case.
    let is_misread = name.eq_ignore_ascii_case("search_path")
        && !value
            .trim_matches('\'')
            .chars()
            .all(|letter| is_plain(letter) && !letter.is_uppercase());
    let call = call.join(" ").to_ascii_lowercase();
    let is_call = ["select set_config", "select pg_catalog . set_config"].contains(&call.as_str());
    let is_local = is_local.to_ascii_lowercase().parse().ok()?;
    (is_call && name.chars().all(is_plain) && value.starts_with('\'') && !is_misread)
        .then(|| (format!("\"{name}\" = {value}"), is_local))
}

fn name(words: &[Token]) -> String {
    match words {
        [prefix, dot, rest @ ..] if dot.is(".") => format!("{}.{}", prefix.name(), name(rest)),
        [time, zone, ..] if time.is("time") && zone.is("zone") => "timezone".into(),
        [schema, ..] if schema.is("schema") => "search_path".into(),
        [name, ..] => name.name(),
        [] => String::new(),
    }
}
