//! The queries that are timed for the fit and for its check.

use std::collections::BTreeMap;

use cvmtune_model::cost::{Key, OuterKeys};

use super::case::Entries::{InOrder, InRuns, Scattered};
use super::case::{Case, Joining, Probe, Scan, Use};
use super::tables::{
    CHECK_ROWS, FACT_ROWS, FEW, LINES, NAMED_ROWS, PLAIN_ROWS, POPULAR, Relation, SHARERS,
};

const HASH_PROBES: u32 = 200_000;

type Relations = BTreeMap<String, Relation>;

pub fn all(relations: &Relations) -> Vec<Case> {
    // The units were timed on a table of this size, and a larger one may not fit the cache.
    let reference = || {
        let mut scan = Scan::of(relations, "plain", PLAIN_ROWS[3]).alone("key < 0");
        scan.used_for = Use::Reference;
        scan
    };
    let mut cases = vec![reference(), reference(), reference(), Case::of_workers()];
    for group in [scans, probes, joins_and_sorts, checks] {
        cases.extend(group(relations));
    }
    cases
}

fn scans(relations: &Relations) -> Vec<Case> {
    let [_, _, medium, large, largest] = FACT_ROWS.map(|rows| Scan::of(relations, "fact", rows));
    let narrow = Scan::of(relations, "plain", PLAIN_ROWS[4]);
    let mut cases = vec![narrow.filtered_on("key", 0).alone("key < 0")];
    for fact in [medium, large, largest] {
        cases.push(fact.filtered_on("key", 0).alone("key < 0"));
    }
    cases.extend([
        largest.filtered_on("last", 0).alone("last < 0"),
        largest.filtered_on("tax", 2).alone("price < 0 OR tax < 0"),
        largest.filtered_on("status", 1).alone("status = 'none'"),
        largest.range(Probe::Bitmap, "key", 60_000, Scattered(60_000)),
        largest.range(Probe::Index, "key", 30_000, Scattered(30_000)),
    ]);
    cases
}

fn probes(relations: &Relations) -> Vec<Case> {
    let plain = |rows| Scan::of(relations, "plain", rows);
    let fact = |rows| Scan::of(relations, "fact", rows).up_to("shared");
    let mut cases = Vec::new();
    for (at, rows) in FACT_ROWS.into_iter().enumerate() {
        for (column, found) in [("key", 1), ("shared", SHARERS)] {
            // The multiplier spreads the probes over the largest table.
            let condition = format!("i.{column} = o.drawn * 67 % {}", rows / found);
            let join = || {
                let join = plain(PLAIN_ROWS[1])
                    .up_to("drawn")
                    .join(fact(rows), &condition);
                join.selecting("i.shared")
            };
            cases.push(join().by_probes(Probe::Index, column, Scattered(found)));
            if at % 2 == 1 && found == 1 {
                cases.push(join().by_probes(Probe::Bitmap, column, Scattered(found)));
            }
        }
    }
    let repeated = plain(PLAIN_ROWS[3])
        .up_to("few")
        .join(fact(FACT_ROWS[0]), "i.key = o.few");
    cases.push(repeated.by_probes(Probe::Memoized(FEW), "key", Scattered(1)));
    cases
}

fn joins_and_sorts(relations: &Relations) -> Vec<Case> {
    let plain = |rows| Scan::of(relations, "plain", rows).up_to("key");
    let drawing = |rows| plain(rows).up_to("drawn");
    let [tiny, small, medium, large, largest] = PLAIN_ROWS;
    let mut cases = Vec::new();
    for inner in PLAIN_ROWS {
        // The planner hashes the smaller side, so the outer side is the largest table, cut short.
        let value = match inner == largest {
            true => "o.drawn".into(),
            false => format!("o.drawn % {inner}"),
        };
        for probes in [1, HASH_PROBES] {
            let rest = format!("i.key = {value} LIMIT {probes}");
            cases.push(
                drawing(largest)
                    .first(probes)
                    .join(plain(inner), &rest)
                    .by_hash(),
            );
        }
    }
    for (outer, inner) in [
        (large, tiny),
        (large, small),
        (large, medium),
        (largest, large),
    ] {
        let join = drawing(outer).join(plain(inner), "i.key = -1 - o.drawn");
        cases.push(join.finding_nothing().by_hash());
    }
    let fact = Scan::of(relations, "fact", FACT_ROWS[4]).up_to("key");
    let itself = |rows| drawing(rows).join(plain(rows), "i.key = o.drawn");
    let rescans = |outer: u32, inner| {
        let rest = format!("i.key = -1 - o.key WHERE o.key < {outer}");
        plain(tiny)
            .first(outer)
            .join(plain(inner), &rest)
            .by_rescans()
    };
    cases.extend([
        (fact
            .join(plain(tiny), "i.key = -1 - o.key")
            .finding_nothing())
        .by_hash(),
        itself(large).by_hash().within_mib(2),
        // A sort of a single column takes a shortcut that real joins seldom can.
        (itself(medium).selecting("o.key, i.drawn")).by_merge(Key::Other),
        rescans(200, tiny),
        rescans(4, large),
    ]);
    cases.extend(
        [small, medium, large].map(|rows| plain(rows).of_width(8).sorted_by("drawn", Key::Other)),
    );
    let named = |rows| Scan::of(relations, "named", rows).of_width(16);
    cases.extend(NAMED_ROWS.map(|rows| named(rows).sorted_by("name", Key::Text)));
    cases
}

