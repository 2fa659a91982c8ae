//! One worker's job: to search or check each band of one statement, and store what it finds.

// The only `unsafe` here is the entry points' `no_mangle`.
#![allow(unsafe_code)]

use cvmtune_model::search::{Depth, Search};
use cvmtune_model::statement::{
    Band, Note, Obstacle, Outcome, PlanFingerprint, Reason, StatementId, Table, Verdict, Winner,
};
use pgrx::bgworkers::BackgroundWorker;
use pgrx::{pg_guard, pg_sys};

use super::finding::{self, Means};
use super::launcher::Order;
use super::proof;
use super::replayer::Samples;
use super::transaction::{self, Stop};
use crate::settings;
use crate::store::{self, now_us};

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn cvmtune_replay_main(_argument: pg_sys::Datum) {
    if let Some(Order(statement, user)) = begin() {
        replay(statement, user);
    }
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn cvmtune_proof_main(_argument: pg_sys::Datum) {
    if let Some(Order(statement, user)) = begin() {
        proof::check(statement.dbid, user);
    }
}

fn begin() -> Option<Order> {
    let order = Order::from_text(BackgroundWorker::get_extra())
        .filter(|_| transaction::claim_the_turn())?;
    transaction::connect(order.0, order.1);
    Some(order)
}

fn replay(statement: StatementId, user: u32) {
    let mut taken = store::write(|table| table.take_for_replay(statement)).unwrap_or_default();
    // Another user's sample must not run on this connection.
    taken.retain(|(sample, _)| sample.call.session_user == user);
    let (mut check_ms, mut deferred) = (0.0, Vec::new());
    let judged = Samples::prepare(statement, &taken).and_then(|mut samples| {
        note_lost_winners(&samples);
        for (stock, members) in samples.bands() {
            let judged = judge(&mut samples, stock, &members)?;
            deferred.extend((judged == Judged::Deferred).then_some(stock));
            let (trials, spent_ms) = samples.take_cost();
            update(statement, stock, |band| {
                band.trials += trials;
                band.lost_ms += spent_ms;
            });
            check_ms += if judged == Judged::Checked {
                spent_ms
            } else {
                0.0
            };
        }
        match samples.lack_the_clients_plans() {
            true => Err(Stop::Obstacle(Obstacle::OtherPlan)),
            false => Ok(()),
        }
    });
    match judged {
        Ok(()) => store::write(|table| {
            taken.retain(|(sample, _)| !deferred.iter().any(|it| it.is_like(&sample.stock)));
            table.finish_replay(statement, &taken, check_ms)?;
            (!deferred.is_empty()).then(|| table.defer(statement))?
        }),
        Err(Stop::Obstacle(obstacle)) => {
            finding::note_of_unreplayable(statement, &taken, obstacle);
            store::write(|table| table.obstruct(statement, obstacle))
        }
        // The launcher starts it again.
        Err(Stop::Disturbed | Stop::Later) => store::write(|table| table.put_off_replay(statement)),
    };
}

#[derive(PartialEq)]
enum Judged {
    /// The band had a verdict already.
    Checked,
    Searched,
    /// A first look has found nothing, and the deep search waits for its turn.
    Deferred,
}

fn judge(samples: &mut Samples, stock: PlanFingerprint, members: &[usize]) -> Result<Judged, Stop> {
    let statement = samples.statement;
    plan_again(samples, stock, members)?;
    let (held, may_change) = read(|table| {
        (
            table.band(statement, &stock),
            table.may_gain_a_verdict(statement, &stock),
        )
    });
    let held = held.filter(Band::is_settled);
    let has_lost_its_plan = held.as_ref().is_some_and(Band::has_lost_its_plan);
    let is_all_due = held.is_none_or(|band| band.verdict() == Verdict::Waiting);
    let (mut leads, mut searched): (Vec<_>, Vec<_>) = members
        .iter()
        .partition(|&&at| is_all_due || samples.is_new(at));
    if !(may_change || has_lost_its_plan) || leads.is_empty() || rests(statement, stock) {
        return Ok(Judged::Checked);
    }
    if let Some(Winner {
        candidate: winner, ..
    }) = held.as_ref().and_then(Band::proved)
    {
        let mut search = Search {
            replayer: samples,
            samples: members,
        };
        let check = search.check(winner, &leads)?;
        let slowest = samples.slowest(
            &leads,
            read(|table| table.band(statement, &stock)?.alarm_ms()),
        );
        let stock_expressions = samples.stock_expressions(leads[0]);
        // The DBA may have put another plan in its place meanwhile.
        update(statement, stock, |band| {
            if band.proved().map(|it| it.candidate.config) == Some(winner.config) {
                band.note_check(check, slowest, now_us());
                band.note_expressions(stock_expressions);
            }
        });
        let after = read(|table| table.band(statement, &stock));
        if after.is_some_and(|band| band.is_refuted()) && check.objection != Some(Reason::Failed) {
            return Ok(Judged::Checked);
        }
        if after.is_some_and(|band| band.proved().is_some()) {
            if !has_note(statement, Note::WinningPlan) {
                samples.note_plans(leads[0], &winner.config)?;
            }
            return Ok(Judged::Checked);
        }
        (leads, searched) = (members.into(), Vec::new());
    }

    leads.retain(|&at| samples.is_a_client_s(at));
    let judged = held.map_or(Judged::Searched, |_| Judged::Checked);
    let Some(&lead) = leads.first() else {
        return Ok(judged);
    };
    let Some(mut outcome) = search(samples, members, [&leads, &searched], held.is_none())? else {
        if !has_note(statement, Note::Finding) {
            finding::note(samples, lead, Means::Estimates)?;
        }
        return Ok(Judged::Deferred);
    };
    // A replay reads all rows. Clients that mostly stop early may wait longer for a winner's first ones.
    let clients_ms = read(|table| table.stock_runs(statement, &stock).0.mean_ms());
    if samples.is_fetched_in_batches(outcome.sample)
        && (outcome
            .winner
            .take_if(|it| clients_ms.is_some_and(|ms| ms < it.ms)))
        .is_some()
    {
        outcome.reason = Reason::SlowerOnASample;
    }
    let lacks_a_plan = !has_note(statement, Note::StockPlan);
    match outcome.winner {
        // The search has counted the rows of some plan, or else that is not allowed.
        Some(winner) => {
            finding::note(samples, outcome.sample, Means::Estimates)?;
            samples.note_plans(outcome.sample, &winner.candidate.config)?;
        }
        None if lacks_a_plan => {
            finding::note(samples, outcome.sample, Means::Run)?;
            // This comes last, as it tells a later job that there is nothing left to find.
            samples.note_plan(outcome.sample, Note::StockPlan, None)?;
        }
        None => {}
    }
    let consent = samples.consent(outcome.sample);
    store::write(|table| table.note_search(statement, stock, &outcome, consent));
    Ok(judged)
}

/// What has won in another tenant's schema is tried first, and spares the search if it wins here too.
fn search(
    samples: &mut Samples,
    members: &[usize],
    [leads, searched]: [&[usize]; 2],
    is_the_first: bool,
) -> Result<Option<Outcome>, Stop> {
    let (statement, lead) = (
        samples.statement,
        leads.first().copied().unwrap_or_default(),
    );
    if samples.is_mostly_planning(lead)? {
        return Ok(Some(Outcome::without_a_winner(
            lead,
            Reason::MostlyPlanning,
        )));
    }
    samples.learn_what_has_won();
    let live_costs = samples.live_costs(lead);
    let (twins, depth) = match is_the_first {
        true => read(|table| {
            let twins = table.winner_of_a_twin(statement);
            (
                twins.filter(|_| !table.is_requested(statement)),
                table.depth_for(statement),
            )
        }),
        false => (None, Depth::Whole),
    };
    let mut search = Search {
        replayer: samples,
        samples: members,
    };
    if let Some(config) = twins.filter(|_| depth != Depth::AfterALook)
        && let Some(outcome) = search.try_first(lead, config)?
    {
        return Ok(Some(outcome));
    }
    search.find([leads, searched], live_costs.as_ref(), depth)
}

/// A search would only find again what the clients have refuted, so it waits for new data.
fn rests(statement: StatementId, stock: PlanFingerprint) -> bool {
    let since_us = now_us() - settings::trial_limits().reopen_after.as_micros() as i64;
    let is_recent = |band: Band| band.is_refuted() && band.decided_at_us > Some(since_us);
    read(|table| {
        table.band(statement, &stock).is_some_and(is_recent) && !table.is_requested(statement)
    })
}

/// A winner runs only in place of the stock plan that it has beaten.
fn note_lost_winners(samples: &Samples) {
    let bands = read(|table| table.summary(samples.statement)).map(|it| it.bands);
    for band in bands
        .into_iter()
        .flatten()
        .filter(|it| samples.have_left(&it.stock))
    {
        update(samples.statement, band.stock, |band| {
            band.note_planning(false)
        });
    }
}

/// Plans a winner that no check will: a pinned one, or one that an earlier release has stored.
fn plan_again(
    samples: &mut Samples,
    stock: PlanFingerprint,
    members: &[usize],
) -> Result<(), Stop> {
    let statement = samples.statement;
    let band = read(|table| table.band(statement, &stock))
        .filter(|band| band.is_pinned || band.winner_to_migrate().is_some());
    let mut search = Search {
        replayer: samples,
        samples: members,
    };
    if let Some(winner) = band.as_ref().and_then(Band::proved)
        && let Some(is_planned) = search.is_still_planned(&winner.candidate)?
    {
        update(statement, stock, |band| {
            band.note_migration(is_planned, now_us());
            band.note_planning(is_planned);
        });
    }
    Ok(())
}

fn read<T: Default>(work: impl FnOnce(&Table) -> T) -> T {
    store::read(work).unwrap_or_default()
}

fn update(statement: StatementId, stock: PlanFingerprint, change: impl FnOnce(&mut Band)) {
    store::write(|table| table.update(statement, &stock, change));
}

fn has_note(statement: StatementId, note: Note) -> bool {
    read(|table| table.note(statement, note).is_some())
}
