//! Counts every call of a log's statements, and keeps a few sets of constants for each.
//!
//! Each call draws a rank from its number, and the sets with the lowest ranks are kept. So a set is
//! the more likely to be kept the more calls it has, and the sample is the same in every format.

use std::collections::{BTreeMap, HashMap};

use super::tokens::hash_of;
use super::{Calls, Logged, Query, Skipped};

/// Past either limit, the half of the statements that have taken least time is dropped.
const MOST_QUERIES: usize = 10_000;
const MOST_BYTES: usize = 48 << 20;

#[derive(Clone, Copy)]
pub struct Key {
    pub statement: u64,
    pub constants: u64,
}

/// One execution can be logged twice, so the two are counted apart, and the larger count is used.
#[derive(Clone, Copy, PartialEq)]
pub enum Witness {
    Server,
    AutoExplain,
}

pub struct Call {
    pub key: Key,
    pub witness: Witness,
    pub query_id: Option<i64>,
    pub is_prepared: bool,
}

#[derive(Clone, Copy, Default)]
struct Count {
    calls: u64,
    timed_calls: u64,
    ms: f64,
}

#[derive(Clone, Copy, Default)]
struct Counts([Count; 2]);

impl Counts {
    fn add_time(&mut self, witness: Witness, ms: f64) {
        let count = &mut self.0[witness as usize];
        (count.timed_calls, count.ms) = (count.timed_calls + 1, count.ms + ms);
    }

    fn calls(self) -> u64 {
        self.0[0].calls.max(self.0[1].calls)
    }

    fn timed(self) -> Option<Count> {
        let [server, explained] = self.0;
        let count = if explained.ms > server.ms {
            explained
        } else {
            server
        };
        (count.timed_calls > 0).then_some(count)
    }

    fn total_ms(self) -> Option<f64> {
        self.timed().map(|count| count.ms)
    }
}

struct Constants {
    /// Where in the input it was first found.
    place: u64,
    query: Query,
    /// The lowest rank that one of its calls has drawn.
    rank: u64,
    /// These begin with the call that brought it into the sample.
    counts: Counts,
    is_prepared: bool,
}

#[derive(Default)]
struct SampledStatement {
    counts: Counts,
    sets: HashMap<u64, Constants>,
    /// The lowest rank that has been turned away, once there are more sets than are kept.
    threshold: Option<u64>,
}

#[derive(Default)]
pub struct Sampler {
    statements: HashMap<u64, SampledStatement>,
    /// These count the time of statements that are not run too.
    all: Counts,
    queries: usize,
    bytes: usize,
    dropped: Option<Skipped>,
}

impl Sampler {
    /// Counts a call. `query` is asked only for one that is kept, and if it has none, this returns false.
    pub fn add(
        &mut self,
        call: &Call,
        place: u64,
        most_sets: usize,
        query: impl FnOnce() -> Option<Query>,
    ) -> bool {
        let Key {
            statement,
            constants,
        } = call.key;
        let known = self.statements.get(&statement);
        let rank = hash_of((
            statement,
            known.map_or(0, |it| it.counts.0[call.witness as usize].calls),
        ));
        let is_new = known.is_none_or(|it| {
            it.threshold.is_none_or(|threshold| rank < threshold)
                && !it.sets.contains_key(&constants)
        });
        let Some(new) = is_new
            .then(query)
            .map_or(Some(None), |query| query.map(Some))
        else {
            return false;
        };
        let statement = self.statements.entry(statement).or_default();
        statement.counts.0[call.witness as usize].calls += 1;
        if let Some(query) = new {
            (self.queries, self.bytes) = (self.queries + 1, self.bytes + query.size_bytes());
            statement.sets.insert(
                constants,
                Constants {
                    place,
                    query,
                    rank,
                    counts: Counts::default(),
                    is_prepared: false,
                },
            );
            let worst = (statement.sets.len() > most_sets)
                .then(|| statement.sets.iter().max_by_key(|(_, set)| set.rank));
            if let Some(worst) = worst.flatten().map(|(&constants, _)| constants)
                && let Some(dropped) = statement.sets.remove(&worst)
            {
                statement.threshold = Some(dropped.rank);
                (self.queries, self.bytes) =
                    (self.queries - 1, self.bytes - dropped.query.size_bytes());
            }
        }
        if let Some(set) = statement.sets.get_mut(&constants) {
            set.counts.0[call.witness as usize].calls += 1;
            set.query.logged_query_id = set.query.logged_query_id.or(call.query_id);
            set.is_prepared |= call.is_prepared;
            set.rank = set.rank.min(rank);
        }
        if self.queries > MOST_QUERIES || self.bytes > MOST_BYTES {
            self.drop_the_lesser_half(call.key.statement);
        }
        true
    }

