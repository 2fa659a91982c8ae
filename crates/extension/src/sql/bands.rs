//! `cvmtune.bands`.

use cvmtune_model::statement::{Summary, Table};
use pgrx::prelude::*;

use crate::worker;

#[pg_extern]
#[allow(clippy::type_complexity)]
fn cvmtune_bands() -> TableIterator<
    'static,
    (
        name!(dbid, pg_sys::Oid),
        name!(userid, pg_sys::Oid),
        name!(queryid, i64),
        name!(verdict, &'static str),
        name!(candidate, Option<&'static str>),
        name!(pinned, bool),
        name!(reason, String),
        name!(stock_cost, f64),
        name!(runs, i64),
        name!(trials, i64),
        name!(stock_ms, Option<f64>),
        name!(candidate_ms, Option<f64>),
        name!(saved_ms, f64),
        name!(lost_ms, f64),
        name!(decided_at_us, Option<i64>),
        name!(last_used_us, i64),
    ),
> {
    let hold = worker::hold(false);
    let rows = move |statement: Summary| {
        // A statement that takes time and has no verdict is shown as one band, that of its latest run.
        let bands = match statement
            .open_band()
            .zip(statement.verdict(hold.as_deref()))
        {
            Some(open) => vec![open],
            None => Vec::from_iter(
                statement
                    .bands
                    .iter()
                    .map(|&it| (it, (it.verdict(), it.reason().into()))),
            ),
        };
        bands.into_iter().map(move |(band, (verdict, reason))| {
            let (kind, candidate_ms) = band.candidate().unzip();
            (
                statement.id.dbid.into(),
                statement.id.userid.into(),
                statement.queryid(),
                verdict.as_str(),
                kind.map(|kind| kind.as_str()),
                band.is_pinned,
                reason,
                band.stock.cost,
                band.runs as i64,
                band.trials as i64,
                band.stock_ms,
                candidate_ms.flatten(),
                band.saved_ms,
                band.lost_ms,
                band.decided_at_us,
                band.last_used_us,
            )
        })
    };
    TableIterator::new(Vec::from_iter(
        super::visible(Table::summary).flat_map(rows),
    ))
}
