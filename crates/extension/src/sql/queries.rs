//! The guard's views.

use std::collections::HashMap;

use cvmtune_model::guard::{Band, Verdict};
use pgrx::prelude::*;

use crate::guard::store;
use crate::{server, settings};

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
        name!(reason, &'static str),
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
    let only_role = (!server::may_read_all_stats()).then(server::role);
    let is_visible = |band: &&Band| only_role.is_none_or(|role| role == band.statement.userid);
    let row = |band: &Band| {
        let (kind, candidate_ms) = band.candidate().unzip();
        (
            band.statement.dbid.into(),
            band.statement.userid.into(),
            band.statement.queryid,
            band.verdict().as_str(),
            kind.map(|kind| kind.as_str()),
            band.is_pinned,
            band.reason(),
            band.stock.cost,
            band.runs as i64,
            band.trials as i64,
            band.stock_ms(),
            candidate_ms.flatten(),
            band.saved_ms,
            band.lost_ms,
            band.decided_at_us,
            band.last_used_us,
        )
    };
    let rows = store::with(settings::scope(), |table| {
        Vec::from_iter(table.slots.iter().flatten().filter(is_visible).map(row))
    });
    TableIterator::new(rows.unwrap_or_default())
}

#[pg_extern]
#[allow(clippy::type_complexity)]
fn cvmtune_guard() -> TableIterator<
    'static,
    (
        name!(observed, i64),
        name!(learning, i64),
        name!(waiting, i64),
        name!(trying, i64),
        name!(stock, i64),
        name!(adopted, i64),
        name!(pinned, i64),
        name!(trials_running, i64),
        name!(trials, i64),
        name!(evictions, i64),
        name!(saved_seconds, f64),
        name!(lost_seconds, f64),
    ),
> {
    let brief = |band: &Band| {
        (
            band.last_used_us,
            band.statement,
            band.verdict(),
            band.is_pinned,
        )
    };
    let found = store::with(settings::scope(), |table| {
        (
            Vec::from_iter(table.slots.iter().flatten().map(brief)),
            *table.common,
        )
    });
    TableIterator::new(found.map(|(mut bands, common)| {
        // A statement counts under the band that it used last.
        bands.sort_by_key(|band| band.0);
        let statements: HashMap<_, _> = bands
            .into_iter()
            .map(|(_, statement, verdict, is_pinned)| (statement, (verdict, is_pinned)))
            .collect();
        let count = |wanted| {
            statements
                .values()
                .filter(|(verdict, _)| *verdict == wanted)
                .count() as i64
        };
        (
            count(Verdict::Observed),
            count(Verdict::Learning),
            count(Verdict::Waiting),
            count(Verdict::Trying),
            count(Verdict::Stock),
            count(Verdict::Adopted),
            statements
                .values()
                .filter(|(_, is_pinned)| *is_pinned)
                .count() as i64,
            common.trials_running() as i64,
            common.trials as i64,
            common.evictions as i64,
            common.saved_ms / 1e3,
            common.lost_ms / 1e3,
        )
    }))
}
