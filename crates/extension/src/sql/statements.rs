//! `cvmtune.statements`, and its totals in `cvmtune.guard`.

use std::sync::atomic::Ordering::Relaxed;

use cvmtune_model::statement::{Band, Kind, Note, Summary, Table, Verdict, waits_ms};
use pgrx::prelude::*;

use crate::{server, settings, shared, store, worker};

const WEEK_US: i64 = 7 * 86_400_000_000;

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
        name!(queryids, Vec<i64>),
        name!(pinned, bool),
        name!(candidate, Option<&'static str>),
        name!(bands, i64),
        name!(trials, i64),
        name!(searching, bool),
        name!(decided_at_us, Option<i64>),
        name!(last_used_us, Option<i64>),
        name!(queue_place, Option<i64>),
        name!(queue_ms, Option<f64>),
    ),
> {
    let holds = [false, true].map(worker::hold);
    let waits = waits_ms(store::read_each(Table::turn).collect());
    let row = |(statement, notes): (Summary, [Option<Vec<u8>>; Note::ALL.len()])| {
        let (verdict, reason) =
            statement.verdict(holds[usize::from(statement.is_requested)].as_deref())?;
        let [query, stock_plan, winning_plan, finding] =
            notes.map(|note| Some(server::in_this_encoding(note?.trim_ascii())));
        let wait = waits.get(&statement.id);
        let share = if statement.is_requested {
            1.0
        } else {
            settings::replay::cpu_share()
        };
        let band = statement.leading_band();
        let winner = band.and_then(Band::proved);
        let kept = (statement.keeps_costs() && winner.is_none()).then_some(Kind::Kept);
        let has_other_plans =
            winner.is_some() && !band.is_some_and(|it| statement.has_the_plans_of(it));
        Some((
            statement.id.dbid.into(),
            statement.id.userid.into(),
            statement.queryid(),
            query,
            verdict.as_str(),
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
            statement.bands.iter().filter_map(Band::proved).count() as i64,
            stock_plan.filter(|_| !has_other_plans),
            winning_plan.filter(|_| winner.is_some() && !has_other_plans),
            finding.or(statement.obstacle.map(|it| it.advice().into())),
            statement.queryids.clone(),
            statement.is_pinned(),
            (kept.or(band.and_then(Band::candidate).map(|(kind, _)| kind))).map(Kind::as_str),
            statement.bands.len() as i64,
            statement.trials as i64,
            statement.is_requested && statement.has_samples,
            band.and_then(|band| band.decided_at_us),
            statement.last_used_us(),
            wait.map(|(place, _)| *place as i64),
            wait.map(|(_, ms)| ms / share),
        ))
    };
    let found = super::visible(|table, id| {
        Some((table.summary(id)?, Note::ALL.map(|it| table.note(id, it))))
    });
    TableIterator::new(Vec::from_iter(found.filter_map(row)))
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
        name!(recommended, i64),
        name!(skipped, i64),
        name!(lost_winners, i64),
    ),
> {
    let hold = worker::hold(false);
    let since_us = store::now_us() - WEEK_US;
    let of = |it: Summary| {
        let verdict = it.verdict(hold.as_deref())?.0;
        Some((verdict, it.is_pinned(), it.misses_a_winner(since_us)))
    };
    let statements = Vec::from_iter(store::read_each(Table::summary).filter_map(of));
    let count = |wanted| {
        statements
            .iter()
            .filter(|(verdict, ..)| *verdict == wanted)
            .count() as i64
    };
    let is_replaying =
        shared::get().is_some_and(|shared| shared.pace.worker_pid.load(Relaxed) != 0);
    let totals = store::read(|Table { common, .. }| {
        (
            common.trials,
            common.evictions,
            common.saved_ms(),
            common.lost_ms,
        )
    });
    TableIterator::new(totals.map(|(trials, evictions, saved_ms, lost_ms)| {
        (
            count(Verdict::Observed),
            count(Verdict::Learning),
            count(Verdict::Waiting),
            count(Verdict::Trying),
            count(Verdict::Stock),
            count(Verdict::Adopted),
            statements
                .iter()
                .filter(|(_, is_pinned, _)| *is_pinned)
                .count() as i64,
            is_replaying.into(),
            trials as i64,
            evictions as i64,
            saved_ms / 1e3,
            lost_ms / 1e3,
            count(Verdict::Recommended),
            count(Verdict::Skipped),
            statements.iter().filter(|(.., is_lost)| *is_lost).count() as i64,
        )
    }))
}