    pub fn add_time(&mut self, key: Option<Key>, witness: Witness, ms: f64) {
        self.all.add_time(witness, ms);
        if let Some(key) = key
            && let Some(statement) = self.statements.get_mut(&key.statement)
        {
            statement.counts.add_time(witness, ms);
            if let Some(set) = statement.sets.get_mut(&key.constants) {
                set.counts.add_time(witness, ms);
            }
        }
    }

    /// The `latest` statement stays, as its time is yet to come.
    fn drop_the_lesser_half(&mut self, latest: u64) {
        let rank = |(&id, it): (&u64, &SampledStatement)| {
            (
                id == latest,
                it.counts.total_ms().unwrap_or(0.0).to_bits(),
                it.counts.calls(),
                id,
            )
        };
        let mut ranked = Vec::from_iter(self.statements.iter().map(rank));
        ranked.sort_unstable();
        let lesser = ranked.iter().take(ranked.len().div_ceil(2));
        for statement in lesser.filter_map(|(.., id)| self.statements.remove(id)) {
            for Constants { query, .. } in statement.sets.into_values() {
                (self.queries, self.bytes) = (self.queries - 1, self.bytes - query.size_bytes());
                self.dropped.get_or_insert_with(|| Skipped {
                    name: query.name,
                    reason: format!("the logs have over {MOST_QUERIES} different queries or {} MiB of their text, and this one's statement took little time", MOST_BYTES >> 20),
                    occurrences: 0,
                });
            }
            self.dropped
                .iter_mut()
                .for_each(|dropped| dropped.occurrences += statement.counts.calls());
        }
    }

    /// The time of all that was logged with a duration.
    pub fn total_ms(&self) -> Option<f64> {
        self.all.total_ms()
    }

    /// Returns the queries by their place in the input, and the calls that none of them is.
    pub fn finish(self) -> (BTreeMap<u64, Query>, Vec<Skipped>) {
        let (mut queries, mut unsampled) = (BTreeMap::new(), BTreeMap::new());
        for (
            id,
            SampledStatement {
                counts,
                sets,
                threshold,
            },
        ) in self.statements
        {
            // For each call that draws a rank under the threshold, about this many do not.
            let unseen_calls = threshold.map_or(0.0, |threshold| {
                u64::MAX as f64 / threshold.max(1) as f64 - 1.0
            });
            let sampled: u64 = sets.values().map(|set| set.counts.calls()).sum();
            if let Some(first) = sets
                .values()
                .min_by_key(|set| set.place)
                .filter(|_| counts.calls() > sampled)
            {
                unsampled.insert(
                    first.place,
                    (first.query.name.clone(), counts.calls() - sampled),
                );
            }
            for set in sets.into_values() {
                let query = Query {
                    occurrences: set.counts.calls(),
                    weight: Some(set.counts.calls() as f64 + unseen_calls),
                    statement: Some(Calls {
                        id: format!("{id:016x}"),
                        calls: counts.calls(),
                        total_ms: counts.total_ms(),
                    }),
                    logged: set.counts.timed().map(|it| Logged {
                        mean_ms: it.ms / it.timed_calls as f64,
                        is_prepared: set.is_prepared,
                    }),
                    ..set.query
                };
                queries.insert(set.place, query);
            }
        }
        let unsampled = unsampled.first_key_value().map(|(_, (name, _))| Skipped {
            name: name.clone(),
            reason:
                "its statement has more sets of constants than are sampled; --constants takes more"
                    .into(),
            occurrences: unsampled.values().map(|(_, calls)| calls).sum(),
        });
        (queries, unsampled.into_iter().chain(self.dropped).collect())
    }
}
