//! The rule for plans that are faster and still not safe.
//!
//! A winner has given the stock plan's rows on the samples. On other values it can still show a
//! client something else, in two ways. It can break ties differently where the order picks the
//! result. And it can evaluate an expression that fails on a row which the stock plan never reaches.
//! Such a winner waits for the DBA. The extension describes the statement and its plans, and all
//! that is decided is decided here.

use std::collections::BTreeSet;

use crate::guard::Reason;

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
pub enum Operation {
    Call(Function),
    /// A domain's constraint, or the reading of XML or of a JSON path.
    Check,
    /// An operator that is built in or written in C.
    Operator {
        name: String,
        has_a_constant_right: bool,
    },
    /// A built-in cast. The categories are those of `pg_type.typcategory`.
    Cast {
        from: u8,
        to: u8,
        widens: bool,
    },
}

/// The built-in functions that fail for no row's value, but by an overflow.
const TOTAL_FUNCTIONS: &str = "abs age array_length array_position array_to_string btrim cardinality \
    ceil ceiling char_length character_length concat concat_ws current_setting date date_bin date_part \
    date_trunc extract floor initcap json_build_array json_build_object jsonb_build_array \
    jsonb_build_object jsonb_extract_path jsonb_extract_path_text jsonb_typeof left length lower lpad \
    ltrim md5 now octet_length overlaps plainto_tsquery position replace reverse right round \
    row_to_json rpad rtrim sign split_part starts_with string_to_array strpos substr substring \
    timezone to_char to_json to_jsonb to_tsvector translate trunc ts_rank ts_rank_cd unnest upper \
    websearch_to_tsquery";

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
            Self::Call(Function { name, is_built_in }) => {
                !is_built_in || !TOTAL_FUNCTIONS.split(' ').any(|total| total == name)
            }
            Self::Check => true,
            Self::Operator {
                name,
                has_a_constant_right,
            } => match name.as_str() {
                "/" | "%" | "~" | "~*" | "!~" | "!~*" => !has_a_constant_right,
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
