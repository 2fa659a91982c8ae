//! Says where a slow statement's time goes, and what a DBA can do about it.
//!
//! It reads `EXPLAIN (VERBOSE, FORMAT JSON)`, with or without `ANALYZE`, and a few facts from the
//! catalog. Other logins read a finding too, so it names tables and columns, and never a value.
//!
//! The plan comes from one counted run of one sample. It has only the planner's estimates if the
//! statement cannot be run or does not finish, and beside a winner whose search counted no rows.
//! Where nothing else applies, the finding names the node that handles the most rows.

mod condition;
mod facts;
mod indexes;
mod node;
mod rewrites;
mod statistics;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::facts::FACTS_SQL;
use self::facts::Facts;
use self::node::Node;

/// A smaller error in an estimate, or a scan that keeps more than one row in so many, is ordinary.
const NOTABLE_RATIO: f64 = 20.0;
/// Fewer rows take no time worth reporting.
const LEAST_ROWS: f64 = 1000.0;

/// Gives the schema of HypoPG's functions, if the database has them.
pub const HYPOPG_SCHEMA_SQL: &str = "SELECT extnamespace::pg_catalog.regnamespace::pg_catalog.text
    FROM pg_catalog.pg_extension WHERE extname OPERATOR(pg_catalog.=) 'hypopg'";

/// Its `$1` is a `CREATE INDEX`. The schema is quoted already.
pub fn supposing_sql(hypopg_schema: &str) -> String {
    format!("SELECT indexname FROM {hypopg_schema}.hypopg_create_index($1::pg_catalog.text)")
}

pub struct Seen<'a> {
    /// The plan's top node.
    pub plan: &'a Value,
    /// Whether that is the plan which the planner chooses by itself.
    pub is_stock: bool,
    /// Every session of the statement's role reads the finding, so it then has no row counts.
    pub has_row_security: bool,
    /// The time of a call's planning, and of its run.
    pub planning_ms: f64,
    pub run_ms: f64,
}

/// What the planner makes of an index that does not exist.
pub enum Hypothesis {
    Unused,
    /// With the plan's cost over that of the plan without it.
    Used(f64),
}

impl Hypothesis {
    /// Takes the plan's cost without the index, and with it.
    pub fn of([without, with]: [f64; 2]) -> Self {
        match with < without {
            true => Self::Used(with / without),
            false => Self::Unused,
        }
    }
}

pub trait Catalog {
    /// Runs [`FACTS_SQL`] with this value.
    fn facts(&mut self, tables: &str) -> Option<String>;
    /// Plans the statement as if this `CREATE INDEX` had been run. Returns `None` without HypoPG.
    fn suppose(&mut self, index: &str) -> Option<Hypothesis>;
}

/// What each kind of finding is made from.
struct Evidence<'a> {
    seen: &'a Seen<'a>,
    /// A node comes before its children.
    nodes: Vec<Node<'a>>,
    facts: Facts,
}

/// The weightiest sentences come first.
pub fn of(seen: &Seen, catalog: &mut impl Catalog) -> String {
    let nodes = Node::all(seen.plan);
    let facts = Facts::read(&nodes, catalog);
    let evidence = Evidence { seen, nodes, facts };
    if let Some(planning) = rewrites::planning(&evidence) {
        return planning;
    }
    let found = [
        rewrites::not_in(&evidence),
        rewrites::or_across_a_join(&evidence),
        rewrites::policy_function(&evidence),
        statistics::of(&evidence),
        indexes::of(&evidence, catalog),
        evidence.spill(),
    ];
    let found = Vec::from_iter(found.into_iter().flatten());
    match found.is_empty() {
        true => evidence.largest_part(),
        false => found.join(" "),
    }
}

impl<'a> Evidence<'a> {
    /// The rows that a scan looks at. Without `ANALYZE` only a sequential scan's are known.
    fn read_by(&self, scan: &Node) -> f64 {
        let whole = self
            .facts
            .of(scan)
            .filter(|_| !scan.is_analyzed() && scan.kind() == "Seq Scan");
        whole
            .map_or(0.0, |table| table.rows)
            .max(scan.rows() + scan.removed())
    }

    /// The scans of tables, with the one that reads most first.
    fn scans(&self) -> Vec<&Node<'a>> {
        let mut scans = Vec::from_iter(self.nodes.iter().filter(|it| it.table().is_some()));
        scans.sort_by(|one, other| self.read_by(other).total_cmp(&self.read_by(one)));
        scans
    }

    fn may_show_counts(&self, node: &Node) -> bool {
        !self.seen.has_row_security && node.is_analyzed()
    }

    /// Says how few rows are left of those that `node` has read.
    fn few_of(&self, node: &Node, kept: f64, read: f64) -> String {
        match self.may_show_counts(node) {
            true => format!("{kept:.0} of {read:.0} rows"),
            false => "few of the rows that it reads".into(),
        }
    }

    fn spill(&self) -> Option<String> {
        let spills = |node: &&Node| {
            let batches = node
                .number("Hash Batches")
                .or(node.number("HashAgg Batches"));
            node.text("Sort Space Type") == "Disk" || batches > Some(1.0)
        };
        let largest = (self.nodes.iter().filter(spills)).max_by_key(|it| it.rows() as u64)?;
        Some(format!(
            "The {} spills to disk; more work_mem may help.",
            largest.name()
        ))
    }

    fn largest_part(&self) -> String {
        let read = |node: &&Node| self.read_by(node) as u64;
        let Some(node) = self.nodes.iter().max_by_key(read) else {
            return String::new();
        };
        match (self.read_by(node), self.may_show_counts(node)) {
            (rows, _) if rows < LEAST_ROWS && node.is_analyzed() => {
                "It handles few rows, so its time is probably in the functions that it calls, in large values or in writing.".into()
            }
            (rows, shows) => format!(
                "No missing index or statistics stand out. The {} handles the most rows{}.",
                node.name(),
                if shows { format!(", {rows:.0}") } else { String::new() }
            ),
        }
    }
}
