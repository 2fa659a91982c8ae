//! The `datamovecost` of each operator.

use super::*;

const PRICES: Prices = Prices {
    cache_budget_bytes: 4000.0,
    eta_dm: 0.5,
    eta_rmp: 0.0,
    alpha_rmp: 4.0,
    formula: Formula::Knee,
};
/// 9,000 bytes: x = 1 and σ = 1/2.
const TABLE: Table = Table {
    pages: 9.0,
    tuples: 900.0,
    page_bytes: 1000.0,
    ..super::tests::HEAP
};

fn rows(count: f64, width_bytes: f64) -> Rows {
    Rows { count, width_bytes }
}

fn join(outer: Rows, inner: Rows) -> Join {
    Join {
        outer,
        inner,
        rows_out: 1.0,
    }
}

fn selecting(selectivity: f64) -> IndexScan {
    IndexScan {
        index_pages: 8.0,
        selectivity,
        heap_share: 1.0,
        ..IndexScan::default()
    }
}

#[test]
fn a_working_set_is_free_up_to_the_budget_and_its_grace() {
    assert!(PRICES.materialize(rows(500.0, 10.0)).is_free());
    assert!(!PRICES.materialize(rows(501.0, 10.0)).is_free());
    assert_eq!(PRICES.memoize(90.0, rows(10.0, 10.0), 1e6).total(), 2250.0);
}

#[test]
fn workers_share_a_scan_but_not_its_overflow() {
    assert_eq!(PRICES.sequential_scan(TABLE, 0.0, 1.0).total(), 2250.0);
    assert_eq!(PRICES.sequential_scan(TABLE, 0.0, 2.0).total(), 1125.0);
}

#[test]
fn a_bitmap_scan_moves_the_pages_that_it_touches() {
    // 2 × 9 × 9 / (2 × 9 + 9) = 6 pages.
    assert_eq!(
        PRICES
            .bitmap_scan(TABLE, selecting(0.01), (1.0, 0.0), 1.0)
            .working_set_bytes,
        6000.0
    );
    assert_eq!(
        PRICES
            .bitmap_scan(TABLE, selecting(1.0), (1.0, 0.0), 1.0)
            .working_set_bytes,
        9000.0
    );
}

#[test]
fn a_probe_moves_little_but_misses_as_the_whole_does() {
    let scan = selecting(1e-9);
    let probe = PRICES.index_scan(TABLE, scan, (1.0, 0.0), 1.0);
    // A whole index page and a whole tuple, however small the selectivity.
    assert_eq!(probe.working_set_bytes, (1.0 + 18.0 / 19.0) * 1000.0);
    assert_eq!((probe.datamovecost, probe.access_overflow), (0.0, 1.0));
}

#[test]
fn a_nested_loop_overflows_by_its_outer_side_and_a_merge_join_by_both() {
    let (small, large) = (rows(10.0, 10.0), rows(900.0, 10.0));
    assert!(PRICES.nested_loop(join(small, large)).is_free());
    assert_eq!(PRICES.nested_loop(join(large, small)).total(), 2275.0);
    assert_eq!(
        PRICES
            .merge_join(join(small, rows(890.0, 10.0)), Key::Text)
            .total(),
        2250.0
    );
}

#[test]
fn a_hash_join_pays_for_its_build_before_the_first_row() {
    // 100 × (56 + 40) = 9,600 bytes: x = 1.15.
    let serial = PRICES.hash_join(
        join(rows(50.0, 4.0), rows(100.0, 50.0)),
        OuterKeys::default(),
        (1.0, 1.0),
        Memory::AMPLE,
    );
    assert_eq!(
        (serial.total().round(), serial.startup),
        (1337.0, serial.total())
    );
    let shared = PRICES.hash_join(
        join(rows(25.0, 4.0), rows(50.0, 50.0)),
        OuterKeys::default(),
        (2.0, 1.0),
        Memory::AMPLE,
    );
    assert_eq!(
        (shared.overflow, shared.total()),
        (serial.overflow, serial.total() / 2.0)
    );
}
