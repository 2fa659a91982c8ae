//! Computes the model's cost terms for a path.

use cvmtune_model::cost::{Charge, Prices};

use super::nodes::{Operator, Path};

#[derive(Clone, Copy)]
pub struct Charges {
    pub own: Charge,
    /// The charge for a Materialize or Memoize below a nested loop. The planner prices their
    /// rescans without looking at their cost, so they are charged here, once.
    pub cache: Option<Charge>,
}

impl Charges {
    /// Returns the path's charges, or `None` if its operator has no cost term.
    pub(super) fn of(path: Path, prices: &Prices) -> Option<Self> {
        let mut cache = None;
        let own = match path.operator() {
            Operator::SeqScan(table) => prices.sequential_scan(table, path.parallel_divisor()),
            Operator::BitmapScan(table, selectivity) => {
                prices.bitmap_scan(table, selectivity, path.parallel_divisor())
            }
            Operator::IndexScan { table, scan, .. } => {
                prices.index_scan(table, scan, path.parallel_divisor())
            }
            Operator::MergeJoin { outer, inner } => prices.merge_join(outer.rows(), inner.rows()),
            Operator::HashJoin { outer, inner } => {
                let sharers = if path.is_parallel_aware() {
                    inner.parallel_divisor()
                } else {
                    1.0
                };
                prices.hash_join(outer.rows(), inner.rows(), sharers)
            }
            Operator::NestedLoop { outer, inner } => {
                cache = match inner.operator() {
                    Operator::Materialize => Some(prices.materialize(inner.rows())),
                    Operator::Memoize { entries } => Some(prices.memoize(entries, inner.rows())),
                    _ => None,
                };
                prices.nested_loop(outer.rows(), inner.rows())
            }
            _ => return None,
        };
        Some(Self { own, cache })
    }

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
