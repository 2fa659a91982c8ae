//! Tracks the `SET` lines in force at each point of a file or of a logged session.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::tokens::{Token, words};
use super::{Query, classify, set_config};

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
/// This many of a statement's first words tell what it sets.
const MAX_WORDS: usize = 16;

/// Each savepoint has a copy of this, so the names and texts are shared.
type SettingValues = BTreeMap<Rc<str>, Rc<str>>;

#[derive(Clone, Default)]
pub struct Settings {
    /// An application's row security depends on its role, so a log's changes of role are followed.
    follows_role: bool,
    session: SettingValues,
    local: SettingValues,
    /// The first point is the transaction's start, and the others are its savepoints.
    points: Vec<RollbackPoint>,
}

/// A rollback to this point restores these settings.
#[derive(Clone)]
struct RollbackPoint {
    savepoint: Option<String>,
    session: SettingValues,
    local: SettingValues,
}

/// Only the settings in force count.
impl Hash for Settings {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.in_force().for_each(|setting| setting.hash(hasher));
    }
}

impl Settings {
    pub fn of_a_log() -> Self {
        Self {
            follows_role: true,
            ..Self::default()
        }
    }

    fn in_force(&self) -> impl Iterator<Item = &Rc<str>> {
        self.session.values().chain(self.local.values())
    }

    /// Roughly the memory that it takes.
    pub fn size_bytes(&self) -> usize {
        /// A map's node has room for eleven entries.
        const NODE_BYTES: usize = 550;
        let of_map = |map: &SettingValues| {
            map.len().div_ceil(6) * NODE_BYTES
                + map
                    .iter()
                    .map(|(name, text)| name.len() + text.len() + 32)
                    .sum::<usize>()
        };
        let of_points = self
            .points
            .iter()
            .map(|it| 4 * size_of_val(it) + of_map(&it.session) + of_map(&it.local));
        of_map(&self.session) + of_map(&self.local) + of_points.sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.session.is_empty() && !self.is_in_a_transaction()
    }

    pub fn is_in_a_transaction(&self) -> bool {
        !(self.local.is_empty() && self.points.is_empty())
    }

    /// Takes the next statement and its parameters' values. Returns whether it is a query and not a
    /// setting, or else the reason to skip it.
    pub fn take(&mut self, sql: &str, values: &[Option<String>]) -> Result<bool, String> {
        let start: Vec<_> = words(sql).take(MAX_WORDS).collect();
        let is_any =
            |word: &Token, keywords: &[&str]| keywords.iter().any(|keyword| word.is(keyword));
        match &start[..] {
            [set, scope, rest @ ..] if set.is("set") && is_any(scope, &["local", "session"]) => {
                self.set(sql, rest, scope.is("local"))?
            }
            [set, rest @ ..] if set.is("set") => self.set(sql, rest, false)?,
            [reset, all] if is_any(reset, &["reset", "discard"]) && all.is("all") => {
                // RESET ALL leaves the role as it is.
                for scope in [&mut self.session, &mut self.local] {
                    scope.retain(|name, _| &**name == "role" && reset.is("reset"));
                }
            }
            [reset, rest @ ..] if reset.is("reset") => {
                self.session.remove(&*name(rest));
                self.local.remove(&*name(rest));
            }
            [_, ..] => {
                if let Some(assignments) = set_config::assignments(sql, values) {
                    // One that is refused must not cost the others.
                    let set = |it: set_config::Assignment| {
                        self.set(&it.text, &Vec::from_iter(words(&it.text)), it.is_local)
                    };
                    let outcomes = Vec::from_iter(assignments.into_iter().map(set));
                    return outcomes
                        .into_iter()
                        .collect::<Result<(), _>>()
                        .map(|()| false);
                }
                self.follow_transaction(&start);
                return classify::refusal(sql).map_or(Ok(true), Err);
            }
            [] => {}
        }
        Ok(false)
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
        let is_role = name == "role" && self.follows_role;
        if !is_role && ["role", "authorization", "session_authorization"].contains(&name.as_str()) {
            return Err("the role is not changed, so the queries after this run with the connected role's privileges and row security; connect as that role".into());
        }
        let is_honoured = match name.split_once('.') {
            Some((extension, _)) => extension != "cvmtune",
            None => HONOURED_PREFIXES
                .iter()
                .any(|start| name.starts_with(start)),
        };
        let Some(first) = assignment.first().filter(|_| is_honoured || is_role) else {
            return Err(format!(
                "SET {name} is not among the settings that are honoured"
            ));
        };
        self.local.remove(&*name);
        let scope = if is_local {
            &mut self.local
        } else {
            &mut self.session
        };
        if scope.len() >= MAX_SETTINGS && !scope.contains_key(&*name) {
            return Err(format!("more than {MAX_SETTINGS} settings are in force"));
        }
        scope.insert(name.into(), sql[first.start..].into());
        Ok(())
    }

    pub fn query(&self, sql: &str) -> Query {
        Query {
            sql: sql.into(),
            settings: self.in_force().map(|it| it.to_string()).collect(),
            occurrences: 1,
            ..Query::default()
        }
    }
}

/// Whether one of a query's settings changes its role.
pub fn is_role(setting: &str) -> bool {
    setting_name(setting) == "role"
}

/// The role that one of a query's settings changes to.
pub fn role_set_by(setting: &str) -> Option<String> {
    let last = words(setting).last().filter(|_| is_role(setting))?;
    let quoted = || {
        Some(
            last.text
                .strip_prefix('"')?
                .strip_suffix('"')?
                .replace("\"\"", "\""),
        )
    };
    Some(last.string().or_else(quoted).unwrap_or_else(|| last.name()))
}

/// The name of one of a query's settings, in lower case.
pub fn setting_name(setting: &str) -> String {
    name(&Vec::from_iter(words(setting).take(MAX_WORDS)))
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
