//! `cvmtune.samples()`, from which `cvmtune evaluate` takes a workload that no log has.

use std::collections::HashMap;
use std::ffi::CString;

use cvmtune_model::statement::Replayable;
use pgrx::prelude::*;

use crate::{server, worker};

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
    let dbid = server::statement_id(0, 0).dbid;
    let sampled = super::visible(|table, id| {
        (id.dbid == dbid).then(|| Some((id, table.summary(id)?.queryid(), table.samples(id))))?
    });
    let mut rows = Vec::new();
    // From 18 on several statements can have one query id, so their samples' numbers follow on.
    let mut numbered = HashMap::new();
    for (id, queryid, samples) in sampled {
        let earlier: &mut i32 = numbered.entry((id.userid, queryid)).or_default();
        // Those who ask for samples run them as they are.
        for (facts, bytes) in samples.into_iter().filter(|(facts, _)| !facts.call.writes) {
            let sample = Replayable::decode(&bytes).filter(worker::names_the_same_objects);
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
                    queryid,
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
