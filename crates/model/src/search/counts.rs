//! Reads the real row counts of a plan's scans and joins.
//!
//! A wrong join order usually comes from wrong estimates, which no setting fixes. A count is known
//! by the names of its tables. A table that is scanned twice, a partitioned table, a CTE and a
//! subquery are known by their aliases. So there is no count for two scans of one table under one
//! alias, for a `UNION`, or for a join that includes either.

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

/// Below a join, these are the top of a subquery.
const UPPER: [&str; 7] = [
    "Aggregate",
    "Group",
    "Limit",
    "ProjectSet",
    "Subquery Scan",
    "Unique",
    "WindowAgg",
];

/// The caller adds these to each scan: the alias that the statement gives it, and whether it is a
/// partition. EXPLAIN's own aliases depend on the plan.
pub const OWN_ALIAS: &str = "Own Alias";
pub const IS_PARTITION: &str = "Is Partition";

/// One input of a join, as the planner sees it.
#[derive(Clone)]
struct Member {
    /// It is absent unless this is a plain table.
    name: Option<Tables>,
    aliases: Vec<Tables>,
    is_a_subquery: bool,
}

#[derive(Default)]
struct Read {
    /// These are absent where an input has no name, such as a `UNION`.
    members: Option<Vec<Member>>,
    /// Whether each parallel process gives only its share of the rows.
    is_partial: bool,
    is_a_partition: bool,
    /// A subquery's count, which is of use only if it is joined.
    of_subquery: Option<Rows>,
}

/// The rows, and their ratio to the estimate.
type Rows = (f64, f64);

#[derive(Default)]
struct Reader {
    /// Each scan's name and alias.
    scanned: Vec<(Option<Tables>, Tables)>,
    counts: Vec<(Vec<Member>, Rows)>,
}

/// `plan` is the top node of `EXPLAIN (ANALYZE, FORMAT JSON)`, with a `char` for each byte.
/// `is_whole` says whether all of its rows were fetched.
pub fn of(plan: &Value, is_whole: bool) -> Vec<Count> {
    let mut reader = Reader::default();
    reader.read(plan, is_whole);
    let count = |(members, (rows, error_ratio)): &(Vec<Member>, Rows)| {
        Some(Count {
            tables: reader.key(members)?,
            rows: *rows,
            error_ratio: *error_ratio,
        })
    };
    reader.counts.iter().filter_map(count).collect()
}

fn sum(tables: impl IntoIterator<Item = Tables>) -> Tables {
    (tables.into_iter()).fold(Tables::default(), Tables::joined_with)
}

impl Reader {
    /// The planner could not tell which of two scans with one name and one alias a count is for.
    fn key(&self, members: &[Member]) -> Option<Tables> {
        let is_unique = |wanted: &Tables| {
            let same = (self.scanned.iter()).filter(|it| it.0 == Some(*wanted) || it.1 == *wanted);
            same.count() == 1
        };
        let by_alias = |member: &Member| {
            let all = member
                .aliases
                .iter()
                .all(is_unique)
                .then(|| sum(member.aliases.clone()))?;
            Some(if member.is_a_subquery {
                all.as_a_subquery()
            } else {
                all
            })
        };
        Option::<Vec<_>>::from_iter(members.iter().map(|it| it.name.filter(is_unique)))
            .or_else(|| members.iter().map(by_alias).collect())
            .map(sum)
    }

    /// A node that was stopped early, or run for one outer row at a time, has no count.
    fn read(&mut self, node: &Value, is_whole: bool) -> Read {
        let kind = node["Node Type"].as_str().unwrap_or_default();
        let known = self.scanned.len();
        let inputs = self.read_inputs(node, kind, is_whole);
        let is_partial = node["Parallel Aware"] == true
            || !kind.starts_with("Gather") && inputs.first().is_some_and(|outer| outer.is_partial);
        let rows = (|| {
            let (each, estimate) = (node["Actual Rows"].as_f64()?, node["Plan Rows"].as_f64()?);
            let loops = (node["Actual Loops"].as_f64()).filter(|&it| is_whole && it > 0.0)?;
            Some((
                if is_partial { each * loops } else { each },
                each.max(1.0) / estimate.max(1.0),
            ))
        })();
        let below = Option::<Vec<_>>::from_iter(inputs.iter().map(|it| it.members.clone()));
        let below = below.map(|it| it.concat()).filter(|it| !it.is_empty());
        let bytes = |key: &str| Some(node[key].as_str()?.chars().map(|byte| byte as u8));
        let is_a_partition = node[IS_PARTITION] == true;
        let members = match bytes(OWN_ALIAS).map(Tables::aliased) {
            _ if UPPER.contains(&kind) => {
                let whole = |below: Vec<Member>| Member {
                    name: None,
                    aliases: below.into_iter().flat_map(|it| it.aliases).collect(),
                    is_a_subquery: true,
                };
                return Read {
                    members: below.map(|it| vec![whole(it)]),
                    is_partial,
                    is_a_partition,
                    of_subquery: rows,
                };
            }
            Some(alias) => {
                let name = bytes("Relation Name")
                    .filter(|_| !is_a_partition)
                    .map(Tables::named);
                self.scanned.push((name, alias));
                Some(vec![Member {
                    name,
                    aliases: vec![alias],
                    is_a_subquery: false,
                }])
            }
            None if JOINS.contains(&kind) => below,
            None if kind.ends_with("Append") && inputs.iter().all(|it| it.is_a_partition) => {
                self.table_of(below, known)
            }
            None => {
                let passed = inputs
                    .into_iter()
                    .next()
                    .filter(|_| PASSING.contains(&kind));
                return Read {
                    is_partial,
                    ..passed.unwrap_or_default()
                };
            }
        };
        self.counts.extend(members.clone().zip(rows));
        Read {
            members,
            is_partial,
            is_a_partition,
            of_subquery: None,
        }
    }

