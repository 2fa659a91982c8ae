//! Gathers the queries of all the inputs, folds repeats, and lists what is skipped.

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::{Result, ensure};

use super::sampler::Sampler;
use super::tokens::hash_of;
use super::{Query, Skipped, Workload};

const MAX_QUERIES: usize = 10_000;
const MAX_QUERY_BYTES: usize = 256 << 20;
/// Each query has its own copy of the settings in force, so a small file can ask for much memory.
const MAX_SETTING_BYTES: usize = 16 << 20;
/// Past this many, skipped statements with one reason share a line. Past twice as many, all do.
const MAX_SKIPPED_BY_NAME: usize = 1000;

#[derive(Default)]
pub struct Collector {
    /// The queries of SQL files, by their hash and with their place in the input.
    given: HashMap<u64, (u64, Query)>,
    given_bytes: usize,
    given_setting_bytes: usize,
    /// The queries of logs.
    pub sampler: Sampler,
    places: u64,
    skipped: Vec<Skipped>,
    skipped_by_reason: HashMap<String, usize>,
}

impl Collector {
    pub fn next_place(&mut self) -> u64 {
        self.places += 1;
        self.places
    }

    pub fn add(&mut self, query: Query) {
        let (identity, place) = (hash_of((&query.sql, &query.settings)), self.next_place());
        if let Some((_, known)) = self.given.get_mut(&identity) {
            return known.occurrences += 1;
        }
        self.given_bytes += query.size_bytes();
        let sizes = query.settings.iter().map(|it| it.len() + size_of_val(it));
        self.given_setting_bytes += sizes.sum::<usize>();
        self.given.insert(identity, (place, query));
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
    pub fn skip_alike(&mut self, name: impl Display, mut reason: &str, occurrences: u64) {
        if self.skipped.len() >= 2 * MAX_SKIPPED_BY_NAME
            && !self.skipped_by_reason.contains_key(reason)
        {
            reason = "for other reasons";
        }
        match self
            .skipped_by_reason
            .get(reason)
            .and_then(|&at| self.skipped.get_mut(at))
        {
            Some(skipped) => skipped.occurrences += occurrences,
            None => {
                self.skipped_by_reason
                    .insert(reason.into(), self.skipped.len());
                self.skipped.push(Skipped {
                    name: name.to_string(),
                    reason: reason.into(),
                    occurrences,
                });
            }
        }
    }

    pub fn check_limit(&self) -> Result<()> {
        ensure!(
            self.given.len() <= MAX_QUERIES && self.given_bytes <= MAX_QUERY_BYTES,
            "the limit is {MAX_QUERIES} different queries and {} MiB of their text; give fewer files",
            MAX_QUERY_BYTES >> 20
        );
        ensure!(
            self.given_setting_bytes <= MAX_SETTING_BYTES,
            "the limit is {} MiB of settings, where each counts once for every query that it holds for; RESET a long setting after the queries that need it",
            MAX_SETTING_BYTES >> 20
        );
        Ok(())
    }

    pub fn finish(self) -> Workload {
        let logged_ms = self.sampler.total_ms();
        let (mut in_order, unsampled) = self.sampler.finish();
        in_order.extend(self.given.into_values());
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
            skipped: [self.skipped, unsampled].concat(),
            logged_ms,
            ..Workload::default()
        }
    }
}
