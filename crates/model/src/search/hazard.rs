//! The rule for plans that are faster and still not safe.
//!
//! A winner has given the stock plan's rows on the samples. On other values it can still show a
//! client something else, in three ways. It can break ties differently where the order picks the
//! result. It can lock rows in another order. And it can evaluate an expression that fails on a row which the stock plan never reaches.
//! Such a winner waits for the DBA. The extension describes the statement and its plans, and all
//! that is decided is decided here.
//!
//! Ties are ruled out by a unique index on columns that are never null, a `GROUP BY`, the
//! statement's equalities, and columns in which `ANALYZE` found no value twice. Ties that appear
//! later in such a column are noticed only by the first check after the next `ANALYZE`.
//!
//! These expressions count as able to fail: a cast other than to text or to a wider type; a
//! divisor, pattern, time zone or length that comes from the rows; a scalar subquery that may give
//! two rows; and a call of a function that is neither leakproof nor in the list below.

use std::collections::BTreeSet;

use crate::statement::Reason;

/// The number of a column or an expression within one [`Level`].
pub type Term = usize;

/// One `SELECT` of a statement, with what is known of the rows that it reads.
#[derive(Debug, Default)]
pub struct Level {
    /// Two rows that agree on all the terms of the list agree on the other term too.
    pub dependencies: Vec<(Vec<Term>, Term)>,
    pub choices: Vec<Choice>,
}

/// A construct whose result depends on the order of its rows.
#[derive(Debug)]
pub struct Choice {
    pub construct: Construct,
    /// What the rows are grouped and sorted by.
    pub order: Vec<Term>,
    /// What the result shows of them.
    pub shown: Vec<Term>,
}

#[derive(Debug, Clone, Copy)]
pub enum Construct {
    /// A `LIMIT`, an `OFFSET`, or a caller that takes only the first row.
    Limit,
    DistinctOn,
    Window,
    Aggregate,
    /// The locking or writing of rows, which can wait for another transaction.
    Locks,
}

/// A place in a plan that evaluates an expression which can fail. The numbers are hashes.
#[derive(Debug, Clone, PartialEq)]
pub struct Evaluation {
    pub expression: u64,
    pub reach: Reach,
}

/// The rows that reach a place in a plan.
#[derive(Debug, Clone, PartialEq)]
pub struct Reach {
    /// The tables that they have been joined from.
    pub tables: BTreeSet<u64>,
    /// The conditions of its own node that they have passed, or `None` for all of them.
    pub conditions: Option<BTreeSet<u64>>,
    /// Whether a node above, such as a limit, may stop asking for them.
    pub stops_early: bool,
}

pub struct Function {
    pub name: String,
    pub is_built_in: bool,
}

/// What an expression does, as far as that tells whether it can fail. Leakproof functions cannot.
/// A type's category is its `pg_type.typcategory`.
pub enum Operation {
    Call {
        function: Function,
        /// For each argument, whether it can differ from row to row.
        varying: Vec<bool>,
    },
    /// A domain's constraint, or the reading of XML or of a JSON path.
    Check,
    /// An operator that is built in or written in C, and the category of its first operand.
    Operator {
        name: String,
        left: u8,
        has_a_constant_right: bool,
    },
    /// A built-in cast between two categories.
    Cast { from: u8, to: u8, widens: bool },
}

type MayVary = fn(usize) -> bool;

/// The built-in functions that fail for no row but by an overflow, each group with the arguments
/// that may come from the row. A unit, a zone, a length, a pattern or a key may not.
const TOTAL_FUNCTIONS: [(MayVary, &str); 4] = [
    (
        |_| true,
        "abs age array_length array_to_string btrim cardinality ceil ceiling char_length character_length \
         concat concat_ws date floor initcap json_build_array jsonb_build_array jsonb_extract_path \
         jsonb_extract_path_text jsonb_typeof left length lower ltrim md5 octet_length overlaps \
         plainto_tsquery position replace reverse right row_to_json rtrim sign starts_with string_to_array \
         strpos to_json to_jsonb to_tsvector translate ts_rank ts_rank_cd unnest upper websearch_to_tsquery",
    ),
    (
        |at| at == 0,
        "lpad regexp_replace round rpad split_part substr substring to_char trunc",
    ),
    (
        |at| at == 1,
        "date_bin date_part date_trunc extract timezone",
    ),
    (|at| at % 2 == 1, "json_build_object jsonb_build_object"),
];

/// Returns why a winner must wait for the DBA, if it must. `levels` describe the statement.
pub fn of(levels: &[Level], stock: &[Evaluation], winner: &[Evaluation]) -> Option<Reason> {
    let is_new = |own: &Evaluation| {
        !(stock.iter()).any(|it| it.expression == own.expression && it.reach.includes(&own.reach))
    };
    match levels.iter().find_map(Level::open_choice) {
        Some(Construct::Limit) => Some(Reason::TiesUnderLimit),
        Some(Construct::DistinctOn) => Some(Reason::TiesUnderDistinctOn),
        Some(Construct::Window) => Some(Reason::TiesInWindow),
        Some(Construct::Aggregate) => Some(Reason::TiesInAggregate),
        Some(Construct::Locks) => Some(Reason::LockOrder),
        None => winner.iter().any(is_new).then_some(Reason::MayFail),
    }
}

/// Whether ANALYZE has found neither a null nor a value twice in a column.
pub fn is_unique(n_distinct: f32, null_frac: f32) -> bool {
    n_distinct == -1.0 && null_frac == 0.0
}

impl Level {
    /// Ties do no harm if the rows that tie look the same.
    fn open_choice(&self) -> Option<Construct> {
        let is_open = |choice: &&Choice| {
            let fixed = self.fixed_by(&choice.order);
            !choice.shown.iter().all(|term| fixed.contains(term))
        };
        Some(self.choices.iter().find(is_open)?.construct)
    }

