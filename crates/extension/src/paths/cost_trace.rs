//! The cost trace, which records what each path was charged. Only `cvmtune.explain` uses it.
//!
//! A plan keeps no link to its paths, so a node is found again by what EXPLAIN shows of it.

use pgrx::pg_sys::Oid;

pub use super::charge::Charges;
use super::nodes::{Operator, Path};

pub type Outcome = Result<Charges, Uncharged>;

#[derive(Clone, Copy, PartialEq)]
pub enum Uncharged {
    ForeignTable,
    CustomPath,
    TableSample,
    TidScan,
    Pseudoconstant,
}

impl Uncharged {
    pub const fn reason(self) -> &'static str {
        match self {
            Self::ForeignTable => "not charged: foreign table",
            Self::CustomPath => "not charged: another extension's custom path",
            Self::TableSample => "not charged: TABLESAMPLE",
            Self::TidScan => "not charged: TID scan",
            Self::Pseudoconstant => {
                "not charged: pseudoconstant join condition, which PostgreSQL 15 and 16 keep from extensions"
            }
        }
    }
}

pub struct Entry {
    /// The node type, as EXPLAIN names it.
    pub node_type: &'static str,
    pub table: Option<Oid>,
    pub index: Option<Oid>,
    pub rows: f64,
    pub total_cost: f64,
    /// The count and width of the outer and the inner rows.
    pub inputs: Option<[[f64; 2]; 2]>,
    pub outcome: Outcome,
}

impl Entry {
    pub(super) fn new(path: Path, table: Option<Oid>, outcome: Outcome) -> Option<Self> {
        let (node_type, index) = match path.operator() {
            Operator::SeqScan => ("Seq Scan", None),
            Operator::BitmapScan => ("Bitmap Heap Scan", None),
            Operator::IndexScan {
                index,
                is_index_only: true,
            } => ("Index Only Scan", Some(index)),
            Operator::IndexScan { index, .. } => ("Index Scan", Some(index)),
            Operator::NestedLoop { .. } => ("Nested Loop", None),
            Operator::MergeJoin { .. } => ("Merge Join", None),
            Operator::HashJoin { .. } => ("Hash Join", None),
            _ => return None,
        };
        let size = |input: Path| [input.rows().count.round(), input.rows().width_bytes];
        Some(Self {
            node_type,
            table,
            index,
            rows: path.rows().count.round(),
            total_cost: path.total_cost(),
            inputs: path.inputs().map(|inputs| inputs.map(size)),
            outcome,
        })
    }
}
