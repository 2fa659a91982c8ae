//! The prices of accesses, from the knee alone and from a synthetic table.

use super::*;

const MIB: f64 = 1_048_576.0;
/// A load that misses costs 0.25 × (1 + 3) = 1.
const KNEE: Prices = Prices {
    cache_budget_bytes: 4.0 * MIB,
    eta_dm: 0.0,
    eta_rmp: 0.25,
    alpha_rmp: 3.0,
    formula: Formula::Knee,
};
pub(super) const HEAP: Table = Table {
    pages: 8192.0,
    tuples: 819_200.0,
    page_bytes: 8192.0,
    columns: Columns {
        filtered: 0.0,
        variable: 0.0,
        needed: 0.0,
    },
    residency: Residency {
        past_buffers: 0.0,
        from_storage: 0.0,
        overflows_buffers: false,
    },
};

/// Only this access has a price: 0.5, and 1 more at each knot.
fn pricing(access: Access) -> Prices {
    let mut prices = AccessPrices::default();
    prices[access] = Price {
        base: 0.5,
        misses: Curve([0.0, 1.0, 2.0, 3.0, 4.0, 5.0]),
    };
    let table = PriceTable {
        included_eta_dm: 0.25,
        miss_shares: Curve([0.0, 0.0, 0.5, 1.0, 1.0, 1.0]),
        prices,
        ..PriceTable::empty(KNEE.cache_budget_bytes)
    };
    Prices {
        formula: Formula::Table(table),
        ..KNEE
    }
}

/// A row takes 64 bytes in a hash table, so 16,384 of them take 1 MiB.
fn join(outer: f64, inner: f64) -> Join {
    let rows = |count| Rows {
        count,
        width_bytes: 24.0,
    };
    Join {
        outer: rows(outer),
        inner: rows(inner),
        rows_out: 7.0,
    }
}

fn hashed(prices: Prices, join: Join, batches: f64) -> Charge {
    prices.hash_join(join, OuterKeys::default(), (1.0, batches), Memory::AMPLE)
}

fn probe(prices: Prices, table_mib: f64) -> f64 {
    hashed(prices, join(1.0, table_mib * 16_384.0), 1.0).rmptcost
}

#[test]
fn without_a_fit_a_hash_table_in_the_cache_is_free() {
    assert!(hashed(KNEE, join(1e9, 1.0), 1.0).is_free());
    assert!(hashed(KNEE, join(1e9, 65_536.0), 1.0).is_free());
    // At 9 MiB, x = 1 and half of the loads miss.
    assert_eq!(probe(KNEE, 9.0), (9.0 * 16_384.0 + 1.0) / 2.0);
}

#[test]
fn a_price_follows_its_curve_and_stays_level_past_the_ends() {
    let prices = pricing(Access::HashProbe);
    let found = [0.01, 1.0, 2.0, 256.0, 1e6].map(|mib| probe(prices, mib));
    assert_eq!(found, [0.5, 1.5, 2.0, 5.5, 5.5]);
}

#[test]
fn the_four_parameters_still_move_a_fitted_price() {
    let fitted = pricing(Access::HashProbe);
    let with = |change: fn(&mut Prices)| {
        let mut prices = fitted;
        change(&mut prices);
        probe(prices, 4.0)
    };
    assert_eq!(with(|_| ()), 2.5);
    assert_eq!(with(|prices| prices.eta_rmp *= 2.0), 4.5);
    assert_eq!(with(|prices| prices.alpha_rmp = 1.0), 1.5);
    assert_eq!(with(|prices| prices.cache_budget_bytes *= 4.0), 1.5);
    assert_eq!(with(|prices| prices.eta_rmp = 0.0), 0.0);
    assert_eq!(probe(fitted.scaled(4.0), 4.0), 10.0);
    assert_eq!(probe(fitted.without_units(), 4.0), 2.0);
}

#[test]
fn only_the_streaming_that_the_units_lack_is_charged() {
    let scan = |eta_dm| {
        let prices = Prices {
            eta_dm,
            ..pricing(Access::Rescan)
        };
        prices.sequential_scan(HEAP, 0.0, 1.0).total() / MIB
    };
    assert_eq!([0.1, 0.25, 0.75].map(scan), [0.0, 0.0, 32.0]);
}

#[test]
fn no_table_makes_a_loop_over_one_row_cheaper_than_hashing_that_row() {
    for prices in Access::ALL.map(pricing).into_iter().chain([KNEE]) {
        let hashed = hashed(prices, join(1e6, 1.0), 1.0);
        for sides in [join(1e6, 1.0), join(1.0, 1e6)] {
            assert!(prices.nested_loop(sides).total() >= hashed.total() - hashed.startup);
        }
    }
}

