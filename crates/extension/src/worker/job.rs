//! One worker's job: to search or check each band of one statement, and store what it finds.

// The only `unsafe` here is the entry point's `no_mangle`.
#![allow(unsafe_code)]

use cvmtune_model::guard::{Band, PlanFingerprint, Reason, StatementId, Verdict, Winner};
use cvmtune_model::replay::{Note, Search};
use pgrx::bgworkers::BackgroundWorker;
use pgrx::{pg_guard, pg_sys};

use super::launcher::Order;
use super::replayer::Samples;
use super::transaction::{self, Stop};
use crate::guard::{self, now_us};
use crate::sampler::store;
use crate::settings::Scope;

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn cvmtune_replay_main(_argument: pg_sys::Datum) {
    let Some(Order(statement, user)) = Order::from_text(BackgroundWorker::get_extra()) else {
        return;
    };
    transaction::connect(statement, user);
    let mut taken = store::with(|table| table.take_for_replay(statement)).unwrap_or_default();
    // Another user's sample must not run on this connection.
    taken.retain(|(_, sample, _)| sample.call.session_user == user);
    let mut check_ms = 0.0;
    let judged = Samples::prepare(statement, &taken).and_then(|mut samples| {
        for (stock, members) in samples.bands() {
            let was_settled = judge(&mut samples, stock, &members)?;
            let (trials, spent_ms) = samples.take_cost();
            update(statement, stock, |band| {
                band.trials += trials;
                band.lost_ms += spent_ms;
            });
            check_ms += if was_settled { spent_ms } else { 0.0 };
        }
        Ok(())
    });
    let has_a_winner = verdicts(|table| table.bands(statement).any(|it| it.proved().is_some()));
    store::with(|table| {
        match judged {
            Ok(()) => table.finish_replay(statement, &taken, check_ms, now_us()),
            Err(Stop::Obstacle(obstacle)) => table.obstruct(statement, obstacle, now_us()),
            // The launcher starts it again.
            Err(Stop::Later) => {}
        }
        table
            .get_mut(statement)
            .map(|it| it.has_a_winner = has_a_winner)
    });
}

/// Returns whether the band had a verdict already.
fn judge(samples: &mut Samples, stock: PlanFingerprint, members: &[usize]) -> Result<bool, Stop> {
    let statement = samples.statement;
    migrate(samples, stock, members)?;
    let (held, may_change) = verdicts(|table| {
        (
            table.band(statement, &stock).copied(),
            table.may_gain_a_verdict(statement, &stock),
        )
    });
    let held = held.filter(Band::is_settled);
    let has_lost_its_plan = held.as_ref().is_some_and(Band::has_lost_its_plan);
    let is_all_due = held.is_none_or(|band| band.verdict() == Verdict::Waiting);
    let (mut leads, mut searched): (Vec<_>, Vec<_>) = members
        .iter()
        .partition(|&&at| is_all_due || samples.is_new(at));
    if !(may_change || has_lost_its_plan) || leads.is_empty() {
        return Ok(true);
    }
    if let Some(Winner {
        candidate: winner, ..
    }) = held.as_ref().and_then(Band::proved)
    {
        let slowest_ms = samples.live_ms(leads[0]);
        let mut search = Search {
            replayer: samples,
            samples: members,
        };
        let fault = search.check(winner, &leads)?;
        let stock_expressions = samples.stock_expressions(leads[0]);
        // The DBA may have put another plan in its place meanwhile.
        update(statement, stock, |band| {
            if band.proved().map(|it| it.candidate.config) == Some(winner.config) {
                band.note_check(fault, slowest_ms, now_us());
                band.note_expressions(stock_expressions);
            }
        });
        if fault.is_none_or(Reason::needs_acceptance) {
            if !has_note(statement, Note::WinningPlan) {
                samples.note_plans(leads[0], &winner.config)?;
            }
            return Ok(true);
        }
        (leads, searched) = (members.into(), Vec::new());
    }

    let basis = samples.basis(leads[0]);
    leads.retain(|&at| samples.is_a_client_s(at));
    let outcome = Search {
        replayer: samples,
        samples: members,
    }
    .find(&leads, &searched, basis.as_ref())?;
    match outcome.winner {
        Some(winner) => samples.note_plans(outcome.sample, &winner.candidate.config)?,
        None if !has_note(statement, Note::StockPlan) => samples.note_finding(outcome.sample)?,
        None => {}
    }
    let calls = store::with(|table| Some(table.get(statement)?.before.calls));
    verdicts(|table| {
        let is_the_first = !table.bands(statement).any(Band::is_settled);
        let consent = table.consent_to_adopt(statement, samples.consent(outcome.sample));
        table.update_or_add(statement, stock, now_us(), |band| {
            if !band.is_settled() {
                // Until now the views have shown the statement's own count.
                band.runs = calls.flatten().filter(|_| is_the_first).unwrap_or(0);
                band.stock = stock;
            }
            band.note_search(&outcome, consent, now_us());
        })
    });
    Ok(held.is_some())
}

/// Plans a winner that an earlier release has stored, under today's formulas.
fn migrate(samples: &mut Samples, stock: PlanFingerprint, members: &[usize]) -> Result<(), Stop> {
    let statement = samples.statement;
    let stored = verdicts(|table| table.band(statement, &stock)?.winner_to_migrate().copied());
    let mut search = Search {
        replayer: samples,
        samples: members,
    };
    if let Some(winner) = stored
        && let Some(is_still_planned) = search.is_still_planned(&winner)?
    {
        update(statement, stock, |band| {
            band.note_migration(is_still_planned, now_us())
        });
    }
    Ok(())
}

fn verdicts<T: Default>(work: impl FnOnce(&mut cvmtune_model::guard::Table) -> T) -> T {
    guard::store::with(Scope::Shared, work).unwrap_or_default()
}

fn update(statement: StatementId, stock: PlanFingerprint, change: impl FnOnce(&mut Band)) {
    verdicts(|table| table.update(statement, &stock, change));
}

fn has_note(statement: StatementId, note: Note) -> bool {
    store::with(|table| table.note(statement, note).is_some()) == Some(true)
}
