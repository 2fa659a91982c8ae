//! Computes the model's cost terms for a path.

use cvmtune_model::cost::{Charge, Join, Prices};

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
        let join = |outer: Path, inner: Path| Join {
            outer: outer.rows(),
            inner: inner.rows(),
            rows_out: path.rows().count,
        };
        let own = match path.operator() {
            Operator::SeqScan(table) => prices.sequential_scan(table, path.parallel_divisor()),
            Operator::BitmapScan(table) => {
                prices.bitmap_scan(table, path.index_scan()?, path.parallel_divisor())
            }
            Operator::IndexScan { table, .. } => {
                prices.index_scan(table, path.index_scan()?, path.parallel_divisor())
            }
            Operator::MergeJoin { outer, inner } => {
                let inputs = [outer, inner].into_iter().zip(path.explicit_sorts());
                let sorted = inputs.filter(|(_, is_sorted)| *is_sorted);
                let key = path.merge_key();
                let merging = prices.merge_join(join(outer, inner), key);
                sorted.fold(merging, |sum, (input, _)| {
                    sum + prices.sort(input.rows(), key)
                })
            }
            Operator::HashJoin { outer, inner } => {
                let sharers = if path.is_parallel_aware() {
                    inner.parallel_divisor()
                } else {
                    1.0
                };
                prices.hash_join(join(outer, inner), sharers, path.hash_batches())
            }
            Operator::NestedLoop { outer, inner } => {
                cache = match inner.operator() {
                    Operator::Materialize => Some(prices.materialize(inner.rows())),
                    Operator::Memoize { entries } => {
                        Some(prices.memoize(entries, inner.rows(), outer.rows().count))
                    }
                    _ => None,
                };
                if path.is_semi_or_anti_join() && inner.is_parameterized() {
                    prices.nested_loop_to_first_match(join(outer, inner))
                } else {
                    prices.nested_loop(join(outer, inner))
                }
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
