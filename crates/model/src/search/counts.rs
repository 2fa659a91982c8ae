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

const JOINS: [&str; 3] = ["Nested Loop", "Hash Join", "Merge Join"];

struct Read {
    /// These are absent where an input is no plain table, such as a subquery.
    tables: Option<Vec<Tables>>,
    /// Whether each parallel process gives only its share of the rows.
    is_partial: bool,
}

#[derive(Default)]
struct Reader {
    scanned: Vec<Tables>,
    /// Each count, with its tables one by one.
    counts: Vec<(Count, Vec<Tables>)>,
}

/// `plan` is the top node of `EXPLAIN (ANALYZE, FORMAT JSON)`, with a `char` for each byte.
/// `is_whole` says whether all of its rows were fetched.
pub fn of(plan: &Value, is_whole: bool) -> Vec<Count> {
    let mut reader = Reader::default();
    reader.read(plan, is_whole);
    // The planner could not tell which of two scans of one table a count is for.
    let is_unique = |table: &Tables| reader.scanned.iter().filter(|it| *it == table).count() == 1;
    let unique = (reader.counts.iter()).filter(|(_, tables)| tables.iter().all(is_unique));
    unique.map(|(count, _)| *count).collect()
}

impl Reader {
    /// A node that was stopped early, or run for one outer row at a time, has no count.
    fn read(&mut self, node: &Value, is_whole: bool) -> Read {
        let kind = node["Node Type"].as_str().unwrap_or_default();
        let children = node["Plans"].as_array().map_or(&[][..], Vec::as_slice);
        let reads_all_first = ["Sort", "Hash"].contains(&kind)
            || node["Strategy"] == "Hashed"
            || node["Strategy"] == "Plain";
        let is_an_empty_hash = |child: &Value| {
            child["Node Type"] == "Hash" && child["Actual Rows"].as_f64() == Some(0.0)
        };
        let may_stop_early = ["Limit", "Merge Join", "WindowAgg"].contains(&kind)
            || children.iter().any(is_an_empty_hash);
        let mut inputs = Vec::new();
        for child in children {
            let place = child["Parent Relationship"].as_str().unwrap_or_default();
            let is_whole = reads_all_first || is_whole && !may_stop_early;
            let earlier = self.counts.len();
            let input = self.read(child, is_whole && place != "InitPlan");
            // A member is mostly a partition, whose estimate is never corrected.
            if ["SubPlan", "Member"].contains(&place) || place == "Inner" && kind == "Nested Loop" {
                self.counts.truncate(earlier);
            }
            inputs.extend(["Outer", "Inner"].contains(&place).then_some(input));
        }
        let is_partial = node["Parallel Aware"] == true
            || !kind.starts_with("Gather") && inputs.first().is_some_and(|outer| outer.is_partial);
        let mut below = inputs.into_iter().map(|input| input.tables);
        let tables = match node["Relation Name"].as_str() {
            Some(name) => {
                let table = Tables::named(name.chars().map(|byte| byte as u8));
                self.scanned.push(table);
                Some(vec![table])
            }
            None if JOINS.contains(&kind) => {
                Option::<Vec<_>>::from_iter(below).map(|it| it.concat())
            }
            None => {
                let tables = below.next().flatten().filter(|_| PASSING.contains(&kind));
                return Read { tables, is_partial };
            }
        };
        let count = || {
            let tables = tables.clone()?;
            let each = node["Actual Rows"].as_f64()?;
            let loops = node["Actual Loops"]
                .as_f64()
                .filter(|&it| is_whole && it > 0.0)?;
            let count = Count {
                tables: tables.iter().copied().reduce(Tables::joined_with)?,
                rows: if is_partial { each * loops } else { each },
                error_ratio: each.max(1.0) / node["Plan Rows"].as_f64()?.max(1.0),
            };
            Some((count, tables))
        };
        self.counts.extend(count());
        Read { tables, is_partial }
    }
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
        assert!(rows(&twice).is_empty());
        let unmatched = node(
            "Hash Join",
            0,
            &[scan("a", 1), node("Hash", 0, &[scan("b", 0)])],
        );
        assert_eq!(rows(&unmatched), [0.0, 0.0]);
        let except = node("SetOp", 4, &[scan("a", 5), scan("b", 6)]);
        let above = node("Hash Join", 9, &[except, scan("c", 7)]);
        assert_eq!(rows(&above), [5.0, 6.0, 7.0]);
    }
}
