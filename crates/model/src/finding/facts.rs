//! What the catalog says of the tables that a plan scans.

use serde::Deserialize;

use super::condition::{Comparison, Wrapper};
use super::{Catalog, Node};

/// Any role may run it. It takes `search_path` to have only `pg_catalog`.
pub const FACTS_SQL: &str = include_str!("facts.sql");
/// A plan can have thousands of partitions.
const MOST_TABLES: usize = 40;

#[derive(Default, Deserialize)]
pub struct Facts(Vec<Table>);

#[derive(Deserialize)]
pub struct Table {
    schema: String,
    pub name: String,
    pub quoted: String,
    pub is_partition: bool,
    /// It is negative until the table has been analyzed or vacuumed.
    pub rows: f64,
    /// The rows that have been written since its last `ANALYZE`.
    pub changed_rows: f64,
    columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// The columns of each of its extended statistics.
    pub statistics: Vec<String>,
    /// Each policy's name and condition.
    pub policies: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    r#type: String,
    /// A B-tree and extended statistics both need that.
    is_sortable: bool,
    /// `pg_stats` hides it from some roles.
    n_distinct: Option<f64>,
}

#[derive(Deserialize)]
pub struct Index {
    pub name: String,
    pub is_valid: bool,
    pub is_partial: bool,
    pub keys: Vec<String>,
}

impl Facts {
    pub fn read(nodes: &[Node], catalog: &mut impl Catalog) -> Self {
        let mut scans = Vec::from_iter(nodes);
        scans.sort_by_key(|it| std::cmp::Reverse((it.rows() + it.removed()) as u64));
        let mut tables = Vec::from_iter(scans.iter().filter_map(|it| it.table()).take(MOST_TABLES));
        tables.sort_unstable();
        tables.dedup();
        let json = catalog.facts(&serde_json::json!(tables).to_string());
        (json.and_then(|json| serde_json::from_str(&json).ok())).unwrap_or_default()
    }

    pub fn of(&self, scan: &Node) -> Option<&Table> {
        let wanted = scan.table()?;
        self.0.iter().find(|it| (&*it.schema, &*it.name) == wanted)
    }
}

impl Table {
    /// Those of the conjuncts that compare one of its columns. One that has no order counts as an expression.
    pub fn comparisons(&self, conjuncts: &[&str], alias: &str) -> Vec<Comparison> {
        let compared = |conjunct: &&str| {
            let mut found = Comparison::of(conjunct, alias)?;
            let column = self.columns.iter().find(|it| it.name == found.column)?;
            // A `varchar` is always compared as `text`.
            let is_varchar = column.r#type == "character varying";
            (found.wrapper).take_if(|it| is_varchar && *it == Wrapper::Cast("text".into()));
            if !column.is_sortable {
                found.wrapper = Some(Wrapper::Expression);
            }
            Some(found)
        };
        conjuncts.iter().filter_map(compared).collect()
    }

    pub fn type_of(&self, column: &str) -> Option<&str> {
        Some(&self.columns.iter().find(|it| it.name == column)?.r#type)
    }

    pub fn distinct_values(&self, column: &str) -> Option<f64> {
        let n_distinct = self
            .columns
            .iter()
            .find(|it| it.name == column)?
            .n_distinct?;
        Some(n_distinct.max(-n_distinct * self.rows))
    }
}
