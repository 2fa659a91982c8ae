//! The charges for scans.
//!
//! `divisor` is the number of workers that share a scan, as the planner counts them: 1 for a serial one.
//!
//! ```text
//! touched(T, n) = min(T, 2Tn / (2T + n))    the pages, of T, on which n scattered fetches land
//! v             = the times that one probe turns to another page of the table
//! ```
//!
//! - A sequential scan's working set is the table. It pays a `scanned_page` for each page.
//! - An index scan's working set is the part of the index that it reads, at least one page, and
//!   `touched(table, v)`. It pays one `index_descent`, at the index's size. For each of the `v`
//!   visits it pays a `heap_fetch`, or a `scanned_page` if the visit is in order, at the table's
//!   size.
//! - An index-only scan scales the table's part by the share that is not all-visible.
//! - A bitmap scan's working set is `touched(table, v)`. It pays one `bitmap_probe`, and then as an
//!   index scan does that visits each page once.
//!
//! Each also pays for its rows: a `column` for each column that it steps over, a `variable_value`
//! for each value of variable length that the filter reads, and a `wide_row` for each row that it
//! opens, in full from 192 bytes a row and not at all up to 64.
//!
//! A probe is priced as one that stays in the cache if its key is one of the column's most common
//! values, repeats the key before it, or comes in the index's order.

use super::reads::Reading;
use super::{Access, CACHE_LINE_BYTES, Charge, Prices, Residency};

/// The processor fetches narrow rows ahead by itself. It hardly ever does for rows of this width.
const WIDE_ROW_BYTES: f64 = 192.0;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Table {
    pub pages: f64,
    pub tuples: f64,
    pub page_bytes: f64,
    pub columns: Columns,
    pub residency: Residency,
}

/// How far a scan takes each row apart. A column is reached only through all those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Columns {
    /// The number of the last column that the filter reads, or 0.
    pub filtered: f64,
    /// How many of the filter's columns have a variable length, as `numeric` and `text` do.
    pub variable: f64,
    /// The number of the last column that is read of each row that passes, or 0.
    pub needed: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct IndexScan {
    pub index_pages: f64,
    pub index_residency: Residency,
    /// The share of the table's tuples that one probe finds in the index.
    pub selectivity: f64,
    /// The share of the heap that the scan must visit. It is under 1 only for an index-only scan.
    pub heap_share: f64,
    /// How closely the table's order follows the index's, from -1 to 1, as in `pg_stats`.
    pub correlation: f64,
    /// The measured share of the index's entries that lead to another page than those just before.
    pub scatter: Option<f64>,
    pub keys: OuterKeys,
}

/// What the statistics say of the column whose values are looked up. The default is random keys.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct OuterKeys {
    /// How many of its values are the most common ones, and the share of the rows that have them.
    pub common: f64,
    pub common_share: f64,
    /// How closely the keys come in order.
    pub correlation: f64,
    /// The share of the rows that lie beside an earlier row with the same key.
    pub run_share: f64,
}

impl Table {
    fn bytes(self) -> f64 {
        self.pages * self.page_bytes
    }

    fn fetches(self, selectivity: f64) -> f64 {
        (selectivity * self.tuples).max(1.0)
    }

    /// The share of its rows that a scan waits for.
    fn wide_share(self) -> f64 {
        let row_bytes = self.bytes() / self.tuples.max(1.0);
        ((row_bytes - CACHE_LINE_BYTES) / (WIDE_ROW_BYTES - CACHE_LINE_BYTES)).clamp(0.0, 1.0)
    }
}

impl OuterKeys {
    /// The share of `probes` that repeat one of the most common values, or a key just before them.
    pub(super) fn hot_share(self, probes: f64) -> f64 {
        let common = (self.common_share - self.common / probes).clamp(0.0, 1.0);
        common + (1.0 - common) * self.run_share * (1.0 - 1.0 / probes).max(0.0)
    }

    /// Sets the share of runs from what is known of the column's values and of where they lie.
    /// `scatter` is that of an index on the column, if there is one.
    pub fn with_runs(self, distinct_share: f64, scatter: Option<f64>) -> Self {
        let scatter = scatter.unwrap_or(1.0 - self.correlation.powi(2));
        Self {
            run_share: (1.0 - scatter.max(distinct_share)).clamp(0.0, 1.0),
            ..self
        }
    }

    /// The same keys, after an operator has put them in another order than their table's.
    pub fn shuffled(self) -> Self {
        Self {
            correlation: 0.0,
            run_share: 0.0,
            ..self
        }
    }
}

impl IndexScan {
    /// The planner weighs a scan in order against a scattered one by the correlation's square.
    fn order(self) -> f64 {
        self.correlation.powi(2).min(1.0)
    }

    fn leaf_pages(self) -> f64 {
        (self.selectivity * self.index_pages).max(1.0)
    }

    /// The pages on which the tuples of one probe would lie if they were side by side.
    fn fewest_pages(self, table: Table) -> f64 {
        (self.selectivity * table.pages).max(1.0)
    }

    /// The times that one probe turns to another page of the table.
    fn page_changes(self, table: Table) -> f64 {
        let scatter = self.scatter.unwrap_or(1.0 - self.order());
        (scatter * table.fetches(self.selectivity)).max(self.fewest_pages(table))
    }
}

/// The different pages, of so many, on which scattered fetches land.
fn touched(pages: f64, fetches: f64) -> f64 {
    let pages = pages.max(1.0);
    pages.min(2.0 * pages * fetches / (2.0 * pages + fetches))
}

/// What one probe does in the table.
struct Visits {
    pages: f64,
    /// The share of them that the kernel reads ahead.
    in_order: f64,
}

