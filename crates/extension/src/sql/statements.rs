//! `cvmtune.statements`.

use cvmtune_model::guard::{Band, Verdict};
use cvmtune_model::replay::{Note, Statement};
use pgrx::prelude::*;

use crate::settings::Scope;
use crate::{guard, replay, sampler, server};

/// The byte strings are `text` in SQL, which has the same layout and may be in any encoding.
#[pg_extern]
#[allow(clippy::type_complexity)]
fn cvmtune_statements() -> TableIterator<
    'static,
    (
        name!(dbid, pg_sys::Oid),
        name!(userid, pg_sys::Oid),
        name!(queryid, i64),
        name!(query, Option<Vec<u8>>),
        name!(verdict, &'static str),
        name!(reason, String),
        name!(calls, i64),
        name!(total_ms, f64),
        name!(before_ms, Option<f64>),
        name!(after_ms, Option<f64>),
        name!(saved_ms, Option<f64>),
        name!(replay_ms, f64),
        name!(stock_ms, Option<f64>),
        name!(winner_ms, Option<f64>),
        name!(settings, Option<String>),
        name!(winners, i64),
        name!(stock_plan, Option<Vec<u8>>),
        name!(winning_plan, Option<Vec<u8>>),
        name!(finding, Option<Vec<u8>>),
    ),
> {
    let only_role = (!server::may_read_all_stats()).then(server::role);
    let is_visible = |it: &&Statement| only_role.is_none_or(|role| role == it.id.userid);
    let notes = [
        Note::Query,
        Note::StockPlan,
        Note::WinningPlan,
        Note::Finding,
    ];
    let found = sampler::store::with(|table| {
        let with_notes = |it: &Statement| {
            (
                *it,
                notes.map(|note| table.note(it.id, note).map(Vec::from)),
            )
        };
        Vec::from_iter(
            table
                .slots
                .iter()
                .flatten()
                .filter(is_visible)
                .map(with_notes),
        )
    });
    let hold = replay::hold();
    let row = |(statement, notes): (Statement, [Option<Vec<u8>>; 4])| {
        let [query, stock_plan, winning_plan, finding] =
            notes.map(|note| Some(server::in_this_encoding(note?.trim_ascii())));
        let (band, winners) = leading_band(&statement);
        let has_other_plans =
            band.is_some_and(|band| band.proved().is_some() && !is_noted(&statement, &band));
        let winner = band.as_ref().and_then(Band::proved);
        let (verdict, reason) = verdict(&statement, band.as_ref(), hold.as_deref());
        (
            statement.id.dbid.into(),
            statement.id.userid.into(),
            statement.id.queryid,
            query,
            verdict,
            reason,
            (statement.before.calls + statement.after.calls) as i64,
            statement.before.ms + statement.after.ms,
            statement.before.mean_ms(),
            statement.after.mean_ms(),
            statement.saved_ms(),
            statement.replay_ms,
            band.and_then(|band| band.stock_ms),
            winner.map(|winner| winner.ms),
            winner.map(|winner| winner.candidate.config.describe()),
            winners as i64,
            stock_plan.filter(|_| !has_other_plans),
            winning_plan.filter(|_| winner.is_some() && !has_other_plans),
            finding.filter(|_| winner.is_none()),
        )
    };
    TableIterator::new(Vec::from_iter(found.into_iter().flatten().map(row)))
}

fn is_noted(statement: &Statement, band: &Band) -> bool {
    (statement.noted_band).is_some_and(|stock| stock.is_like(&band.stock))
}

/// Returns the band that the DBA most needs to know of, and the number of bands with a winner.
fn leading_band(statement: &Statement) -> (Option<Band>, usize) {
    let rank = |band: &&Band| {
        let is_recommended = band.verdict() == Verdict::Recommended;
        let stock_us = band.stock_ms.map(|ms| (ms * 1e3) as u64);
        (
            is_recommended,
            band.proved().is_some(),
            is_noted(statement, band),
            stock_us,
        )
    };
    let found = guard::store::with(Scope::Shared, |table| {
        let settled = || table.bands(statement.id).filter(|band| band.is_settled());
        (
            settled().max_by_key(rank).copied(),
            settled().filter_map(Band::proved).count(),
        )
    });
    found.unwrap_or_default()
}

fn verdict(
    statement: &Statement,
    band: Option<&Band>,
    hold: Option<&str>,
) -> (&'static str, String) {
    match (band, statement.obstacle) {
        (band, Some((obstacle, _))) if band.and_then(Band::proved).is_none() => {
            ("skipped", obstacle.describe())
        }
        (Some(band), _) => (band.verdict().as_str(), band.reason().into()),
        (None, _) => {
            let (verdict, reason) = progress(statement, hold);
            (verdict.as_str(), reason)
        }
    }
}

/// How far a statement that has no verdict has come.
pub(super) fn progress(statement: &Statement, hold: Option<&str>) -> (Verdict, String) {
    match (statement.obstacle, hold) {
        (Some((obstacle, _)), _) => (Verdict::Stock, obstacle.describe()),
        _ if !statement.has_samples() => (Verdict::Learning, "it has no sample yet".into()),
        (_, Some(hold)) => (Verdict::Waiting, hold.into()),
        (_, None) => (
            Verdict::Trying,
            "its samples are being replayed, or are next in turn".into(),
        ),
    }
}
