//! The functions that change verdicts. The SQL script keeps them from ordinary roles.

use cvmtune_model::guard::{Archive, Band, StatementId, Table, steps_to_follow};
use pgrx::JsonB;
use pgrx::prelude::*;

use super::refuse;
use crate::guard::{file, now_us, store};
use crate::planner::LastPlan;
use crate::settings::{self, Scope};
use crate::{sampler, server};

#[pg_extern]
fn cvmtune_pin(queryid: Option<i64>, plan: Option<&[u8]>, role: Option<pg_sys::Oid>) -> i64 {
    let to_stock = match plan.map(<[u8]>::to_ascii_lowercase).as_deref() {
        Some(b"current") => false,
        Some(b"stock") => true,
        _ => refuse("the plan to pin must be 'current' or 'stock'"),
    };
    let (is_chosen, now_us) = (chosen(Some(required(queryid)), role), now_us());
    let sampled = sampler::store::with(|table| {
        let chosen = table.slots.iter().flatten().filter(|it| is_chosen(&it.id));
        Vec::from_iter(chosen.map(|statement| (statement.id, statement.latest.0)))
    });
    let sampled = (sampled.filter(|_| settings::scope() == Scope::Shared)).unwrap_or_default();
    change_and_save(|table| {
        // A statement that is still being searched has no band to hold the pin.
        for (statement, stock) in sampled {
            if table.bands(statement).next().is_none() {
                table.update_or_add(statement, stock, now_us, |_| ());
            }
        }
        table.update_all(
            |band| is_chosen(&band.statement),
            |band| band.pin(to_stock, now_us),
        )
    })
}

#[pg_extern]
fn cvmtune_unpin(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let is_chosen = chosen(Some(required(queryid)), role);
    let count = change(|table| table.unpin_all(|band| is_chosen(&band.statement)));
    if count > 0 {
        forget_samples(is_chosen);
    }
    save();
    count
}

#[pg_extern]
fn cvmtune_accept(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let is_chosen = chosen(Some(required(queryid)), role);
    let awaits = |band: &Band| band.awaits_acceptance() && is_chosen(&band.statement);
    change_and_save(|table| table.update_all(awaits, Band::accept))
}

#[pg_extern]
fn cvmtune_undo(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let is_chosen = chosen(Some(required(queryid)), role);
    let is_accepted = |band: &Band| band.can_be_undone() && is_chosen(&band.statement);
    change_and_save(|table| table.update_all(is_accepted, Band::undo))
}

#[pg_extern]
fn cvmtune_reset(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let is_chosen = chosen(queryid, role);
    forget_samples(&is_chosen);
    change_and_save(|table| table.remove_all(|band| is_chosen(&band.statement)))
}

/// The statements are then sampled and searched anew.
fn forget_samples(is_chosen: impl Fn(&StatementId) -> bool) {
    if settings::scope() == Scope::Shared {
        sampler::store::with(|statements| statements.forget_all(is_chosen));
    }
}

#[pg_extern]
fn cvmtune_export() -> Option<JsonB> {
    serde_json::to_value(file::archive(settings::scope()).unwrap_or_else(|| not_preloaded()))
        .ok()
        .map(JsonB)
}

#[pg_extern]
fn cvmtune_import(json: JsonB) -> i64 {
    let bands = Archive::parse(json.0.to_string().as_bytes())
        .and_then(|archive| archive.bands(server::MAJOR));
    let (mut bands, now_us) = (
        bands.unwrap_or_else(|why| refuse(format!("no verdict was imported, as {why}"))),
        now_us(),
    );
    bands.retain(|band| change(|table| table.is_undone(band.statement).into()) == 0);
    // Insert the bands one at a time, so that no query waits long for the lock.
    let count = (bands.into_iter())
        .map(|band| change(|table| table.insert(band, now_us).into()))
        .sum();
    save();
    count
}