    fn read_inputs(&mut self, node: &Value, kind: &str, is_whole: bool) -> Vec<Read> {
        let children = node["Plans"].as_array().map_or(&[][..], Vec::as_slice);
        let reads_all_first = ["Sort", "Hash"].contains(&kind)
            || node["Strategy"] == "Hashed"
            || node["Strategy"] == "Plain";
        let is_an_empty_hash = |child: &Value| {
            child["Node Type"] == "Hash" && child["Actual Rows"].as_f64() == Some(0.0)
        };
        let may_stop_early = ["Limit", "Merge Join", "Merge Append", "WindowAgg"].contains(&kind)
            || children.iter().any(is_an_empty_hash);
        let mut inputs = Vec::new();
        for child in children {
            let place = child["Parent Relationship"].as_str().unwrap_or_default();
            let is_whole = reads_all_first || is_whole && !may_stop_early;
            let earlier = self.counts.len();
            let input = self.read(child, is_whole && place != "InitPlan");
            if JOINS.contains(&kind) && place != "InitPlan" {
                self.counts
                    .extend(input.members.clone().zip(input.of_subquery));
            }
            // A member is mostly a partition, whose own estimate is never corrected.
            if ["SubPlan", "Member"].contains(&place) || place == "Inner" && kind == "Nested Loop" {
                self.counts.truncate(earlier);
            }
            inputs.extend((!place.ends_with("Plan")).then_some(input));
        }
        inputs
    }

    /// Makes one scan of a table's partitions, which have been noted from `known` on.
    fn table_of(&mut self, partitions: Option<Vec<Member>>, known: usize) -> Option<Vec<Member>> {
        let mut partitions = partitions?;
        partitions.dedup_by(|one, other| one.aliases == other.aliases);
        let [Member { aliases, .. }] = &partitions[..] else {
            return None;
        };
        let since = self.scanned.split_off(known);
        (self.scanned).extend(since.into_iter().filter(|it| !aliases.contains(&it.1)));
        self.scanned
            .extend(aliases.iter().map(|&alias| (None, alias)));
        Some(partitions)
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
        (scan["Relation Name"], scan[OWN_ALIAS]) = (table.into(), table.into());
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

    #[test]
    fn self_joins_ctes_partitions_and_subqueries_are_known_by_their_aliases() {
        let alias = |name: &str| Tables::aliased(name.bytes());
        let keys = |one: Value| {
            let counts = of(&node("Hash Join", 9, &[one, scan("t", 5)]), true);
            Vec::from_iter(counts.iter().map(|it| (it.tables, it.rows)))
        };
        let [mut twin, mut cte, mut partition] = [0; 3].map(|_| scan("t", 6));
        (twin[OWN_ALIAS], cte[OWN_ALIAS], partition[OWN_ALIAS]) =
            ("x".into(), "x".into(), "x".into());
        (cte["Relation Name"], partition[IS_PARTITION]) = (Value::Null, true.into());
        let mut partitioned = node("Append", 6, &[]);
        partition["Parent Relationship"] = "Member".into();
        partitioned["Plans"] = json!([partition, partition]);
        let grouped = node("Aggregate", 6, std::slice::from_ref(&cte));
        for (input, key) in [
            (twin, alias("x")),
            (cte, alias("x")),
            (partitioned, alias("x")),
            (node("Sort", 6, &[grouped]), alias("x").as_a_subquery()),
        ] {
            let found = keys(input);
            assert!(found.contains(&(key, 6.0)), "{found:?}");
            assert_eq!(found.last(), Some(&(key.joined_with(alias("t")), 9.0)));
        }
    }
}
