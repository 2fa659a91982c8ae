//! What one planning has looked up about its tables and indexes, so that it asks only once.
//!
//! Each partition is looked for in memory, which is slow where there are many and reads are
//! charged: a query over 1,000 partitions took 136 ms to plan under `always`, and 40 ms under
//! stock. A backend keeps an index's scatter for ten minutes, or until the index has grown by a
//! tenth.

use std::cell::RefCell;
use std::hash::Hash;
use std::time::{Duration, Instant};

use cvmtune_model::cost::{self, Columns, OuterKeys, Residency};
use pgrx::pg_sys::Oid;
use rustc_hash::FxHashMap;

use super::nodes::Address;
use crate::server::{catalog, residency};

/// A statement over many partitions would otherwise read leaves of thousands of indexes.
const MOST_SAMPLED_INDEXES: usize = 32;
const SCATTER_KEPT_FOR: Duration = Duration::from_secs(600);

thread_local! {
    /// What this backend has measured of each index, and when.
    static SCATTERS: RefCell<FxHashMap<Oid, Scatter>> = RefCell::default();
}

#[derive(Clone, Copy)]
struct Scatter {
    share: Option<f64>,
    index_pages: u32,
    measured_at: Instant,
}

#[derive(Default)]
pub struct Lookups {
    charges_reads: bool,
    columns: Memo<Address, Columns>,
    statistics: Memo<(Oid, i16), OuterKeys>,
    keys: Memo<(Oid, i16), OuterKeys>,
    residencies: Memo<Oid, Residency>,
    scatters: Memo<Oid, Option<f64>>,
}

struct Memo<K, V>(RefCell<FxHashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Eq + Hash, V: Copy> Memo<K, V> {
    fn get(&self, key: K, find: impl FnOnce() -> V) -> V {
        let known = self.0.borrow().get(&key).copied();
        known.unwrap_or_else(|| {
            let found = find();
            self.0.borrow_mut().insert(key, found);
            found
        })
    }
}

impl Lookups {
    pub fn new(charges_reads: bool) -> Self {
        Self {
            charges_reads,
            ..Self::default()
        }
    }

    pub fn columns(&self, rel: Address, find: impl FnOnce() -> Columns) -> Columns {
        self.columns.get(rel, find)
    }

    pub fn statistics(&self, table: Oid, column: i16) -> OuterKeys {
        (self.statistics).get((table, column), || catalog::keys(table, column))
    }

    pub fn keys(&self, table: Oid, column: i16, find: impl FnOnce() -> OuterKeys) -> OuterKeys {
        self.keys.get((table, column), find)
    }

    pub fn residency(&self, relation: Oid, pages: u32) -> Residency {
        match self.charges_reads {
            true => (self.residencies).get(relation, || residency::of(relation, pages)),
            false => Residency::default(),
        }
    }

    pub fn scatter(
        &self,
        index: Oid,
        index_pages: u32,
        read_leaves: impl FnOnce() -> Vec<Vec<u32>>,
    ) -> Option<f64> {
        let is_current = |it: &Scatter| {
            it.measured_at.elapsed() < SCATTER_KEPT_FOR
                && it.index_pages.abs_diff(index_pages) <= index_pages / 10
        };
        let measure = || {
            let scatter = Scatter {
                share: cost::scatter(&read_leaves()),
                index_pages,
                measured_at: Instant::now(),
            };
            SCATTERS.with_borrow_mut(|all| {
                all.retain(|_, it| it.measured_at.elapsed() < SCATTER_KEPT_FOR);
                all.insert(index, scatter);
            });
            scatter
        };
        self.scatters.get(index, || {
            // What the backend knows counts towards the limit too, or each planning would differ.
            if self.scatters.0.borrow().len() >= MOST_SAMPLED_INDEXES {
                return None;
            }
            let known = SCATTERS.with_borrow(|all| all.get(&index).copied());
            known.filter(is_current).unwrap_or_else(measure).share
        })
    }
}
