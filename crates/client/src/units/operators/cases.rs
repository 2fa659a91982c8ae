//! The queries that are timed for the fit, each with what the extension would charge its plan.

use std::collections::BTreeMap;

use cvmtune_model::cost::{Charge, IndexScan, Join, Key, Prices, Rows, Table};

use super::tables::{CHECK_ROWS, FEW, FIT_ROWS, NAMED_ROWS, SHARERS};

const PAGE_BYTES: f64 = 8192.0;
/// The largest hash table fits in this.
const AMPLE_WORK_MEM_MIB: u32 = 96;
const HASH_PROBES: u32 = 200_000;
const INDEX_PROBES: u32 = FIT_ROWS[1];

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// The query is a plain scan, which the units alone predict.
    Reference,
    Fit,
    Check,
}

/// Gives a plan's charge from the prices and the number of batches that its hash join had.
type Charging = Box<dyn Fn(&Prices, f64) -> Charge>;

pub struct Case {
    pub name: String,
    pub used_for: Use,
    pub sql: String,
    /// The `enable_*` settings that are on.
    pub methods: &'static [&'static str],
    pub work_mem_mib: u32,
    /// A node that the plan must have.
    pub node_type: &'static str,
    pub charge: Charging,
}

pub fn all(pages: &BTreeMap<String, f64>) -> Vec<Case> {
    let [tiny, small, medium, large, _] = FIT_ROWS;
    // The units were timed on a table of this size, and a larger one may not fit the cache.
    let scan = || Case {
        used_for: Use::Reference,
        ..case(
            "a scan".into(),
            format!("SELECT FROM plain_{large} WHERE key < 0"),
            (&[], "Seq Scan"),
            |_, _| Charge::default(),
        )
    };
    let mut cases = vec![scan(), scan(), scan()];
    for inner in FIT_ROWS {
        cases.extend([1, HASH_PROBES].map(|probes| hash_until(probes, inner)));
        for (column, fetches) in [("key", 1), ("shared", SHARERS)] {
            let keys = inner / fetches;
            let probes = Probes {
                outer: (format!("plain_{INDEX_PROBES}"), INDEX_PROBES),
                inner: (format!("indexed_{inner}"), inner),
                column,
                // The multiplier spreads the probes over the largest table.
                value: format!("o.drawn * 67 % {keys}"),
                fetches,
            };
            cases.push(probes.by_index(pages));
            if [small, large].contains(&inner) && fetches == 1 {
                cases.push(probes.by_bitmap(pages));
            }
        }
    }
    let narrow = |outer, inner, rows_out| join([outer, inner], 4, rows_out);
    let plain = |outer: u32, inner: u32, condition: &str| {
        format!("SELECT FROM plain_{outer} o JOIN plain_{inner} i ON {condition}")
    };
    let memoized = Probes {
        outer: (format!("plain_{large}"), large),
        inner: (format!("indexed_{tiny}"), tiny),
        column: "key",
        value: "o.few".into(),
        fetches: 1,
    };
    cases.extend([
        hash(
            "probes that find nothing".into(),
            plain(large, tiny, "i.key = -1 - o.drawn"),
            narrow(large, tiny, 0),
        ),
        Case {
            work_mem_mib: 2,
            ..hash(
                "a hash join in batches".into(),
                plain(large, large, "i.key = o.drawn"),
                narrow(large, large, large),
            )
        },
        merge(
            "a merge join".into(),
            plain(medium, medium, "i.key = o.drawn"),
            narrow(medium, medium, medium),
            Key::Other,
        ),
        memoized.through_memoize(pages),
        rescans(200, tiny),
        rescans(4, large),
    ]);
    cases.extend([small, medium, large].map(sort));
    cases.extend(NAMED_ROWS.map(text_sort));
    cases.extend(checks(pages).into_iter().map(|case| Case {
        used_for: Use::Check,
        ..case
    }));
    cases
}