/// Scans and joins of other sizes, key types and widths than the fit has seen. Rows in runs, keys in
/// order and hot keys are only here, so the formulas alone must account for them.
fn checks(relations: &Relations) -> Vec<Case> {
    let [small, large] = CHECK_ROWS.map(|rows| Scan::of(relations, "other", rows).of_width(8));
    let hot = OuterKeys {
        common: POPULAR.into(),
        common_share: 0.8,
        ..OuterKeys::default()
    };
    let in_order = OuterKeys {
        correlation: 1.0,
        ..OuterKeys::default()
    };
    let repeating =
        OuterKeys::default().with_runs(1.0 / f64::from(LINES), Some(1.0 / f64::from(LINES)));
    let runs = InRuns {
        rows: LINES,
        run: LINES,
    };
    let scan = |column, variable, test| {
        (large.filtered_on(column, variable)).alone(&format!("{column} {test}"))
    };
    let rows = large.up_to("total").of_width(220);
    let whole = rows.join(rows, "i.uuid = o.drawn_uuid");
    let itself = |value| on(large, value, large, "key");
    let merged = || (itself("drawn").selecting("o.key, i.drawn")).by_merge(Key::Other);
    let spread = || on(small, "drawn * 16", large, "key");
    let folded = format!("drawn % {}", CHECK_ROWS[0]);
    let documents = on(small, "drawn", large, "document").selecting("i.serial");
    let serials = on(large, "serial", large, "serial").with_keys(in_order);
    let (index, one) = (Probe::Index, Scattered(1));
    let checks = [
        ("scan_wide", scan("drawn", 0, "< 0")),
        ("scan_wide_numeric", scan("total", 1, "< 0")),
        ("scan_wide_text", scan("remark", 1, "= 'none'")),
        (
            "hash_small_bigint",
            on(large, &folded, small, "key").by_hash(),
        ),
        (
            "hash_text",
            on(large, "drawn_label", large, "label").by_hash(),
        ),
        ("hash_wide_uuid", whole.selecting("o.*, i.*").by_hash()),
        (
            "hash_batched_bigint",
            itself("drawn").by_hash().within_mib(3),
        ),
        ("hash_hot_keys", itself("popular").with_keys(hot).by_hash()),
        (
            "hash_keys_in_runs",
            itself("document * 10").with_keys(repeating).by_hash(),
        ),
        ("merge_bigint", merged()),
        ("merge_spilled", merged().within_mib(2)),
        (
            "merge_text",
            on(small, "drawn_label", small, "label").by_merge(Key::Text),
        ),
        (
            "index_small_uuid",
            on(small, "drawn_uuid", small, "uuid").by_probes(index, "uuid", one),
        ),
        ("index_bigint", spread().by_probes(index, "key", one)),
        (
            "bitmap_bigint",
            spread().by_probes(Probe::Bitmap, "key", one),
        ),
        (
            "index_rows_in_runs",
            documents.by_probes(index, "document", runs),
        ),
        (
            "index_in_order",
            serials.by_probes(index, "serial", InOrder(1)),
        ),
        (
            "index_hot_keys",
            itself("popular")
                .with_keys(hot)
                .by_probes(index, "key", one),
        ),
    ];
    checks.map(|(name, case)| case.checking(name)).into()
}

/// Joins the inner table's `key` to a value that begins with a column of the outer table.
fn on<'a>(outer: Scan<'a>, value: &str, inner: Scan<'a>, key: &str) -> Joining<'a> {
    let column = value.split(' ').next().unwrap_or_default();
    (outer.up_to(column)).join(inner.up_to(key), &format!("i.{key} = o.{value}"))
}
