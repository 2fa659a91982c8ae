//! Decides whether two transcripts differ in more than plans and the order of unordered rows.

use std::mem::discriminant;

use crate::exceptions::{Exception, Freedom};
use crate::transcript::{self, Content};

#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// The differences that are not allowed.
    pub faults: Vec<String>,
    pub plans: usize,
    pub orders: usize,
    pub excepted: usize,
}

pub fn compare(
    script: &str,
    expected: &str,
    actual: &str,
    exceptions: &[&Exception],
) -> Comparison {
    let lines = [expected, actual].map(|text| text.split('\n').collect::<Vec<_>>());
    let [expected, actual] = [0, 1].map(|side| transcript::read(script, &lines[side]));
    let mut comparison = Comparison::default();
    for (expected, actual) in expected.iter().zip(&actual) {
        let (statement, line) = (&expected.statement, actual.line_number);
        let (expected, actual) = (&expected.content, &actual.content);
        if expected == actual {
            continue;
        }
        let is_table = matches!(expected, Content::Table(_));
        let is_within = |freedom| differs_within(freedom, expected, actual);
        let excepts = |exception: &&Exception| {
            let is_its_column = matches!(expected, Content::Table(table)
                if statement.text.is_empty() && table.columns.contains(&exception.statement));
            (statement.text.contains(exception.statement) || is_its_column)
                && is_within(exception.freedom)
        };
        if is_table && statement.is_explain() && is_within(Freedom::Plan) {
            comparison.plans += 1;
        } else if is_table && statement.is_unordered() && is_within(Freedom::Order) {
            comparison.orders += 1;
        } else if exceptions.iter().any(excepts) {
            comparison.excepted += 1;
        } else {
            comparison.faults.push(format!(
                "line {line}: {}\nexpected {expected:#?}\nbut found {actual:#?}",
                statement.text
            ));
            if discriminant(expected) != discriminant(actual)
                || matches!(expected, Content::Echo(_))
            {
                // The transcripts are out of step from here on.
                return comparison;
            }
        }
    }
    if expected.len() != actual.len() {
        comparison.faults.push("one transcript ends early".into());
    }
    comparison
}

fn differs_within(freedom: Freedom, expected: &Content, actual: &Content) -> bool {
    match (expected, actual) {
        (Content::Table(expected), Content::Table(actual))
            if expected.columns == actual.columns =>
        {
            let has_as_many_rows = expected.footer == actual.footer;
            match freedom {
                Freedom::Order => {
                    has_as_many_rows && sorted(&expected.rows) == sorted(&actual.rows)
                }
                Freedom::Values => has_as_many_rows,
                Freedom::Plan => actual.columns.len() == 1 && !actual.rows.is_empty(),
                Freedom::Worker => false,
            }
        }
        (Content::Messages(expected), Content::Messages(actual)) => match freedom {
            Freedom::Order => sorted(expected) == sorted(actual),
            Freedom::Values => false,
            Freedom::Plan => is_one_info(expected) && is_one_info(actual),
            Freedom::Worker => {
                let is_kept = |line: &&&str| **line != "CONTEXT:  parallel worker";
                expected
                    .iter()
                    .filter(is_kept)
                    .eq(actual.iter().filter(is_kept))
            }
        },
        _ => false,
    }
}

fn sorted<T: Clone + Ord>(items: &[T]) -> Vec<T> {
    let mut items = items.to_vec();
    items.sort();
    items
}

fn is_one_info(lines: &[&str]) -> bool {
    lines[0].starts_with("INFO:  ") && lines[1..].iter().all(|line| line.starts_with(' '))
}

#[cfg(test)]
mod tests;
