//! `cvmtune.samples()`, from which `cvmtune evaluate` takes a workload that no log has.

use std::collections::HashMap;
use std::ffi::CString;

use cvmtune_model::guard::StatementId;
use cvmtune_model::replay::Replayable;
use pgrx::prelude::*;

use crate::{replay, sampler, server};

/// A sample's settings may hold secrets, so the SQL script keeps this from ordinary roles.
/// Only this database's samples are given, as the others' may be in another encoding.
#[pg_extern]
#[allow(clippy::type_complexity)]
fn cvmtune_samples() -> TableIterator<
    'static,
    (
        name!(userid, pg_sys::Oid),
        name!(queryid, i64),
        name!(sample, i32),
        name!(ms, f64),
        name!(kind, &'static str),
        name!(name, Option<Vec<u8>>),
        name!(typid, Option<pg_sys::Oid>),
        name!(value, Option<Vec<u8>>),
    ),
> {
    let (here, sees_all) = (server::statement_id(0, 0), server::may_read_all_stats());
    let is_visible =
        |id: &StatementId| id.dbid == here.dbid && (sees_all || id.userid == here.userid);
    let ids =
        sampler::store::with(|table| Vec::from_iter(table.slots.iter().flatten().map(|it| it.id)));
    let mut rows = Vec::new();
    // From 18 on several statements can have one query id, so their samples' numbers follow on.
    let mut numbered = HashMap::new();
    // The lock is taken for one statement at a time, so that no client waits long for it.
    for id in ids.into_iter().flatten().filter(is_visible) {
        let earlier: &mut i32 = numbered.entry((id.userid, id.queryid)).or_default();
        for (_, facts, bytes) in sampler::store::with(|table| table.samples(id)).unwrap_or_default()
        {
            let sample = Replayable::decode(&bytes).filter(replay::names_the_same_objects);
            let Some(Replayable {
                text,
                values,
                settings,
                ..
            }) = sample
            else {
                continue;
            };
            *earlier += 1;
            let mut add = |kind, name, typid, value: Option<CString>| {
                let value = value.map(CString::into_bytes);
                rows.push((
                    id.userid.into(),
                    id.queryid,
                    *earlier,
                    facts.ms,
                    kind,
                    name,
                    typid,
                    value,
                ));
            };
            add("query", None, None, Some(text));
            for value in values {
                add(
                    "parameter",
                    Some(value.number.to_string().into()),
                    Some(value.type_oid.into()),
                    value.text,
                );
            }
            for setting in settings {
                add(
                    "setting",
                    Some(setting.name.into()),
                    None,
                    Some(setting.value),
                );
            }
        }
    }
    TableIterator::new(rows)
}
