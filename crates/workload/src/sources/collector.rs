//! Folds repeated queries, in memory that does not grow with the length of a log.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};

use super::{Query, Skipped, Workload, tokens};

const MAX_QUERIES: usize = 10_000;
const MAX_QUERY_BYTES: usize = 256 << 20;
/// Past this many, skipped statements with one reason share a line. Past twice as many, all do.
const MAX_SKIPPED_BY_NAME: usize = 1000;

#[derive(Default)]
pub struct Collector {
    /// Queries are keyed by statement and then by constants, and keep their place in the input.
    statements: HashMap<u64, BTreeMap<u64, (u64, Query)>>,
    seen: u64,
    queries: usize,
    bytes: usize,
    skipped: Vec<Skipped>,
    skipped_by_reason: HashMap<String, usize>,
}

fn identity(query: &Query) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&query.sql, &query.values, &query.settings).hash(&mut hasher);
    hasher.finish()
}

fn size_bytes(query: &Query) -> usize {
    let texts = query.values.iter().flatten().chain(&query.settings);
    query.sql.len() + texts.map(String::len).sum::<usize>()
}

impl Collector {
    pub fn add(&mut self, query: Query) {
        self.insert(identity(&query), query, 1);
    }

    /// Keeps the sets of constants with the lowest hashes: an even sample, the same on every run.
    pub fn sample(&mut self, query: Query, most: usize) {
        self.insert(tokens::fingerprint(&query.sql), query, most);
    }

    fn insert(&mut self, statement: u64, query: Query, most: usize) {
        let (sets, identity) = (
            self.statements.entry(statement).or_default(),
            identity(&query),
        );
        if let Some((_, known)) = sets.get_mut(&identity) {
            known.occurrences += 1;
            known.logged_query_id = known.logged_query_id.or(query.logged_query_id);
            return;
        }
        self.seen += 1;
        self.queries += 1;
        self.bytes += size_bytes(&query);
        sets.insert(identity, (self.seen, query));
        if sets.len() > most
            && let Some((_, (_, dropped))) = sets.pop_last()
        {
            self.queries -= 1;
            self.bytes -= size_bytes(&dropped);
            let reason = format!(
                "its statement has more than {most} sets of constants; --constants takes more"
            );
            self.skip_alike(&dropped.name, &reason, dropped.occurrences);
        }
    }

    pub fn skip(&mut self, name: &str, reason: &str) {
        if self.skipped.len() < MAX_SKIPPED_BY_NAME {
            self.skipped.push(Skipped {
                name: name.into(),
                reason: reason.into(),
                occurrences: 1,
            });
        } else {
            self.skip_alike(name, reason, 1);
        }
    }

    /// Counts a skipped statement on the one line for its reason.
    pub fn skip_alike(&mut self, name: &str, mut reason: &str, occurrences: u64) {
        if self.skipped.len() >= 2 * MAX_SKIPPED_BY_NAME
            && !self.skipped_by_reason.contains_key(reason)
        {
            reason = "for other reasons";
        }
        let next = self.skipped.len();
        let at = *self.skipped_by_reason.entry(reason.into()).or_insert(next);
        match self.skipped.get_mut(at) {
            Some(skipped) => skipped.occurrences += occurrences,
            None => self.skipped.push(Skipped {
                name: name.into(),
                reason: reason.into(),
                occurrences,
            }),
        }
    }

    pub fn check_limit(&self) -> Result<()> {
        ensure!(
            self.queries <= MAX_QUERIES && self.bytes <= MAX_QUERY_BYTES,
            "the limit is {MAX_QUERIES} different queries and {} MiB of their text; give fewer files, or lower --constants",
            MAX_QUERY_BYTES >> 20
        );
        Ok(())
    }

    pub fn finish(self) -> Workload {
        let in_order: BTreeMap<_, _> = self
            .statements
            .into_values()
            .flat_map(BTreeMap::into_values)
            .collect();
        let mut namesakes = HashMap::new();
        let named_apart = |mut query: Query| {
            let number = namesakes.entry(query.name.clone()).or_insert(0);
            *number += 1;
            if *number > 1 {
                query.name += &format!("#{number}");
            }
            query
        };
        Workload {
            queries: in_order.into_values().map(named_apart).collect(),
            skipped: self.skipped,
        }
    }
}
