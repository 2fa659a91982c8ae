//! The functions that change verdicts. The SQL script keeps them from ordinary roles.

use std::sync::atomic::Ordering::Relaxed;

use cvmtune_model::statement::{Archive, Band, StatementId, Table, steps_to_follow};
use pgrx::JsonB;
use pgrx::prelude::*;

use super::refuse;
use crate::store::{self, file};
use crate::{server, shared};

#[pg_extern]
fn cvmtune_pin(queryid: Option<i64>, plan: Option<&[u8]>, role: Option<pg_sys::Oid>) -> i64 {
    let to_stock = match plan.map(<[u8]>::to_ascii_lowercase).as_deref() {
        Some(b"current") => false,
        Some(b"stock") => true,
        _ => refuse("the plan to pin must be 'current' or 'stock'"),
    };
    let chosen = named(queryid, role);
    change_and_save(|table| table.pin_all(|id| chosen.contains(id), to_stock))
}

#[pg_extern]
fn cvmtune_unpin(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let chosen = named(queryid, role);
    change_and_save(|table| table.unpin_all(|id| chosen.contains(id)))
}

#[pg_extern]
fn cvmtune_accept(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let chosen = named(queryid, role);
    let awaits = |band: &Band| band.awaits_acceptance() && chosen.contains(&band.statement);
    change_and_save(|table| table.update_all(awaits, Band::accept))
}

#[pg_extern]
fn cvmtune_undo(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let chosen = named(queryid, role);
    let is_accepted = |band: &Band| band.can_be_undone() && chosen.contains(&band.statement);
    change_and_save(|table| table.update_all(is_accepted, Band::undo))
}

#[pg_extern]
fn cvmtune_reset(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let chosen = queryid.map(|_| named(queryid, role));
    let is_chosen =
        |id: &StatementId| is_of(role, id) && chosen.as_ref().is_none_or(|it| it.contains(id));
    change_and_save(|table| table.remove_all(is_chosen))
}

#[pg_extern]
fn cvmtune_search(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> i64 {
    let chosen = named(queryid, role);
    let count = change(|table| {
        chosen
            .iter()
            .filter_map(|&id| table.request_search(id))
            .count()
    });
    if let Some(shared) = shared::get().filter(|_| count > 0) {
        shared.pace.has_a_request.store(true, Relaxed);
    }
    count
}

#[pg_extern]
fn cvmtune_apply(
    queryid: Option<i64>,
    role: Option<pg_sys::Oid>,
    to_role: Option<pg_sys::Oid>,
    to_queryid: Option<i64>,
) -> i64 {
    let chosen = named(queryid, role).into_iter();
    change_and_save(|table| {
        chosen
            .map(|id| table.apply(id, to_role.map_or(id.userid, u32::from), to_queryid))
            .sum()
    })
}

#[pg_extern]
fn cvmtune_export() -> Option<JsonB> {
    store::marks().unwrap_or_else(|| not_preloaded());
    serde_json::to_value(file::archive()).ok().map(JsonB)
}

#[pg_extern]
fn cvmtune_import(json: JsonB) -> i64 {
    let bands = Archive::parse(json.0.to_string().as_bytes())
        .and_then(|archive| archive.bands(server::MAJOR));
    let mut bands =
        bands.unwrap_or_else(|why| refuse(format!("no verdict was imported, as {why}")));
    bands.retain(|band| !read(|table| table.has(band.statement, Band::is_undone)));
    // Insert the bands one at a time, so that no query waits long for the lock.
    let count = (bands.into_iter())
        .map(|band| change(|table| table.insert(band).into()))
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
    store::marks().unwrap_or_else(|| not_preloaded());
    let own = store::read_each(|table, id| Some(table.summary(id)?.bands)).flatten();
    let steps = steps_to_follow(&Vec::from_iter(own.filter(Band::is_settled)), &primarys);
    // The steps are taken one at a time, so that no query waits long for the lock.
    let count = (steps.into_iter())
        .map(|step| change(|table| table.take_step(step).into()))
        .sum();
    save();
    count
}

#[pg_extern]
fn cvmtune_verdict_changes() -> i64 {
    read(|table| table.common.changes as i64)
}

/// The script of 0.1.0, which every installation starts from, names this function and the next.
#[pg_extern]
fn cvmtune_last_plan() {
    refuse(
        "this function is gone; run ALTER EXTENSION cvmtune UPDATE, and use cvmtune tune --apply",
    )
}

#[pg_extern]
fn cvmtune_adopt() {
    cvmtune_last_plan();
}

/// The statements of the current database that have run under the query id.
fn named(queryid: Option<i64>, role: Option<pg_sys::Oid>) -> Vec<StatementId> {
    let queryid =
        queryid.unwrap_or_else(|| refuse("the query id is null; take it from cvmtune.statements"));
    let dbid = server::statement_id(0, 0).dbid;
    let mut named = read(|table| table.named(dbid, queryid));
    named.retain(|id| is_of(role, id));
    named
}

fn is_of(role: Option<pg_sys::Oid>, statement: &StatementId) -> bool {
    role.is_none_or(|role| u32::from(role) == statement.userid)
}

fn read<T>(work: impl FnOnce(&Table) -> T) -> T {
    store::read(work).unwrap_or_else(|| not_preloaded())
}

fn change(work: impl FnOnce(&mut Table) -> usize) -> i64 {
    store::write(work).unwrap_or_else(|| not_preloaded()) as i64
}

fn change_and_save(work: impl FnOnce(&mut Table) -> usize) -> i64 {
    let count = change(work);
    save();
    count
}

/// The change is not taken back if this fails, as a full disk must not keep a bad plan running.
pub(super) fn save() {
    if file::has_unsaved_changes()
        && let Err(error) = file::save()
    {
        ereport!(
            ERROR,
            PgSqlErrorCode::ERRCODE_IO_ERROR,
            format!(
                "the change is in force, but a restart would lose it, as {} cannot be written: {error}; it is saved within seconds once that is mended",
                file::VERDICTS
            )
        );
    }
}

pub(super) fn not_preloaded() -> ! {
    ereport!(
        ERROR,
        PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
        "there are no verdicts, as cvmtune is not in shared_preload_libraries; add it at the end of that list, and restart"
    );
}
