//! Names the statistics that a wrong estimate comes from.

use super::condition::{conjuncts, unquoted};
use super::facts::Table;
use super::{Evidence, LEAST_ROWS, NOTABLE_RATIO, Node};

/// Extended statistics can have no more.
const MOST_COLUMNS: usize = 8;
/// A table's statistics are stale once this share of it has changed, whatever the estimates were.
const STALE_SHARE: f64 = 0.2;

/// Fewer rows than estimated prove nothing, as a LIMIT or a join may have stopped the node early.
fn underestimate(node: &Node) -> Option<f64> {
    let ratio = node.number("Actual Rows")? / node.number("Plan Rows")?.max(1.0);
    (ratio >= NOTABLE_RATIO && node.rows() >= LEAST_ROWS).then_some(ratio)
}

pub(super) fn of(evidence: &Evidence) -> Option<String> {
    let is_stale = |scan: &Node, table: &Table| {
        let is_explained =
            underestimate(scan).is_some() && 2.0 * table.changed_rows >= scan.rows() / scan.loops();
        let is_large = evidence.read_by(scan) >= LEAST_ROWS;
        is_explained
            || is_large
                && (table.rows < 0.0
                    || !scan.is_analyzed() && table.changed_rows > STALE_SHARE * table.rows)
    };
    let scans = evidence.scans().into_iter();
    let mut stale = Vec::from_iter(scans.filter_map(|scan| {
        Some(
            &*evidence
                .facts
                .of(scan)
                .filter(|it| is_stale(scan, it))?
                .quoted,
        )
    }));
    stale.sort_unstable();
    stale.dedup();
    // An error in a scan is the cause of those above it.
    let wrong = evidence
        .nodes
        .iter()
        .filter_map(|node| Some((node, underestimate(node)?)));
    let worst =
        wrong.max_by_key(|(node, ratio)| (node.table().is_some(), node.is_a_join(), *ratio as u64));
    let seen = worst.map(|(node, _)| {
        let [found, expected] =
            ["Actual Rows", "Plan Rows"].map(|it| node.number(it).unwrap_or_default());
        match evidence.may_show_counts(node) {
            true => format!(
                "The {} gives {found:.0} rows where the planner expects {expected:.0}.",
                node.name()
            ),
            false => format!(
                "The {} gives far more rows than the planner expects.",
                node.name()
            ),
        }
    });
    // Rows that were loaded just before an `ANALYZE` can count as changed, so both remedies are named.
    let more = worst.and_then(|(node, _)| more_statistics(node, evidence.facts.of(node)?));
    let remedy = match (&stale[..], more) {
        ([], more) => more.map(|it| format!("More statistics may help: {it}")),
        (_, more) => Some(format!(
            "The statistics look stale or missing: ANALYZE {};{}",
            stale.join(", "),
            more.map_or(String::new(), |it| format!(
                " If that does not mend it: {it}"
            ))
        )),
    };
    [seen, remedy]
        .into_iter()
        .flatten()
        .reduce(|seen, remedy| format!("{seen} {remedy}"))
}

fn more_statistics(scan: &Node, table: &Table) -> Option<String> {
    let conditions = scan.conditions(&["Index Cond", "Recheck Cond", "Filter"]);
    let compared = table.comparisons(&conjuncts(&conditions), scan.text("Alias"));
    if let Some(wrapped) = compared.iter().find(|it| it.wrapper.is_some()) {
        return Some(format!(
            "create statistics on the expression that it computes from {}, and analyze the table.",
            wrapped.column
        ));
    }
    let mut own = Vec::from_iter(compared.into_iter().map(|it| it.column));
    own.sort();
    own.dedup();
    let (quoted, list) = (&table.quoted, own.join(", "));
    let covers = |columns: &String| {
        own.iter()
            .all(|it| columns.split(", ").any(|column| column == it))
    };
    match own.len() {
        1 => Some(format!(
            "ALTER TABLE {quoted} ALTER {list} SET STATISTICS 1000; ANALYZE {quoted};"
        )),
        2..=MOST_COLUMNS if !table.statistics.iter().any(covers) => {
            let parts = own.iter().map(|it| unquoted(it));
            let name = parts.fold(format!("stat_{}", table.name), |name, it| {
                format!("{name}_{it}")
            });
            let is_plain = name
                .chars()
                .all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_'));
            let name = if is_plain {
                name
            } else {
                format!("\"{}\"", name.replace('"', "\"\""))
            };
            Some(format!(
                "CREATE STATISTICS {name} ON {list} FROM {quoted}; ANALYZE {quoted};"
            ))
        }
        _ => None,
    }
}
