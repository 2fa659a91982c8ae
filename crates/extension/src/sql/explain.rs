//! `cvmtune.explain`.

use pgrx::prelude::*;

use crate::explain;

/// The byte strings are `text` in SQL, which has the same layout and may be in any encoding.
#[pg_extern]
#[allow(clippy::type_complexity)]
fn cvmtune_explain(
    query: &[u8],
) -> TableIterator<
    'static,
    (
        name!(plan, &'static str),
        name!(node, i32),
        name!(depth, i32),
        name!(operation, Vec<u8>),
        name!(startup_cost, Option<f64>),
        name!(total_cost, Option<f64>),
        name!(rows, Option<f64>),
        name!(working_set, Option<f64>),
        name!(overflow, Option<f64>),
        name!(datamovecost, Option<f64>),
        name!(accesses, Option<f64>),
        name!(access_overflow, Option<f64>),
        name!(rmptcost, Option<f64>),
        name!(note, Option<Vec<u8>>),
    ),
> {
    let plans = explain::explain(query).unwrap_or_else(|message| super::refuse(message));
    let rows = ["stock", "calibrated"]
        .into_iter()
        .zip(plans)
        .flat_map(|(plan, nodes)| {
            (1..).zip(nodes).map(move |(number, node)| {
                (
                    plan,
                    number,
                    node.depth,
                    node.operation,
                    node.startup_cost,
                    node.total_cost,
                    node.rows,
                    node.charge.map(|charge| charge.working_set_bytes),
                    node.charge.map(|charge| charge.overflow),
                    node.charge.map(|charge| charge.datamovecost),
                    node.charge.map(|charge| charge.accesses),
                    node.charge.map(|charge| charge.access_overflow),
                    node.charge.map(|charge| charge.rmptcost),
                    node.note,
                )
            })
        });
    TableIterator::new(rows)
}
