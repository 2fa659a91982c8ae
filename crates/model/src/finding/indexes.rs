//! Names the index that a wasteful scan lacks, or what keeps it from one that exists.

use std::cmp::Reverse;

use super::condition::{Comparison, Wrapper, columns, conjuncts, plain_column, unquoted};
use super::facts::{Index, Table};
use super::{Catalog, Evidence, Hypothesis, LEAST_ROWS, NOTABLE_RATIO, Node};

/// A scan with a smaller share of the rows that the plan reads is not where its time goes.
const LEAST_SHARE: f64 = 0.15;
const MOST_EQUAL_KEYS: usize = 3;
const RANGES: [&str; 4] = ["<", "<=", ">", ">="];
const PATTERNS: [&str; 2] = [" ~~ ", " ~~* "];
/// These are immutable, so an index can have them.
const INDEXED_FUNCTIONS: [&str; 3] = ["lower", "upper", "md5"];

/// A scan of which the plan uses few rows.
struct Waste<'a> {
    table: &'a Table,
    used: f64,
    comparisons: Vec<Comparison>,
    /// Whether an index could serve every condition, so that it would find only the rows that are used.
    is_all_comparisons: bool,
    /// The columns in whose order a `LIMIT` takes the rows.
    order: Vec<String>,
}

pub(super) fn of(evidence: &Evidence, catalog: &mut impl Catalog) -> Option<String> {
    let scans = evidence.scans();
    let all: f64 = scans.iter().map(|it| evidence.read_by(it)).sum();
    // A table's partitions count together, and the largest stands for them.
    let is_large = |scan: &&Node| {
        let is_partition = evidence.facts.of(scan).is_some_and(|it| it.is_partition);
        evidence.read_by(scan) >= LEAST_ROWS.max(if is_partition { 0.0 } else { LEAST_SHARE * all })
    };
    let (scan, waste) =
        (scans.into_iter().filter(is_large)).find_map(|it| Some((it, Waste::of(evidence, it)?)))?;
    let few = evidence.few_of(scan, waste.used, evidence.read_by(scan));
    let remedy = waste.blocked().or_else(|| {
        let (equal, ordered) = waste.keys()?;
        match waste
            .table
            .indexes
            .iter()
            .filter(|it| has_keys(it, &equal, &ordered))
            .max_by_key(|it| (it.is_valid, !it.is_partial))
        {
            Some(index) => unused(evidence, scan, index),
            None => Some(missing(
                waste.table,
                &[equal, ordered].concat().join(", "),
                catalog,
            )),
        }
    });
    let remedy = remedy.or_else(|| waste.unserved(scan))?;
    Some(format!("Of the {} it uses {few}. {remedy}", scan.name()))
}

impl<'a> Waste<'a> {
    fn of(evidence: &'a Evidence, scan: &Node) -> Option<Self> {
        let (table, alias) = (evidence.facts.of(scan)?, scan.text("Alias"));
        let is_few = |rows: f64| NOTABLE_RATIO * rows <= evidence.read_by(scan);
        let mut conditions = scan.conditions(&["Index Cond", "Recheck Cond", "Filter"]);
        let (mut used, mut order, above) = (scan.rows(), Vec::new(), scan.consumers(true));
        if let Some(limit) = above
            .last()
            .filter(|it| it.kind() == "Limit" && is_few(it.rows()))
        {
            let sort = above.iter().rfind(|it| it.kind() == "Sort");
            order = sort.map_or_else(
                || keys_of_the_scanned(table, scan),
                |it| sort_columns(it, alias),
            );
            used = if order.is_empty() { used } else { limit.rows() };
        }
        match scan.consumers(false).last() {
            // An index helps a join only if few rows probe it.
            Some(join)
                if join.is_a_join()
                    && !is_few(used)
                    && scan.kind() == "Seq Scan"
                    && join.children().any(|it| is_few(it.rows())) =>
            {
                conditions.extend(join.conditions(&["Hash Cond", "Merge Cond", "Join Filter"]));
                let keeps_all =
                    join.text("Join Type") == "Anti" || !join.conditions(&["Filter"]).is_empty();
                used = if keeps_all { used } else { join.rows() };
            }
            _ => {}
        }
        let conjuncts = conjuncts(&conditions);
        let comparisons = table.comparisons(&conjuncts, alias);
        let is_all_comparisons =
            comparisons.iter().filter(|it| key(it).is_some()).count() == conjuncts.len();
        is_few(used).then_some(Self {
            table,
            used,
            comparisons,
            is_all_comparisons,
            order,
        })
    }

