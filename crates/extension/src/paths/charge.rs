//! Computes the model's cost terms for a path.

use cvmtune_model::cost::{Charge, IndexScan, Join, OuterKeys, Prices};

use super::lookups::Lookups;
use super::nodes::{Level, Operator, Path};
use crate::server::Costs;

/// PostgreSQL's `disable_cost`, which a disabled method adds to a plan's cost before version 18.
pub const DISABLE_COST: f64 = 1e10;

#[derive(Clone, Copy)]
pub struct Charges {
    pub own: Charge,
    /// The part of a nested loop's own charge that another inner path might not have.
    pub for_the_inner_path: f64,
    /// The charge for a Materialize or Memoize below a nested loop. The planner prices their
    /// rescans without looking at their cost, so they are charged here, once.
    pub cache: Option<Charge>,
}

/// Charges the paths of one query level.
#[derive(Clone, Copy)]
pub(super) struct Charger<'a> {
    pub prices: &'a Prices,
    pub lookups: &'a Lookups,
    pub level: Level<'a>,
}

impl Charger<'_> {
    /// Returns the path's charges, or `None` if its operator has no cost term.
    pub fn charges(self, path: Path) -> Option<Charges> {
        let Self {
            prices,
            lookups,
            level,
        } = self;
        let own = match path.operator() {
            Operator::SeqScan => {
                let table = level.table(path, lookups);
                prices.sequential_scan(table, path.rows().count, path.parallel_divisor())
            }
            Operator::BitmapScan | Operator::IndexScan { .. } => {
                let scan = level.index_scan(path, None, lookups)?;
                self.probe(path, scan, level.loop_count(path))
            }
            Operator::MergeJoin { outer, inner } => {
                let inputs = [outer, inner].into_iter().zip(path.explicit_sorts());
                let sorted = inputs.filter(|(_, is_sorted)| *is_sorted);
                let key = path.merge_key();
                let merging = prices.merge_join(join(path, outer, inner), key);
                sorted.fold(merging, |sum, (input, _)| {
                    sum + prices.sort(input.rows(), key, Costs::memory())
                })
            }
            Operator::HashJoin { outer, inner } => {
                let sharers = match path.is_parallel_aware() {
                    true => inner.parallel_divisor(),
                    false => 1.0,
                };
                let keys = level.hashed_keys(path, outer, lookups);
                let split = (sharers, path.hash_batches());
                prices.hash_join(join(path, outer, inner), keys, split, Costs::memory())
            }
            Operator::NestedLoop { outer, inner } => {
                return Some(self.nested_loop(path, outer, inner));
            }
            _ => return None,
        };
        Some(Charges {
            own,
            for_the_inner_path: 0.0,
            cache: None,
        })
    }

    /// The charge for one of so many runs of an index scan or a bitmap scan.
    fn probe(self, path: Path, scan: IndexScan, probes: f64) -> Charge {
        let charge = match path.operator() {
            Operator::BitmapScan => Prices::bitmap_scan,
            _ => Prices::index_scan,
        };
        let (table, counts) = (
            self.level.table(path, self.lookups),
            (probes, path.rows().count),
        );
        charge(self.prices, table, scan, counts, path.parallel_divisor())
    }

    fn nested_loop(self, path: Path, outer: Path, inner: Path) -> Charges {
        let (prices, join) = (self.prices, join(path, outer, inner));
        let cache = match inner.operator() {
            Operator::Materialize => Some(prices.materialize(inner.rows())),
            Operator::Memoize { entries, .. } => {
                Some(prices.memoize(entries, inner.rows(), outer.rows().count))
            }
            _ => None,
        };
        let stops_early = path.is_semi_or_anti_join() && inner.is_parameterized();
        let pairs = match stops_early {
            true => prices.nested_loop_to_first_match(join),
            false => prices.nested_loop(join),
        };
        let extra = match inner.depends_on(outer) {
            // Such a loop is run many times itself, so its own rows are not all the probes.
            true if path.is_parameterized() => Charge::default(),
            true => self.for_fewer_probes(outer, inner, stops_early),
            false if path.has_join_clauses() => {
                let once = cache.map_or(0.0, |_| inner.run_cost());
                let growing = path.run_cost() - outer.run_cost() - once;
                let tied = path.has_a_hashable_clause().then(|| path.total_cost());
                prices.fragile_loop(
                    join,
                    growing % DISABLE_COST,
                    tied.map(|it| it % DISABLE_COST),
                )
            }
            // Without a condition there is no other method to turn to.
            false => Charge::default(),
        };
        Charges {
            own: pairs + extra,
            for_the_inner_path: extra.total(),
            cache,
        }
    }

    /// An inner scan was charged as if it ran for each row of the outer table, in that table's order.
    /// Fewer probes, or shuffled ones, share fewer pages, so each of them costs more.
    fn for_fewer_probes(self, outer: Path, inner: Path, stops_early: bool) -> Charge {
        let (runs, input, is_memoized) = match inner.operator() {
            Operator::Memoize { entries, input } => (entries.min(outer.rows().count), input, true),
            _ => (outer.rows().count, inner, false),
        };
        let more = |path: Path| {
            let [assumed, real] = [None, Some(outer)].map(|outer| {
                let mut scan = self.level.index_scan(path, outer, self.lookups)?;
                if stops_early {
                    scan.selectivity /= path.rows().count.max(1.0);
                }
                Some(scan)
            });
            let paid = self.probe(path, assumed?, self.level.loop_count(path));
            let mut real = real?;
            if is_memoized {
                // Memoize keeps the repeats of a key from the index.
                real.keys = OuterKeys {
                    correlation: real.keys.correlation,
                    ..OuterKeys::default()
                };
            }
            let probes = (runs * outer.parallel_divisor()).max(1.0);
            Some(self.probe(path, real, probes).beyond(paid).times(runs))
        };
        let scans = input.subpaths().into_iter().chain([input]);
        (scans.filter_map(more)).fold(Charge::default(), |sum, it| sum + it)
    }
}

fn join(path: Path, outer: Path, inner: Path) -> Join {
    Join {
        outer: outer.rows(),
        inner: inner.rows(),
        rows_out: path.rows().count,
    }
}

impl Charges {
    pub fn total(&self) -> f64 {
        self.own.total() + self.cache.map_or(0.0, |cache| cache.total())
    }

    pub fn is_free(&self) -> bool {
        self.own.is_free() && self.is_cache_free()
    }

    pub fn is_cache_free(&self) -> bool {
        self.cache.is_none_or(|cache| cache.is_free())
    }
}
