//! Joins EXPLAIN's JSON with the cost trace, to give one row for each plan node.

use std::collections::HashMap;

use cvmtune_model::cost::Charge;
use serde_json::Value;

use super::{Planning, statement};
use crate::paths::cost_trace::{Entry, Outcome, Uncharged};

pub struct Node {
    pub depth: i32,
    /// The node's description. It and the note are in the database's encoding.
    pub operation: Vec<u8>,
    pub startup_cost: Option<f64>,
    pub total_cost: Option<f64>,
    pub rows: Option<f64>,
    pub charge: Option<Charge>,
    pub note: Option<Vec<u8>>,
}

/// The cost trace's entries, by node type, table and row count.
type CostTrace<'a> = HashMap<(&'a str, Option<String>, u64), Vec<&'a Entry>>;

pub(super) fn read(json: &str, plannings: &[Planning]) -> Result<Vec<Node>, String> {
    let plans: Vec<Value> = serde_json::from_str(json).map_err(|error| {
        format!("cannot read the plan ({error}); cvmtune.explain shows up to 60 levels")
    })?;
    let mut nodes = Vec::new();
    for (root, planning) in plans
        .iter()
        .filter_map(|plan| plan.get("Plan"))
        .zip(plannings)
    {
        let cost_trace = planning.cost_trace.as_ref().map(|entries| {
            let mut cost_trace = CostTrace::new();
            for entry in entries {
                let table = entry.table.and_then(statement::relation_name);
                cost_trace
                    .entry((entry.node_type, table, entry.rows.to_bits()))
                    .or_default()
                    .push(entry);
            }
            cost_trace
        });
        let mut walk = Walk {
            cost_trace,
            nodes: &mut nodes,
        };
        walk.visit(root, 0, None, planning.note.as_deref());
    }
    Ok(nodes)
}

struct Walk<'a> {
    cost_trace: Option<CostTrace<'a>>,
    nodes: &'a mut Vec<Node>,
}

impl Walk<'_> {
    /// `cache` is what the nested loop above paid for this node.
    fn visit(&mut self, node: &Value, depth: i32, cache: Option<Charge>, plans_note: Option<&str>) {
        let outcome = self
            .cost_trace
            .as_ref()
            .and_then(|cost_trace| find(cost_trace, node));
        let charges = outcome.and_then(Result::ok);
        let own_note = match outcome {
            Some(Err(why)) => Some(why.reason()),
            _ => cache.map(|_| "charged once, on the nested loop above"),
        };
        let notes: Vec<_> = plans_note.into_iter().chain(own_note).collect();
        self.nodes.push(Node {
            depth,
            operation: cvmtune_model::search::constants::narrow(&describe(node, depth)),
            startup_cost: node["Startup Cost"].as_f64(),
            total_cost: node["Total Cost"].as_f64(),
            rows: node["Plan Rows"].as_f64(),
            charge: charges.map(|charges| charges.own).or(cache),
            note: (!notes.is_empty()).then(|| {
                notes
                    .join("; ")
                    .replace(|char: char| !char.is_ascii(), "?")
                    .into_bytes()
            }),
        });
        for child in children(node) {
            let is_inner = child["Parent Relationship"] == "Inner";
            let cache = charges
                .and_then(|charges| charges.cache)
                .filter(|_| is_inner);
            self.visit(child, depth + 1, cache, None);
        }
    }
}

/// Finds the node's entry in the cost trace. Returns `None` for a node type with no cost term.
fn find(cost_trace: &CostTrace, node: &Value) -> Option<Outcome> {
    let node_type = node["Node Type"].as_str()?;
    let unseen = match node_type {
        "Foreign Scan" => return Some(Err(Uncharged::ForeignTable)),
        "Custom Scan" => return Some(Err(Uncharged::CustomPath)),
        "Sample Scan" => return Some(Err(Uncharged::TableSample)),
        "Tid Scan" | "Tid Range Scan" => return Some(Err(Uncharged::TidScan)),
        "Nested Loop" | "Merge Join" | "Hash Join"
            if cfg!(any(feature = "pg15", feature = "pg16")) =>
        {
            Uncharged::Pseudoconstant
        }
        // If one of these nodes is not in the trace, another extension made it.
        "Nested Loop" | "Merge Join" | "Hash Join" | "Seq Scan" | "Bitmap Heap Scan"
        | "Index Scan" | "Index Only Scan" => Uncharged::CustomPath,
        _ => return None,
    };
    let number = |node: &Value, field: &str| node[field].as_f64().unwrap_or(f64::NAN);
    let input = |side: &str| children(node).find(|child| child["Parent Relationship"] == side);
    let inputs = input("Outer")
        .zip(input("Inner"))
        .map(|(outer, inner)| [outer, inner]);
    let sizes = inputs.map(|inputs| {
        inputs.map(|input| [number(input, "Plan Rows"), number(input, "Plan Width")])
    });
    let has_cache = node_type == "Nested Loop"
        && inputs.is_some_and(|[_, inner]| {
            inner["Node Type"] == "Materialize" || inner["Node Type"] == "Memoize"
        });

    // A node's cost is its path's, plus whatever the planner added on top, such as a projection.
    let distance = |entry: &Entry| {
        let mismatches = u8::from(entry.inputs != sizes)
            + u8::from(
                entry.index.and_then(statement::relation_name).as_deref()
                    != node["Index Name"].as_str(),
            )
            + u8::from(
                entry
                    .outcome
                    .is_ok_and(|charges| charges.cache.is_some() != has_cache),
            );
        (
            mismatches,
            (entry.total_cost - number(node, "Total Cost"))
                .abs()
                .to_bits(),
        )
    };
    let table = node["Relation Name"].as_str().map(String::from);
    let entries = cost_trace.get(&(node_type, table, number(node, "Plan Rows").to_bits()));
    let nearest = entries.and_then(|entries| entries.iter().min_by_key(|entry| distance(entry)));
    Some(nearest.map_or(Err(unseen), |entry| entry.outcome))
}

fn children(node: &Value) -> impl Iterator<Item = &Value> {
    node["Plans"].as_array().into_iter().flatten()
}

fn describe(node: &Value, depth: i32) -> String {
    let part = |field: &str, before: &str, after: &str| {
        node[field]
            .as_str()
            .map(|text| format!("{before}{text}{after}"))
            .unwrap_or_default()
    };
    let only_if = |is_shown, text: String| if is_shown { text } else { String::new() };
    [
        "  ".repeat(depth as usize),
        part("Subplan Name", "", ": "),
        only_if(node["Parallel Aware"] == true, "Parallel ".into()),
        only_if(
            node["Partial Mode"] != "Simple",
            part("Partial Mode", "", " "),
        ),
        part("Node Type", "", ""),
        only_if(node["Join Type"] != "Inner", part("Join Type", " (", ")")),
        part("Index Name", " using ", ""),
        part("Relation Name", " on ", ""),
        only_if(
            node["Alias"] != node["Relation Name"],
            part("Alias", " ", ""),
        ),
    ]
    .concat()
}
