//! Names what only a change to the statement or to a policy can mend.

use std::collections::BTreeSet;

use super::condition::{called_functions, columns, conjuncts, disjuncts};
use super::{Evidence, LEAST_ROWS, NOTABLE_RATIO, Node};
use crate::search::constants::hide_in_condition;

pub(super) fn planning(evidence: &Evidence) -> Option<String> {
    let (planning_ms, run_ms) = (evidence.seen.planning_ms, evidence.seen.run_ms);
    let pruned: f64 = evidence
        .nodes
        .iter()
        .filter_map(|it| it.number("Subplans Removed"))
        .sum();
    let remedy = match pruned > 0.0 {
        true => {
            "It plans partitions that it leaves out only as it starts, since their bound comes from something like now(). Send the bound as a constant or a parameter."
        }
        false => {
            "Prepare it, so that a session can keep its plan, or have it join fewer tables or partitions."
        }
    };
    (planning_ms > run_ms).then(|| {
        format!("Planning takes {planning_ms:.1} ms, and running {run_ms:.1} ms. {remedy}")
    })
}

pub(super) fn not_in(evidence: &Evidence) -> Option<String> {
    let is_it = |subplan: &&Node| {
        let (name, conditions) = (
            subplan.text("Subplan Name"),
            subplan
                .parent()
                .map(|it| it.conditions(&["Filter", "Join Filter"])),
        );
        // The second form is that of PostgreSQL 17 and later. A `NOT EXISTS` has no output.
        let negates = |it: &str| {
            it.contains(&format!("NOT ({name})"))
                || it.contains("NOT (ANY (") && it.contains(&format!("({name}).col"))
        };
        subplan.text("Parent Relationship") == "SubPlan"
            && conditions.is_some_and(|all| {
                conjuncts(&all)
                    .into_iter()
                    .any(|it| negates(it) && !it.contains("hashed "))
            })
            && !subplan.list("Output").is_empty()
            && subplan.rows() >= LEAST_ROWS
    };
    evidence.nodes.iter().find(is_it)?;
    Some(
        "A NOT IN reads its subquery again for each row. Write it as NOT EXISTS, which can be a join, and gives the same rows if neither side can be null."
            .into(),
    )
}

pub(super) fn or_across_a_join(evidence: &Evidence) -> Option<String> {
    evidence.nodes.iter().filter(|it| it.is_a_join()).find_map(|join| {
        let read = match join.is_analyzed() {
            true => join.rows() + join.removed(),
            false => join.children().map(|it| it.rows()).fold(0.0, f64::max),
        };
        let conditions = join.conditions(&["Filter", "Join Filter"]);
        let aliases = |text: &str| BTreeSet::from_iter(columns(text).into_iter().map(|it| it.0));
        // The planner can make use of an `OR` whose branches all name the same tables.
        let is_across = |it: &&str| BTreeSet::from_iter(disjuncts(it).into_iter().map(aliases)).len() > 1;
        let tables = Vec::from_iter(aliases(conjuncts(&conditions).into_iter().find(is_across)?));
        (read >= LEAST_ROWS.max(NOTABLE_RATIO * join.rows())).then(|| {
            format!(
                "An OR over {} can use no index, and is applied only after the {}, which keeps {}. Write it as a UNION with one query for each side, and give each side's condition an index.",
                tables.join(" and "),
                join.name(),
                evidence.few_of(join, join.rows(), read)
            )
        })
    })
}

pub(super) fn policy_function(evidence: &Evidence) -> Option<String> {
    let mut large = evidence
        .scans()
        .into_iter()
        .filter(|it| evidence.read_by(it) >= LEAST_ROWS);
    large.find_map(|scan| {
        let table = evidence.facts.of(scan).filter(|_| evidence.seen.has_row_security)?;
        let for_each_row = called_functions(&scan.conditions(&["Filter"]).concat());
        table.policies.iter().find_map(|(policy, condition)| {
            let function = called_functions(&hide_in_condition(condition)).into_iter().find(|it| for_each_row.contains(it))?;
            Some(format!(
                "The policy {policy} on {} calls {function}() for each row. If its arguments do not come from the row, write (SELECT {function}(...)), which runs once.",
                table.name
            ))
        })
    })
}