/// Joins of other sizes, key types and widths than the fit has seen.
fn checks(pages: &BTreeMap<String, f64>) -> Vec<Case> {
    let [small, large] = CHECK_ROWS;
    let other = |columns: &str, inner: u32, condition: &str| {
        format!("SELECT {columns} FROM other_{large} o JOIN other_{inner} i ON {condition}")
    };
    let itself = |width_bytes| join([large; 2], width_bytes, large);
    let probes = |outer: u32, inner: u32, column, value: String| Probes {
        outer: (format!("other_{outer}"), outer),
        inner: (format!("other_{inner}"), inner),
        column,
        value,
        fetches: 1,
    };
    let spread = || probes(small, large, "key", "o.drawn * 16".into());
    let by_uuid = probes(small, small, "uuid", "o.drawn_uuid".into());
    let named = |name: &str, case| Case {
        name: name.into(),
        ..case
    };
    vec![
        hash(
            "hash_small_bigint".into(),
            other("", small, &format!("i.key = o.drawn % {small}")),
            join([large, small], 8, large),
        ),
        hash(
            "hash_text".into(),
            other("", large, "i.label = o.drawn_label"),
            itself(10),
        ),
        hash(
            "hash_wide_uuid".into(),
            other("o.*, i.*", large, "i.uuid = o.drawn_uuid"),
            itself(68),
        ),
        Case {
            work_mem_mib: 3,
            ..hash(
                "hash_batched_bigint".into(),
                other("", large, "i.key = o.drawn"),
                itself(8),
            )
        },
        merge(
            "merge_bigint".into(),
            other("", large, "i.key = o.drawn"),
            itself(8),
            Key::Other,
        ),
        merge(
            "merge_text".into(),
            format!("SELECT FROM other_{small} o JOIN other_{small} i ON i.label = o.drawn_label"),
            join([small; 2], 8, small),
            Key::Text,
        ),
        named("index_small_uuid", by_uuid.by_index(pages)),
        named("index_bigint", spread().by_index(pages)),
        named("bitmap_bigint", spread().by_bitmap(pages)),
    ]
}

fn case(
    name: String,
    sql: String,
    (methods, node_type): (&'static [&'static str], &'static str),
    charge: impl Fn(&Prices, f64) -> Charge + 'static,
) -> Case {
    Case {
        name,
        used_for: Use::Fit,
        sql,
        methods,
        work_mem_mib: AMPLE_WORK_MEM_MIB,
        node_type,
        charge: Box::new(charge),
    }
}

fn rows(count: u32, width_bytes: u32) -> Rows {
    Rows {
        count: count.into(),
        width_bytes: width_bytes.into(),
    }
}

fn join([outer, inner]: [u32; 2], width_bytes: u32, rows_out: u32) -> Join {
    Join {
        outer: rows(outer, width_bytes),
        inner: rows(inner, width_bytes),
        rows_out: rows_out.into(),
    }
}

fn hash(name: String, sql: String, join: Join) -> Case {
    case(
        name,
        sql,
        (&["hashjoin"], "Hash"),
        move |prices, batches| prices.hash_join(join, 1.0, batches),
    )
}

/// The planner hashes the smaller side, so the outer side is the largest table, cut short.
fn hash_until(probes: u32, inner: u32) -> Case {
    let [.., outer] = FIT_ROWS;
    let value = match inner == outer {
        true => "o.drawn".into(),
        false => format!("o.drawn % {inner}"),
    };
    hash(
        format!("{probes} probes of a hash table of {inner} rows"),
        format!(
            "SELECT FROM plain_{outer} o JOIN plain_{inner} i ON i.key = {value} LIMIT {probes}"
        ),
        join([probes, inner], 4, probes),
    )
}

fn merge(name: String, sql: String, join: Join, key: Key) -> Case {
    case(
        name,
        sql,
        (&["mergejoin"], "Merge Join"),
        move |prices, _| {
            let [outer, inner] = [join.outer, join.inner].map(|it| prices.sort(it, key));
            prices.merge_join(join, key) + outer + inner
        },
    )
}

