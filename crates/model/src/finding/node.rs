//! One node of a plan.

use serde_json::Value;

use crate::search::constants::hide_in_condition;

/// These pass their input's rows on unchanged.
const PASSING: [&str; 6] = [
    "Result",
    "Hash",
    "Sort",
    "Materialize",
    "Gather",
    "Gather Merge",
];

#[derive(Clone)]
pub struct Node<'a> {
    json: &'a Value,
    /// The nodes above it, with its parent last.
    above: Vec<&'a Value>,
}

impl<'a> Node<'a> {
    pub fn all(top: &'a Value) -> Vec<Self> {
        let (mut nodes, mut unread) = (
            Vec::new(),
            vec![Self {
                json: top,
                above: Vec::new(),
            }],
        );
        while let Some(node) = unread.pop() {
            unread.extend(node.children());
            nodes.push(node);
        }
        nodes
    }

    pub fn children(&self) -> impl Iterator<Item = Self> {
        let children = self.json["Plans"].as_array().into_iter().flatten();
        children.map(|json| Self {
            json,
            above: [&self.above[..], &[self.json]].concat(),
        })
    }

    pub fn parent(&self) -> Option<Self> {
        let (json, above) = self.above.split_last()?;
        Some(Self {
            json,
            above: above.into(),
        })
    }

    /// The nodes that only pass its rows on, with or without the joins, and then the one that uses them.
    pub fn consumers(&self, are_joins_included: bool) -> Vec<Self> {
        let mut found = Vec::new();
        for node in std::iter::successors(self.parent(), Self::parent) {
            let passes = PASSING.contains(&node.kind()) || are_joins_included && node.is_a_join();
            found.push(node);
            if !passes {
                break;
            }
        }
        found
    }

    pub fn text(&self, key: &str) -> &'a str {
        self.json[key].as_str().unwrap_or_default()
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.json[key].as_f64()
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        let items = self.json[key].as_array().into_iter().flatten();
        items
            .filter_map(Value::as_str)
            .map(hide_in_condition)
            .collect()
    }

    /// These conditions of the node, without their constants.
    pub fn conditions(&self, keys: &[&str]) -> Vec<String> {
        let texts = keys.iter().filter_map(|&key| self.json[key].as_str());
        texts.map(hide_in_condition).collect()
    }

    pub fn kind(&self) -> &'a str {
        self.text("Node Type")
    }

    pub fn is_a_join(&self) -> bool {
        self.json["Join Type"].is_string()
    }

    /// The schema and the name of the table that it scans.
    pub fn table(&self) -> Option<(&'a str, &'a str)> {
        let name = self.json["Relation Name"]
            .as_str()
            .filter(|_| self.kind().ends_with("Scan"))?;
        Some((self.text("Schema"), name))
    }

    pub fn name(&self) -> String {
        let kind = self.kind();
        self.table()
            .map_or(kind.into(), |(_, table)| format!("{kind} on {table}"))
    }

    pub fn is_analyzed(&self) -> bool {
        self.number("Actual Loops").is_some()
    }

    pub fn loops(&self) -> f64 {
        self.number("Actual Loops").unwrap_or(1.0)
    }

    /// The rows of all its runs together, or else the estimate for one.
    pub fn rows(&self) -> f64 {
        let each = self.number("Actual Rows").or(self.number("Plan Rows"));
        each.unwrap_or_default() * self.loops()
    }

    pub fn removed(&self) -> f64 {
        let by = |cause| self.number(&format!("Rows Removed by {cause}"));
        ["Filter", "Join Filter", "Index Recheck"]
            .into_iter()
            .filter_map(by)
            .sum::<f64>()
            * self.loops()
    }
}