    /// Returns the keys that are compared for equality, and those that come after them.
    fn keys(&self) -> Option<(Vec<String>, Vec<String>)> {
        let distinct = |it: &Comparison| {
            self.table
                .distinct_values(&it.column)
                .unwrap_or(NOTABLE_RATIO)
        };
        let (mut equal, ranges): (Vec<_>, Vec<_>) =
            (self.comparisons.iter().filter(|it| key(it).is_some()))
                .partition(|it| it.operator == "=");
        equal.sort_by_key(|it| (Reverse(distinct(it) as u64), &it.column));
        equal.dedup_by_key(|it| &it.column);
        equal.truncate(MOST_EQUAL_KEYS);
        let is_selective = equal.iter().map(|it| distinct(it)).product::<f64>() >= NOTABLE_RATIO;
        let equal = Vec::from_iter(equal.into_iter().filter_map(key));
        let mut ordered = match ranges.first() {
            Some(range) if !self.order.contains(&range.column) => Vec::from_iter(key(range)),
            _ if self.is_all_comparisons || is_selective || !ranges.is_empty() => {
                self.order.clone()
            }
            _ => return None,
        };
        ordered.retain(|it| !equal.contains(it));
        (equal.len() + ordered.len() > 0).then_some((equal, ordered))
    }

    fn leading_with(&self, column: &str) -> Option<&Index> {
        let leads = |it: &&Index| it.is_valid && it.keys.first().is_some_and(|key| key == column);
        self.table.indexes.iter().find(leads)
    }

    /// Says what in the statement keeps it from an index on one of the compared columns.
    fn blocked(&self) -> Option<String> {
        let is_served = |it: &&Comparison| it.operator == "=" || RANGES.contains(&&*it.operator);
        let mut wrapped = self
            .comparisons
            .iter()
            .filter(is_served)
            .filter(|it| key(it).is_none());
        wrapped.find_map(
            |Comparison {
                 column, wrapper, ..
             }| {
                let cause = match wrapper.as_ref()? {
                    Wrapper::Cast(to) => format!(
                        "casts {column} to {to}; compare it with a value of its own type, {}",
                        self.table.type_of(column)?
                    ),
                    Wrapper::Call(function) => {
                        format!("applies {function}() to {column}; compare the column itself")
                    }
                    Wrapper::Expression => {
                        format!("computes something from {column}; compare the column itself")
                    }
                };
                let index = &self.leading_with(column)?.name;
                Some(format!(
                    "The index {index} cannot be used, as the statement {cause}."
                ))
            },
        )
    }

    /// Says what may serve a filter for which no plain index can be named.
    fn unserved(&self, scan: &Node) -> Option<String> {
        let filter = scan.conditions(&["Filter"]).concat();
        let own = columns(&filter)
            .into_iter()
            .filter(|it| it.0 == scan.text("Alias"));
        let mut own = Vec::from_iter(own.map(|it| it.1));
        own.sort();
        own.dedup();
        if PATTERNS.iter().any(|it| filter.contains(it)) {
            return Some(format!(
                "A plain index does not serve a pattern. One with pg_trgm's gin_trgm_ops can, on each column or expression that is matched (among {}), or one with text_pattern_ops for a fixed prefix.",
                own.join(", ")
            ));
        }
        own.retain(|it| self.leading_with(it).is_none());
        (!own.is_empty() && self.keys().is_none()).then(|| {
            format!(
                "An index on {} may help: one for each side of an OR, a partial one for a flag, or one on an expression.",
                own.join(", ")
            )
        })
    }
}

