//! `cvmtune.history`.

use pgrx::prelude::*;

#[pg_extern]
#[allow(clippy::type_complexity)]
fn cvmtune_history() -> TableIterator<
    'static,
    (
        name!(dbid, pg_sys::Oid),
        name!(userid, pg_sys::Oid),
        name!(queryid, i64),
        name!(at_us, i64),
        name!(event, &'static str),
        name!(cause, &'static str),
        name!(stock_cost, f64),
        name!(settings, Option<String>),
        name!(stock_ms, Option<f64>),
        name!(winner_ms, Option<f64>),
    ),
> {
    let histories =
        super::visible(|table, id| Some((id, table.summary(id)?.queryid(), table.history(id))));
    let rows = histories.flat_map(|(id, queryid, events)| {
        events.into_iter().map(move |event| {
            (
                id.dbid.into(),
                id.userid.into(),
                queryid,
                event.at_us,
                event.kind.as_str(),
                event.cause(),
                event.stock_cost,
                event.plan.map(|plan| plan.describe()),
                event.times.stock_ms,
                event.times.winner_ms,
            )
        })
    });
    TableIterator::new(Vec::from_iter(rows))
}