#[pg_extern]
fn cvmtune_follow(json: JsonB) -> i64 {
    let fail = |why| -> ! { refuse(format!("no verdict was copied, as {why}")) };
    if !server::is_in_recovery() {
        fail("this server is not a standby".into());
    }
    let archive = Archive::parse(json.0.to_string().as_bytes()).unwrap_or_else(|why| fail(why));
    if archive.system_identifier != server::system_identifier() {
        fail("they are another cluster's".into());
    }
    let primarys = archive.bands(server::MAJOR).unwrap_or_else(|why| fail(why));
    let own = store::with(settings::scope(), |table| {
        Vec::from_iter(
            table
                .slots
                .iter()
                .flatten()
                .copied()
                .filter(Band::is_settled),
        )
    });
    let (steps, now_us) = (
        steps_to_follow(&own.unwrap_or_else(|| not_preloaded()), &primarys),
        now_us(),
    );
    // The steps are taken one at a time, so that no query waits long for the lock.
    let count = (steps.into_iter())
        .map(|step| change(|table| table.take_step(step, now_us).into()))
        .sum();
    save();
    count
}

#[pg_extern]
fn cvmtune_verdict_changes() -> i64 {
    change(|table| table.common.changes as usize)
}

#[pg_extern]
fn cvmtune_last_plan() -> Option<JsonB> {
    serde_json::to_value(LastPlan::take()?).ok().map(JsonB)
}

#[pg_extern]
fn cvmtune_adopt(json: JsonB, stock_ms: f64, candidate_ms: f64, role: pg_sys::Oid) -> bool {
    let plan: LastPlan = serde_json::from_value(json.0).unwrap_or_else(|error| {
        refuse(format!(
            "the plan is not what cvmtune.last_plan() gives ({error})"
        ))
    });
    if plan.queryid == 0 {
        refuse("the plan has no query id; set compute_query_id to auto or on");
    }
    if !(0.0 < candidate_ms && candidate_ms < stock_ms) {
        refuse("candidate_ms must be above 0 and below stock_ms");
    }
    let (statement, now_us) = (
        StatementId {
            userid: role.into(),
            ..server::statement_id(plan.queryid, plan.relations)
        },
        now_us(),
    );
    let record = plan
        .as_winner(statement, [stock_ms, candidate_ms], now_us)
        .unwrap_or_else(|| refuse("the plan is the stock plan"));
    let band = record.to_band().unwrap_or_else(|why| refuse(why));
    change_and_save(|table| (!table.is_undone(statement) && table.insert(band, now_us)).into()) > 0
}

fn required(queryid: Option<i64>) -> i64 {
    queryid.unwrap_or_else(|| refuse("the query id is null; take it from cvmtune.queries"))
}

/// Returns a filter for statements. A query id matches only in the current database.
fn chosen(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> impl Fn(&StatementId) -> bool {
    let here = queryid.map(|queryid| server::statement_id(queryid, 0));
    move |statement| {
        here.is_none_or(|here| (here.dbid, here.queryid) == (statement.dbid, statement.queryid))
            && role.is_none_or(|role| u32::from(role) == statement.userid)
    }
}

fn change(work: impl FnOnce(&mut Table) -> usize) -> i64 {
    store::with(settings::scope(), work).unwrap_or_else(|| not_preloaded()) as i64
}

fn change_and_save(work: impl FnOnce(&mut Table) -> usize) -> i64 {
    let count = change(work);
    save();
    count
}

/// The change is not taken back if this fails, as a full disk must not keep a bad plan running.
fn save() {
    if settings::scope() == Scope::Shared
        && file::has_unsaved_changes()
        && let Err(error) = file::save()
    {
        ereport!(
            ERROR,
            PgSqlErrorCode::ERRCODE_IO_ERROR,
            format!(
                "the change is in force, but a restart would lose it, as {} cannot be written: {error}; it is saved within seconds once that is mended",
                file::PATH
            )
        );
    }
}

fn not_preloaded() -> ! {
    ereport!(
        ERROR,
        PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
        "there are no verdicts, as cvmtune is not in shared_preload_libraries; add it at the end of that list, and restart"
    );
}
