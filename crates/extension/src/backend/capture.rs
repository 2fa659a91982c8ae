//! Takes a sample of a statement that the executor has started.

#![allow(unsafe_code)]

use std::ffi::CStr;

use cvmtune_model::search::constants;
use cvmtune_model::statement::StatementId;
use cvmtune_model::statement::{
    Call, CountedRun, Measured, Note, Obstacle, Replayable, SAMPLE_BYTES, Value,
};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid, ParamExternData, ParamListInfo, QueryDesc};

use super::texts::{self, Key, Text};
use crate::planner::{Plan, identity};
use crate::server::errors::{self, Attempt, Raised};
use crate::server::executor::writes;
use crate::server::{self, session};
use crate::{settings, store};

pub enum Captured {
    /// With the text that others may see.
    Sample(Call, Vec<u8>, Vec<u8>),
    /// This run gives no sample, though a later one may.
    Nothing,
    Obstacle(Obstacle),
}

impl Captured {
    /// `source` gives the statement's text, for an obstacle.
    pub fn keep(
        self,
        statement: StatementId,
        counted: &CountedRun,
        measured: Measured,
        source: impl FnOnce() -> Vec<u8>,
    ) {
        match self {
            Self::Nothing => None,
            Self::Sample(call, bytes, text) => store::write(|table| {
                table.keep(statement, counted, (call, measured), &bytes)?;
                table.set_note(statement, Note::Query, &text)
            }),
            Self::Obstacle(obstacle) => {
                let text = shown(&source());
                store::write(|table| {
                    table.obstruct(statement, obstacle);
                    table.set_note(statement, Note::Query, &text)
                })
            }
        };
    }
}

/// The statement's text without its constants.
fn shown(sql: &[u8]) -> Vec<u8> {
    // A note keeps less than this, and a text may have megabytes.
    constants::hide_in_statement(
        sql.get(..SAMPLE_BYTES).unwrap_or(sql),
        server::has_string_escapes(),
    )
}

/// An error here must not reach the client, so it becomes an obstacle.
///
/// # Safety
/// `query` has been started and not ended, and no error is in flight.
pub unsafe fn capture(
    statement: StatementId,
    query: &QueryDesc,
    count: u64,
) -> Result<Captured, Raised> {
    // SAFETY: the caller's promise. The executor's own memory takes what is allocated here.
    unsafe {
        let plan = &*query.plannedstmt;
        let reads_a_table = || {
            Plan::new(query.plannedstmt)
                .scanned()
                .iter()
                .any(|it| !it.is_empty())
        };
        if plan.hasModifyingCTE || writes(plan) && !reads_a_table() {
            return Ok(Captured::Obstacle(Obstacle::Writes));
        }
        let source = CStr::from_ptr(query.sourceText);
        let text = match texts::find(Key::new(statement, source, plan.stmt_location)) {
            None => return Ok(Captured::Nothing),
            Some(Err(obstacle)) => return Ok(Captured::Obstacle(obstacle)),
            Some(Ok(text)) => text,
        };
        let carried = identity::carried(plan);
        let call = Call {
            session_user: pg_sys::GetSessionUserId().into(),
            consent: settings::consent().unwrap_or_default(),
            is_in_a_definer: pg_sys::InLocalUserIdChange(),
            is_uncached: carried.is_in_a_command
                || server::MAJOR < 18
                    && (*query.dest).mydest == pg_sys::CommandDest::DestSQLFunction,
            row_limit: count,
            timeout_ms: server::statement_timeout().map(store::ms),
            cursor_options: carried.cursor_options,
            writes: writes(plan),
        };
        let encoded = errors::attempt(|| {
            pg_sys::CurrentMemoryContext = (*query.estate).es_query_cxt;
            session::with_own_work_mem(|| Ok(encode(&text, query.params)))
        });
        Ok(match encoded? {
            Attempt::Done(Ok(None)) => Captured::Nothing,
            Attempt::Done(Ok(Some(bytes))) => {
                let command = text.command.unwrap_or_default().as_bytes();
                Captured::Sample(call, bytes, [command, &shown(text.sql.as_bytes())].concat())
            }
            Attempt::Done(Err(obstacle)) => Captured::Obstacle(obstacle),
            Attempt::Failed(_) => Captured::Obstacle(Obstacle::Unprintable),
        })
    }
}

/// Returns `None` if the text was printed for the same statement with other types.
///
/// # Safety
/// `values` are those of a running statement, or null.
unsafe fn encode(text: &Text, values: ParamListInfo) -> Result<Option<Vec<u8>>, Obstacle> {
    // SAFETY: the caller's promise.
    let each = |(&number, &type_oid): (&i32, &Oid)| unsafe { value(values, number, type_oid) };
    let Some(values) = text.parameters.iter().map(each).collect::<Result<_, _>>()? else {
        return Ok(None);
    };
    let replayable = Replayable {
        text: text.sql.clone(),
        objects: text.objects,
        values,
        settings: session::own_settings(),
    };
    replayable.encode().map(Some).ok_or(Obstacle::TooLarge)
}

/// # Safety
/// As for [`encode`].
unsafe fn value(
    values: ParamListInfo,
    number: i32,
    type_oid: Oid,
) -> Result<Option<Value>, Obstacle> {
    if [pg_sys::RECORDOID, pg_sys::RECORDARRAYOID].contains(&type_oid) {
        return Err(Obstacle::Untyped);
    }
    let mut workspace = ParamExternData::default();
    // SAFETY: the steps by which the executor fetches a parameter, within the list's bounds.
    unsafe {
        let list = (values.as_ref())
            .filter(|list| (1..=list.numParams).contains(&number))
            .ok_or(Obstacle::Unprintable)?;
        let found = match list.paramFetch {
            Some(fetch) => *pg_guard_ffi_boundary(|| fetch(values, number, true, &mut workspace)),
            None => *list.params.as_ptr().add(number as usize - 1),
        };
        if found.ptype != type_oid {
            return Ok(None);
        }
        let (mut output, mut is_varlena) = (Oid::INVALID, false);
        pg_sys::getTypeOutputInfo(type_oid, &mut output, &mut is_varlena);
        if !found.isnull && is_varlena && pg_sys::toast_raw_datum_size(found.value) > SAMPLE_BYTES {
            return Err(Obstacle::TooLarge);
        }
        let print = || CStr::from_ptr(pg_sys::OidOutputFunctionCall(output, found.value)).into();
        Ok(Some(Value {
            number: number as u32,
            type_oid: type_oid.into(),
            text: (!found.isnull).then(print),
        }))
    }
}