    fn fixed_by(&self, terms: &[Term]) -> BTreeSet<Term> {
        let mut fixed = BTreeSet::from_iter(terms.iter().copied());
        loop {
            let count = fixed.len();
            for (given, term) in &self.dependencies {
                if given.iter().all(|it| fixed.contains(it)) {
                    fixed.insert(*term);
                }
            }
            if fixed.len() == count {
                return fixed;
            }
        }
    }
}

impl Reach {
    fn includes(&self, other: &Self) -> bool {
        let has_fewer_conditions = match (&self.conditions, &other.conditions) {
            (_, None) => true,
            (None, Some(_)) => false,
            (Some(own), Some(others)) => own.is_subset(others),
        };
        self == other
            || !self.stops_early && self.tables.is_subset(&other.tables) && has_fewer_conditions
    }
}

impl Function {
    /// Whether, as an aggregate, it can show the order of its input.
    pub fn keeps_order(&self) -> bool {
        let name = self.name.as_str();
        match self.is_built_in {
            true => name.contains("agg") && !name.starts_with("range_") || name == "any_value",
            false => !["avg", "count", "max", "min", "sum"].contains(&name),
        }
    }

    /// Whether, as a window function, it gives rows that tie the same value.
    pub fn ranks_ties_alike(&self) -> bool {
        self.is_built_in
            && ["cume_dist", "dense_rank", "percent_rank", "rank"].contains(&&*self.name)
    }
}

impl Operation {
    /// An overflow in arithmetic does not count, or nearly every statement could fail.
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Call { function, varying } => {
                let is_total = |(may_vary, names): &(MayVary, &str)| {
                    names.split(' ').any(|name| name == function.name)
                        && (varying.iter().enumerate()).all(|(at, &varies)| !varies || may_vary(at))
                };
                !(function.is_built_in && TOTAL_FUNCTIONS.iter().any(is_total))
            }
            Self::Check => true,
            Self::Operator {
                name,
                left,
                has_a_constant_right,
            } => match name.as_str() {
                "/" | "%" | "~" | "~*" | "!~" | "!~*" | "~~" | "~~*" | "!~~" | "!~~*" => {
                    !has_a_constant_right
                }
                // Taking a key from a JSON scalar fails, and so does a range with a gap.
                "+" | "-" => [b'R', b'U'].contains(left),
                "^" | "|/" | "#-" => true,
                _ => false,
            },
            Self::Cast { from, to, widens } => match (from, to) {
                (_, b'S') | (b'D', b'D') => false,
                (b'N', b'N') => !widens,
                _ => true,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_matter_unless_the_order_fixes_all_that_is_shown() {
        let [id, due, queue, name] = [0, 1, 2, 3];
        let page = |order: &[Term], shown: &[Term]| {
            let level = Level {
                // One row has each id, and the statement asks for one queue.
                dependencies: vec![(vec![due, queue], name), (vec![id], due), (vec![], queue)],
                choices: vec![Choice {
                    construct: Construct::Limit,
                    order: order.into(),
                    shown: shown.into(),
                }],
            };
            of(&[level], &[], &[])
        };
        assert_eq!(page(&[due], &[id]), Some(Reason::TiesUnderLimit));
        assert_eq!(page(&[], &[due]), Some(Reason::TiesUnderLimit));
        assert_eq!(page(&[id], &[name, due]), None);
        assert_eq!(page(&[], &[queue]), None);
    }

    #[test]
    fn a_zone_a_length_or_a_pattern_from_the_rows_can_fail() {
        let call = |name: &str, varying: &[bool]| {
            let function = Function {
                name: name.into(),
                is_built_in: true,
            };
            Operation::Call {
                function,
                varying: varying.into(),
            }
            .can_fail()
        };
        assert!(!call("timezone", &[false, true]) && call("timezone", &[true, true]));
        assert!(!call("substr", &[true, false, false]) && call("substr", &[true, false, true]));
        assert!(
            !call("jsonb_build_object", &[false, true])
                && call("jsonb_build_object", &[true, false])
        );
        assert!(!call("lower", &[true]) && call("to_date", &[true, false]));
        let operator = |name: &str, left, has_a_constant_right| {
            Operation::Operator {
                name: name.into(),
                left,
                has_a_constant_right,
            }
            .can_fail()
        };
        assert!(!operator("~~", b'S', true) && operator("~~", b'S', false));
        assert!(!operator("-", b'N', false) && operator("-", b'U', true));
    }

    #[test]
    fn an_expression_may_only_meet_rows_that_it_meets_under_stock() {
        let at = |tables: &[u64], conditions: Option<&[u64]>, stops_early| {
            let reach = Reach {
                tables: tables.iter().copied().collect(),
                conditions: conditions.map(|all| all.iter().copied().collect()),
                stops_early,
            };
            [Evaluation {
                expression: 7,
                reach,
            }]
        };
        let (scan, filtered) = (at(&[1], Some(&[]), false), at(&[1], Some(&[9]), false));
        let (probe, page) = (at(&[1, 2], Some(&[9]), false), at(&[1], None, true));
        for (stock, winner, is_safe) in [
            (&scan, &filtered, true),
            (&filtered, &scan, false),
            (&filtered, &probe, true),
            (&probe, &filtered, false),
            (&scan, &page, true),
            (&page, &page, true),
            (&page, &at(&[1], None, false), false),
        ] {
            let expected = (!is_safe).then_some(Reason::MayFail);
            assert_eq!(of(&[], stock, winner), expected, "{stock:?} {winner:?}");
        }
        assert_eq!(of(&[], &[], &scan), Some(Reason::MayFail));
    }
}