#[test]
fn batches_shrink_the_table_and_spill_the_other_rows() {
    let sides = join(1000.0, 65_536.0);
    let in_four = |access| hashed(pricing(access), sides, 4.0);
    assert_eq!(in_four(Access::HashProbe).total(), 1500.0);
    let spill = in_four(Access::HashSpill);
    assert_eq!((spill.startup, spill.total()), (24_576.0, 24_951.0));
}

#[test]
fn rows_beyond_both_inputs_cost_a_hash_join_what_they_cost_a_merge_join() {
    let prices = pricing(Access::JoinedRow);
    let more = |charge: &dyn Fn(Join) -> Charge| {
        let [few, many] = [1e6, 1e9].map(|rows_out| Join {
            rows_out,
            ..join(1e5, 1e5)
        });
        (charge(many).total() - charge(few).total()).round()
    };
    assert_eq!(
        more(&|it| hashed(prices, it, 1.0)),
        more(&|it| prices.merge_join(it, Key::Other))
    );
}

#[test]
fn a_loop_over_a_side_of_one_row_is_charged_for_four() {
    let extra = |prices: Prices, outer| prices.fragile_loop(join(outer, 1e3), 100.0, None).total();
    assert_eq!(
        [1.0, 2.0, 4.0].map(|rows| extra(KNEE, rows)),
        [300.0, 100.0, 0.0]
    );
    assert_eq!(extra(KNEE.scaled(0.0), 1.0), 0.0);
}

#[test]
fn a_scan_pays_for_the_columns_that_it_steps_over() {
    let steps = |access, filtered, needed| {
        let columns = Columns {
            filtered,
            variable: 2.0,
            needed,
        };
        let table = Table { columns, ..HEAP };
        pricing(access).sequential_scan(table, 100.0, 1.0).rmptcost / 0.5
    };
    assert_eq!(steps(Access::Column, 1.0, 1.0), 0.0);
    // Only a row that passes is taken further apart than the filter needs.
    assert_eq!(steps(Access::Column, 3.0, 9.0), HEAP.tuples * 2.0 + 600.0);
    assert_eq!(steps(Access::VariableValue, 3.0, 9.0), HEAP.tuples * 2.0);
}

/// A probe finds ten rows of the table.
pub(super) fn ten_rows(scatter: Option<f64>, keys: OuterKeys) -> IndexScan {
    IndexScan {
        index_pages: 2048.0,
        selectivity: 10.0 / HEAP.tuples,
        heap_share: 1.0,
        scatter,
        keys,
        ..IndexScan::default()
    }
}

#[test]
fn a_probe_pays_for_the_pages_that_it_touches() {
    let fetches = |scatter, correlation| {
        let scan = IndexScan {
            correlation,
            ..ten_rows(scatter, OuterKeys::default())
        };
        let charge = pricing(Access::HeapFetch).index_scan(HEAP, scan, (1e4, 10.0), 1.0);
        (charge.accesses - 1.0).round()
    };
    assert_eq!([fetches(None, 0.0), fetches(None, -1.0)], [10.0, 1.0]);
    // The statistics cannot tell rows in runs from scattered ones.
    assert_eq!(
        [fetches(Some(1.0), 0.0), fetches(Some(0.2), 0.0)],
        [10.0, 2.0]
    );
}

#[test]
fn hot_keys_and_keys_in_order_find_their_leaf_in_the_cache() {
    let descent = |keys| {
        let scan = ten_rows(None, keys);
        (pricing(Access::IndexDescent).index_scan(HEAP, scan, (1e9, 10.0), 1.0)).rmptcost
    };
    let random = OuterKeys::default();
    let hot = OuterKeys {
        common: 5.0,
        common_share: 0.5,
        ..random
    };
    let in_order = OuterKeys {
        correlation: 1.0,
        ..random
    };
    let tenths =
        [random, hot, in_order, in_order.shuffled()].map(|it| (descent(it) * 10.0).round());
    assert_eq!(tenths, [35.0, 20.0, 5.0, 35.0]);
}

#[test]
fn the_planners_largest_estimate_stays_finite() {
    let huge = join(1e100, 1e100);
    for prices in Access::ALL.map(|access| pricing(access).scaled(1000.0)) {
        let sum = hashed(prices, huge, 1e9)
            + prices.fragile_loop(join(1e100, 1.0), 1e100, Some(1e100))
            + prices.nested_loop(huge)
            + prices.merge_join(huge, Key::Text)
            + prices.sort(huge.inner, Key::Text, Memory::AMPLE)
            + prices.memoize(f64::from(u32::MAX), huge.inner, 1e100);
        assert!(sum.total().is_finite());
    }
}
