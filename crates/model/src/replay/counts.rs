//! Reads the real row counts of a plan's scans and joins.

use serde_json::Value;

use crate::{Count, Tables};

/// These pass on their input's rows, so they belong to the scan or join below them.
const PASSING: [&str; 8] = [
    "Hash",
    "Sort",
    "Incremental Sort",
    "Materialize",
    "Memoize",
    "Gather",
    "Gather Merge",
    "Result",
];

struct Read {
    tables: Tables,
    /// Whether each parallel process gives only its share of the rows.
    is_partial: bool,
}

/// `plan` is the top node of `EXPLAIN (ANALYZE, FORMAT JSON)`, with a `char` for each byte.
/// `is_whole` says whether all of its rows were fetched.
pub fn of(plan: &Value, is_whole: bool) -> Vec<Count> {
    let mut all = Vec::new();
    read(plan, is_whole, &mut all);
    // The planner could not tell which of two scans of one table a count is for.
    let is_unique = |tables| all.iter().filter(|(other, _)| *other == tables).count() == 1;
    let unique = all.iter().filter(|(tables, _)| is_unique(*tables));
    unique.filter_map(|(_, count)| *count).collect()
}

/// A node that was stopped early, or run for one outer row at a time, has no count.
fn read(node: &Value, is_whole: bool, all: &mut Vec<(Tables, Option<Count>)>) -> Read {
    let kind = node["Node Type"].as_str().unwrap_or_default();
    let reads_all_first = ["Sort", "Hash"].contains(&kind)
        || node["Strategy"] == "Hashed"
        || node["Strategy"] == "Plain";
    let may_stop_early = ["Limit", "Merge Join", "WindowAgg"].contains(&kind);
    let mut inputs = Vec::new();
    for child in node["Plans"].as_array().into_iter().flatten() {
        let place = child["Parent Relationship"].as_str().unwrap_or_default();
        let is_probed = place == "SubPlan" || place == "Inner" && kind == "Nested Loop";
        let is_whole = reads_all_first || is_whole && !may_stop_early;
        let first = all.len();
        let input = read(child, is_whole && place != "InitPlan", all);
        if is_probed {
            all.iter_mut()
                .skip(first)
                .for_each(|(_, count)| *count = None);
        }
        inputs.extend(["Outer", "Inner"].contains(&place).then_some(input));
    }
    let is_partial = node["Parallel Aware"] == true
        || !kind.starts_with("Gather") && inputs.first().is_some_and(|outer| outer.is_partial);
    let tables = match (node["Relation Name"].as_str(), &inputs[..]) {
        (Some(name), _) => Tables::named(name.chars().map(|byte| byte as u8)),
        (_, [outer, inner]) => outer.tables.joined_with(inner.tables),
        (_, only) => {
            let passed = only.first().filter(|_| PASSING.contains(&kind));
            let tables = passed.map_or(Tables::OTHER, |input| input.tables);
            return Read { tables, is_partial };
        }
    };
    let count = || {
        let (each, loops) = (
            node["Actual Rows"].as_f64()?,
            node["Actual Loops"].as_f64()?,
        );
        (is_whole && loops > 0.0).then_some(Count {
            tables,
            rows: if is_partial { each * loops } else { each },
            error_ratio: each.max(1.0) / node["Plan Rows"].as_f64()?.max(1.0),
        })
    };
    all.push((tables, count()));
    Read { tables, is_partial }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A synthetic node that three processes have run, and that was expected to give one row.
    fn node(kind: &str, rows: u32, inputs: &[Value]) -> Value {
        let mut inputs = inputs.to_vec();
        for (input, place) in inputs.iter_mut().zip(["Outer", "Inner"]) {
            input["Parent Relationship"] = place.into();
        }
        json!({"Node Type": kind, "Plan Rows": 1, "Actual Rows": rows, "Actual Loops": 3, "Plans": inputs})
    }

    fn scan(table: &str, rows: u32) -> Value {
        let mut scan = node("Seq Scan", rows, &[]);
        scan["Relation Name"] = table.into();
        scan
    }

    fn rows(plan: &Value) -> Vec<f64> {
        of(plan, true).iter().map(|count| count.rows).collect()
    }

    #[test]
    fn shares_are_added_up_and_copies_are_not() {
        let mut shared = scan("a", 100);
        shared["Parallel Aware"] = true.into();
        let join = node("Hash Join", 40, &[shared, node("Hash", 7, &[scan("b", 7)])]);
        assert_eq!(rows(&join), [300.0, 7.0, 120.0]);
        let both = Tables::named(*b"b").joined_with(Tables::named(*b"a"));
        assert_eq!(of(&join, true)[2].tables, both);
    }

    #[test]
    fn a_node_that_is_probed_or_stopped_early_or_ambiguous_has_no_count() {
        let probed = node("Sort", 2, &[scan("b", 2)]);
        let nested = node("Nested Loop", 9, &[scan("a", 5), probed]);
        assert_eq!(rows(&nested), [5.0, 9.0]);
        let sorted = node("Sort", 1, std::slice::from_ref(&nested));
        assert_eq!(rows(&node("Limit", 1, &[sorted])), [5.0, 9.0]);
        assert!(rows(&node("Limit", 1, &[nested])).is_empty());
        let twice = node("Hash Join", 9, &[scan("a", 5), scan("a", 6)]);
        assert_eq!(rows(&twice), [9.0]);
    }
}