/// The key of a B-tree that would serve the comparison.
fn key(
    Comparison {
        column,
        operator,
        wrapper,
    }: &Comparison,
) -> Option<String> {
    match wrapper {
        _ if operator != "=" && !RANGES.contains(&&**operator) => None,
        None => Some(column.clone()),
        Some(Wrapper::Call(function)) if INDEXED_FUNCTIONS.contains(&&**function) => {
            Some(format!("{function}({column})"))
        }
        Some(_) => None,
    }
}

fn has_keys(index: &Index, equal: &[String], ordered: &[String]) -> bool {
    let plain = |key: &String| key.replace("::text", "").replace(['(', ')'], "");
    let keys = Vec::from_iter(index.keys.iter().map(plain));
    keys.split_at_checked(equal.len())
        .is_some_and(|(first, rest)| {
            equal.iter().all(|it| first.contains(&plain(it)))
                && rest.starts_with(&Vec::from_iter(ordered.iter().map(plain)))
        })
}

fn is_scanned(index: &Index, scan: &Node) -> bool {
    let is_it = |node: &Node| {
        unquoted(index.name.rsplit('.').next().unwrap_or_default()) == node.text("Index Name")
    };
    is_it(scan)
        || scan
            .children()
            .any(|it| is_it(&it) || it.children().any(|it| is_it(&it)))
}

/// A scan without a condition on its index has that only for the order.
fn keys_of_the_scanned(table: &Table, scan: &Node) -> Vec<String> {
    let index = table
        .indexes
        .iter()
        .find(|it| is_scanned(it, scan) && scan.kind().starts_with("Index"));
    let has_columns = |it: &&Index| it.keys.iter().all(|key| table.type_of(key).is_some());
    index
        .filter(has_columns)
        .map(|it| it.keys.clone())
        .unwrap_or_default()
}

/// Returns none unless a plain index gives that order, read forwards or backwards.
fn sort_columns(sort: &Node, alias: &str) -> Vec<String> {
    let keys = sort.list("Sort Key");
    let all = |direction| {
        keys.iter()
            .map(|it| plain_column(it.strip_suffix(direction)?, alias))
            .collect::<Option<_>>()
    };
    all("").or_else(|| all(" DESC")).unwrap_or_default()
}

fn unused(evidence: &Evidence, scan: &Node, index: &Index) -> Option<String> {
    let name = &index.name;
    Some(match index {
        _ if is_scanned(index, scan) => return None,
        Index {
            is_valid: false, ..
        } => format!(
            "The index {name} would serve, but is invalid: REINDEX INDEX CONCURRENTLY {name};"
        ),
        Index {
            is_partial: true, ..
        } => format!(
            "The index {name} has the right columns, but is partial, and serves only a statement whose constants imply its condition."
        ),
        _ if !evidence.seen.is_stock => return None,
        _ if evidence.seen.has_row_security && !evidence.facts.of(scan)?.policies.is_empty() => {
            format!(
                "The index {name} has the right columns, but is not chosen. Under row security, only a leakproof operator can use it."
            )
        }
        _ => format!(
            "The index {name} has the right columns, but the planner takes it to be slower, or its method, collation or operator class does not fit."
        ),
    })
}

fn missing(table: &Table, keys: &str, catalog: &mut impl Catalog) -> String {
    let (target, whose) = (
        format!("ON {} ({keys})", table.quoted),
        if table.is_partition {
            " on each partition"
        } else {
            ""
        },
    );
    // One partition's index would show only part of the gain.
    let supposed =
        (!table.is_partition).then(|| catalog.suppose(&format!("CREATE INDEX {target}")));
    let check = match supposed.flatten() {
        Some(Hypothesis::Unused) => {
            return format!("HypoPG finds that the planner would not use an index on ({keys}).");
        }
        Some(Hypothesis::Used(ratio)) => format!(
            " HypoPG finds that the planner would use it. As an estimate from the costs, that saves {:.0}% of the time.",
            (100.0 * (1.0 - ratio)).clamp(0.0, 99.0)
        ),
        None => String::new(),
    };
    format!("An index{whose} may help: CREATE INDEX CONCURRENTLY {target};{check}")
}
