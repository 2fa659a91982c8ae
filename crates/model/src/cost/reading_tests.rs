//! What reads and spills cost, under synthetic prices.

use super::tests::{HEAP, ten_rows};
use super::*;

const BOUNCE_OF_A_PAGE: f64 = 2.0;

fn prices(is_bouncing: bool) -> Prices {
    let memory_eta_dm = 1.0 / 8192.0;
    let table = PriceTable {
        included_eta_dm: memory_eta_dm,
        memory_eta_dm,
        miss_shares: Curve([1.0; 6]),
        reads: Some(ReadCosts {
            in_buffers: [14.0, 26.0],
            kernel_cache: 1.0,
            storage: [8.0, 80.0],
        }),
        ..PriceTable::empty(1e6)
    };
    Prices {
        cache_budget_bytes: 1e6,
        eta_dm: memory_eta_dm * (1.0 + f64::from(is_bouncing) * BOUNCE_OF_A_PAGE),
        eta_rmp: 0.25,
        alpha_rmp: 3.0,
        formula: Formula::Table(table),
    }
}

fn missing(past_buffers: f64, from_storage: f64) -> Table {
    let residency = Residency {
        past_buffers,
        from_storage,
        overflows_buffers: false,
    };
    Table { residency, ..HEAP }
}

#[test]
fn a_page_pays_for_storage_and_the_bounce_by_its_own_table_s_share() {
    let page = |table| {
        [false, true].map(|it| prices(it).sequential_scan(table, 0.0, 1.0).total() / HEAP.pages)
    };
    assert_eq!(page(missing(0.0, 0.0)), [0.0, 0.0]);
    assert_eq!(page(missing(1.0, 0.0)), [1.0, 1.0]);
    assert_eq!(page(missing(1.0, 0.5)), [5.0, 6.0]);
}

#[test]
fn many_probes_read_each_page_once() {
    let all_of = |probes: f64| {
        let scan = ten_rows(Some(1.0), OuterKeys::default());
        let each = prices(false).index_scan(missing(1.0, 1.0), scan, (probes, 10.0), 1.0);
        (each.total() * probes / 81.0).round()
    };
    assert_eq!([1.0, 1e6].map(all_of), [10.0, HEAP.pages]);
}

#[test]
fn only_a_spill_that_reaches_storage_pays_for_bounces() {
    // The sort's entries take 8,192 pages.
    let rows = Rows {
        count: 1_048_576.0,
        width_bytes: 24.0,
    };
    let page = |work_bytes, cache_bytes| {
        let memory = Memory {
            work_bytes,
            cache_bytes,
        };
        [false, true].map(|it| prices(it).sort(rows, Key::Other, memory).total() / 8192.0)
    };
    assert_eq!([page(1e9, 0.0), page(1e6, 1e10)], [[0.0; 2]; 2]);
    assert_eq!(page(1e6, 0.0), [16.0, 16.0 + 1.5 * BOUNCE_OF_A_PAGE]);
}

#[test]
fn a_table_whose_reads_all_hit_is_taken_for_cached() {
    let most =
        [(1e6, 1e6), (1e6, 5e5), (10.0, 10.0)].map(|(all, hits)| Residency::most_for(all, hits));
    assert_eq!(most, [0.0, 1.0, 1.0]);
}