impl Prices {
    pub fn sequential_scan(&self, table: Table, rows_out: f64, divisor: f64) -> Charge {
        let reading = Reading {
            visits: table.pages,
            distinct_pages: table.pages,
            page_bytes: table.page_bytes,
            in_order: 1.0,
        };
        let shared = self.holding(table.bytes())
            + self.accesses(Access::ScannedPage, table.pages, table.bytes())
            + self.rows(table, table.tuples, rows_out * divisor, 0.0);
        // As in PostgreSQL's own costs, workers do not make storage faster.
        shared.times(1.0 / divisor) + self.reading(table.residency, reading)
    }

    /// The charge for one of `probes` runs. `scan` describes the whole bitmap, whatever indexes it
    /// is made from.
    pub fn bitmap_scan(
        &self,
        table: Table,
        scan: IndexScan,
        (probes, rows_out): (f64, f64),
        divisor: f64,
    ) -> Charge {
        let pages = touched(table.pages, scan.page_changes(table)).max(scan.fewest_pages(table));
        let visits = Visits {
            pages,
            // A bitmap is read in the table's order, and the planner takes its reads so too.
            in_order: (pages / table.pages.max(1.0)).sqrt().max(scan.order()),
        };
        let start =
            self.accesses(Access::BitmapProbe, 1.0, 0.0) + self.in_index(table, scan, probes);
        self.holding(pages * table.page_bytes).times(1.0 / divisor)
            + start.before_the_first_row()
            + self.in_table(table, scan, visits, (probes, rows_out), divisor)
    }

    /// The charge for one of `probes` runs. The planner multiplies it by the rescans.
    pub fn index_scan(
        &self,
        table: Table,
        scan: IndexScan,
        (probes, rows_out): (f64, f64),
        divisor: f64,
    ) -> Charge {
        let visits = Visits {
            pages: scan.page_changes(table),
            in_order: scan.order(),
        };
        let pages = scan.leaf_pages() + scan.heap_share * touched(table.pages, visits.pages);
        let mut index = self.in_index(table, scan, probes);
        index.startup = index.rmptcost + index.datamovecost / scan.leaf_pages();
        self.holding(pages * table.page_bytes).times(1.0 / divisor)
            + index
            + (self.in_table(table, scan, visits, (probes, rows_out), divisor))
                .times(scan.heap_share)
    }

    fn in_index(&self, table: Table, scan: IndexScan, probes: f64) -> Charge {
        let (pages, leaves) = (scan.index_pages.max(1.0), scan.leaf_pages());
        let hot = scan.keys.hot_share(probes);
        // Keys in order find the leaf that the key before has left in the cache.
        let same_leaf = scan.keys.correlation.powi(2) * (1.0 - pages / probes).max(0.0);
        let warm = (
            hot + (1.0 - hot) * same_leaf,
            scan.keys.common_share * scan.keys.common * table.page_bytes,
        );
        let reading = Reading {
            visits: leaves * (1.0 - warm.0),
            distinct_pages: touched(pages, leaves * probes * (1.0 - hot)) / probes,
            page_bytes: table.page_bytes,
            in_order: same_leaf,
        };
        self.partly_warm(Access::IndexDescent, (1.0, pages * table.page_bytes), warm)
            + self.reading(scan.index_residency, reading)
    }

    fn in_table(
        &self,
        table: Table,
        scan: IndexScan,
        visits: Visits,
        (probes, rows_out): (f64, f64),
        divisor: f64,
    ) -> Charge {
        let hot = scan.keys.hot_share(probes);
        let order = scan.keys.correlation.powi(2) * scan.order();
        let same_page = order * (1.0 - table.pages / (probes * visits.pages)).max(0.0);
        let hot_bytes = scan.keys.common * visits.pages * table.page_bytes;
        let warm = (
            hot + (1.0 - hot) * same_page,
            scan.keys.common_share * hot_bytes,
        );
        let all_visits = visits.pages * probes * (1.0 - hot);
        let reading = Reading {
            visits: visits.pages * (1.0 - warm.0),
            distinct_pages: (touched(table.pages, all_visits) / probes)
                .max(scan.fewest_pages(table).min(table.pages / probes) * (1.0 - hot)),
            page_bytes: table.page_bytes,
            // The first page of a probe is a random read, unless the probes follow the table.
            in_order: same_page.max(visits.in_order * (1.0 - 1.0 / visits.pages)),
        };
        let following = scan.order() * (visits.pages - 1.0).max(0.0);
        let fetches = table.fetches(scan.selectivity);
        let shared = self.partly_warm(
            Access::HeapFetch,
            (visits.pages - following, table.bytes()),
            warm,
        ) + self.accesses(Access::ScannedPage, following, table.bytes())
            + self.rows(table, fetches, rows_out * divisor, hot);
        shared.times(1.0 / divisor) + self.reading(table.residency, reading)
    }

    /// Every kind of scan pays the same for a row that it takes from the table.
    fn rows(&self, table: Table, scanned: f64, passing: f64, hot_share: f64) -> Charge {
        let Columns {
            filtered,
            variable,
            needed,
        } = table.columns;
        let passing = passing.min(scanned);
        let opened = match (filtered > 0.0, needed > 0.0) {
            (true, _) => scanned,
            (false, true) => passing,
            (false, false) => 0.0,
        };
        // The cost of a tuple was measured with its first column.
        let columns =
            scanned * (filtered - 1.0).max(0.0) + passing * (needed - filtered.max(1.0)).max(0.0);
        let wide_rows = opened * table.wide_share() * (1.0 - hot_share);
        self.accesses(Access::WideRow, wide_rows, table.bytes())
            + self.accesses(Access::Column, columns, 0.0)
            + self.accesses(Access::VariableValue, scanned * variable, 0.0)
    }
}
