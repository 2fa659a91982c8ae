//! The guard's views.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use cvmtune_model::guard::{Band, Common, Verdict};
use cvmtune_model::replay::Statement;
use pgrx::prelude::*;

use super::statements::progress;
use crate::guard::store;
use crate::settings::{self, Scope};
use crate::{replay, sampler, server, shared};

struct Row {
    band: Band,
    verdict: Verdict,
    reason: String,
}

/// A sampled statement that has no verdict is shown as one band, that of its latest run.
fn rows() -> Option<(Vec<Row>, Common)> {
    let sampled =
        sampler::store::with(|table| Vec::from_iter(table.slots.iter().flatten().copied()));
    let mut open = (sampled.filter(|_| settings::scope() == Scope::Shared)).unwrap_or_default();
    let (bands, common) = store::with(settings::scope(), |table| {
        open.retain(|statement| !table.bands(statement.id).any(Band::is_settled));
        (
            Vec::from_iter(table.slots.iter().flatten().copied()),
            *table.common,
        )
    })?;
    let of_band = |band: Band| Row {
        verdict: band.verdict(),
        reason: band.reason().into(),
        band,
    };
    let hold = replay::hold();
    let of_statement = |statement: Statement| {
        let (stock, used_us) = statement.latest;
        let mut band = Band::observed(statement.id, stock, used_us);
        (band.runs, band.stock_ms) = (statement.before.calls, statement.before.mean_ms());
        (band.trials, band.lost_ms) = (statement.trials, statement.replay_ms);
        let (verdict, reason) = progress(&statement, hold.as_deref());
        Row {
            band,
            verdict,
            reason,
        }
    };
    let rows = (bands.into_iter().map(of_band)).chain(open.into_iter().map(of_statement));
    Some((rows.collect(), common))
}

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
    let only_role = (!server::may_read_all_stats()).then(server::role);
    let is_visible = |row: &Row| only_role.is_none_or(|role| role == row.band.statement.userid);
    let columns = |Row {
                       band,
                       verdict,
                       reason,
                   }| {
        let (kind, candidate_ms) = band.candidate().unzip();
        (
            band.statement.dbid.into(),
            band.statement.userid.into(),
            band.statement.queryid,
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
    };
    let rows = rows().into_iter().flat_map(|(rows, _)| rows);
    TableIterator::new(Vec::from_iter(rows.filter(is_visible).map(columns)))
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
    let is_replaying = settings::scope() == Scope::Shared
        && shared::get().is_some_and(|shared| shared.pace.worker_pid.load(Relaxed) != 0);
    TableIterator::new(rows().map(|(rows, common)| {
        // A statement counts under the band that it used last.
        let mut rows = Vec::from_iter(&rows);
        rows.sort_by_key(|row| row.band.last_used_us);
        let latest: HashMap<_, _> = (rows.iter().map(|row| (row.band.statement, row))).collect();
        let count = |wanted| latest.values().filter(|row| row.verdict == wanted).count() as i64;
        (
            count(Verdict::Observed),
            count(Verdict::Learning),
            count(Verdict::Waiting) + count(Verdict::Recommended),
            count(Verdict::Trying),
            count(Verdict::Stock),
            count(Verdict::Adopted),
            latest.values().filter(|row| row.band.is_pinned).count() as i64,
            is_replaying.into(),
            common.trials as i64,
            common.evictions as i64,
            common.saved_ms / 1e3,
            common.lost_ms / 1e3,
        )
    }))
}