fn sort(count: u32) -> Case {
    case(
        format!("a sort of {count} rows"),
        format!("SELECT key FROM plain_{count} ORDER BY drawn"),
        (&[], "Sort"),
        move |prices, _| prices.sort(rows(count, 8), Key::Other),
    )
}

fn text_sort(count: u32) -> Case {
    case(
        format!("a sort of {count} names"),
        format!("SELECT key FROM named_{count} ORDER BY name"),
        (&[], "Sort"),
        move |prices, _| prices.sort(rows(count, 16), Key::Text),
    )
}

/// A left join keeps the planner from swapping the sides, and no pair passes its condition.
fn rescans(outer: u32, inner: u32) -> Case {
    let [tiny, ..] = FIT_ROWS;
    case(
        format!("{outer} rescans of {inner} rows"),
        format!(
            "SELECT FROM plain_{tiny} o LEFT JOIN plain_{inner} i ON i.key = -1 - o.key WHERE o.key < {outer}"
        ),
        (&["nestloop", "material"], "Materialize"),
        move |prices, _| prices.nested_loop(join([outer, inner], 4, outer)),
    )
}

/// A nested loop that looks up `value` in an index, once for each outer row.
struct Probes {
    /// Each side's table and its rows.
    outer: (String, u32),
    inner: (String, u32),
    column: &'static str,
    value: String,
    /// The rows that one probe finds.
    fetches: u32,
}

impl Probes {
    fn by_index(&self, pages: &BTreeMap<String, f64>) -> Case {
        let plan = (&["nestloop", "indexscan"][..], "Index Scan");
        self.case(plan, pages, self.outer.1, Prices::index_scan)
    }

    fn by_bitmap(&self, pages: &BTreeMap<String, f64>) -> Case {
        let plan = (&["nestloop", "bitmapscan"][..], "Bitmap Heap Scan");
        self.case(plan, pages, self.outer.1, Prices::bitmap_scan)
    }

    /// The value must have [`FEW`] distinct values.
    fn through_memoize(&self, pages: &BTreeMap<String, f64>) -> Case {
        let plan = (&["nestloop", "indexscan", "memoize"][..], "Memoize");
        let Case { charge, .. } = self.case(plan, pages, FEW, Prices::index_scan);
        let (each, lookups) = (rows(self.fetches, 4), self.outer.1.into());
        Case {
            charge: Box::new(move |prices, batches| {
                charge(prices, batches) + prices.memoize(FEW.into(), each, lookups)
            }),
            ..self.case(plan, pages, FEW, Prices::index_scan)
        }
    }

    fn case(
        &self,
        plan: (&'static [&'static str], &'static str),
        pages: &BTreeMap<String, f64>,
        scans: u32,
        scan_charge: fn(&Prices, Table, IndexScan, f64) -> Charge,
    ) -> Case {
        let Self { column, value, .. } = self;
        let ((outer, outer_rows), (inner, inner_rows)) = (&self.outer, &self.inner);
        let pages_of = |name: &str| pages.get(name).copied().unwrap_or_default();
        let table = Table {
            pages: pages_of(inner),
            tuples: (*inner_rows).into(),
            page_bytes: PAGE_BYTES,
        };
        let scan = IndexScan {
            index_pages: pages_of(&format!("{inner}_{column}_idx")),
            selectivity: f64::from(self.fetches) / table.tuples,
            heap_share: 1.0,
            correlation: 0.0,
            is_rescanned: true,
        };
        let join = join([*outer_rows, self.fetches], 4, outer_rows * self.fetches);
        case(
            format!("{} of {inner}.{column}", plan.1),
            format!("SELECT FROM {outer} o LEFT JOIN {inner} i ON i.{column} = {value}"),
            plan,
            move |prices, _| {
                let mut probe = scan_charge(prices, table, scan, 1.0);
                probe.rmptcost *= f64::from(scans);
                probe + prices.nested_loop(join)
            },
        )
    }
}
