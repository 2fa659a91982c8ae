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
const HEAP: Table = Table {
    pages: 8192.0,
    tuples: 819_200.0,
    page_bytes: 8192.0,
};

/// Only this access has a price: 0.5, and 1 more at each knot.
fn pricing(access: Access) -> Prices {
    let mut prices = AccessPrices::default();
    prices[access] = Price {
        base: 0.5,
        misses: Curve([0.0, 1.0, 2.0, 3.0, 4.0, 5.0]),
    };
    let table = PriceTable {
        cache_budget_bytes: KNEE.cache_budget_bytes,
        included_eta_dm: 0.25,
        miss_shares: Curve([0.0, 0.0, 0.5, 1.0, 1.0, 1.0]),
        prices,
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

fn probe(prices: Prices, table_mib: f64) -> f64 {
    (prices.hash_join(join(1.0, table_mib * 16_384.0), 1.0, 1.0)).rmptcost
}

#[test]
fn without_a_fit_a_hash_table_in_the_cache_is_free() {
    assert!(KNEE.hash_join(join(1e9, 1.0), 1.0, 1.0).is_free());
    assert!(KNEE.hash_join(join(1e9, 65_536.0), 1.0, 1.0).is_free());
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
        prices.sequential_scan(HEAP, 1.0).total() / MIB
    };
    assert_eq!([0.1, 0.25, 0.75].map(scan), [0.0, 0.0, 32.0]);
}

#[test]
fn no_table_makes_a_loop_over_one_row_cheaper_than_hashing_that_row() {
    for prices in Access::ALL.map(pricing).into_iter().chain([KNEE]) {
        let hashed = prices.hash_join(join(1e6, 1.0), 1.0, 1.0);
        for sides in [join(1e6, 1.0), join(1.0, 1e6)] {
            assert!(prices.nested_loop(sides).total() >= hashed.total() - hashed.startup);
        }
    }
}

#[test]
fn batches_shrink_the_table_and_spill_the_other_rows() {
    let sides = join(1000.0, 65_536.0);
    let in_four = |access| pricing(access).hash_join(sides, 1.0, 4.0);
    assert_eq!(in_four(Access::HashProbe).total(), 1500.0);
    let spill = in_four(Access::HashSpill);
    assert_eq!((spill.startup, spill.total()), (24_576.0, 24_951.0));
}

#[test]
fn an_index_scan_pays_for_the_fetches_that_its_stock_cost_lacks() {
    let fetches = |selectivity, correlation, is_rescanned| {
        let scan = IndexScan {
            index_pages: 0.0,
            selectivity,
            heap_share: 1.0,
            correlation,
            is_rescanned,
        };
        let charge = pricing(Access::HeapFetch).index_scan(HEAP, scan, 1.0);
        (charge.accesses - 1.0).round()
    };
    assert_eq!(fetches(1.0, 0.0, false), HEAP.tuples - HEAP.pages);
    assert_eq!(fetches(1.0, -1.0, false), 0.0);
    assert_eq!(fetches(10.0 / HEAP.tuples, 0.0, true), 10.0);
    assert_eq!(fetches(10.0 / HEAP.tuples, 1.0, true), 1.0);
}

#[test]
fn the_planners_largest_estimate_stays_finite() {
    let huge = join(1e100, 1e100);
    for prices in Access::ALL.map(|access| pricing(access).scaled(1000.0)) {
        let sum = prices.hash_join(huge, 1024.0, 1e9)
            + prices.nested_loop(huge)
            + prices.merge_join(huge, Key::Text)
            + prices.sort(huge.inner, Key::Text)
            + prices.memoize(f64::from(u32::MAX), huge.inner, 1e100);
        assert!(sum.total().is_finite());
    }
}
