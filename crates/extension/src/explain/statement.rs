//! Running EXPLAIN on a user's text.
//!
//! Text stays in the database's encoding, a `char` for each byte. That is safe to search and to
//! parse as JSON, since no server encoding uses ASCII's bytes for anything else.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};

use pgrx::pg_sys::{self, NodeTag, Oid, RawStmt};

use crate::server::list;

/// Builds the EXPLAIN command. It takes only one query, as a second would be executed.
pub fn explain_command(query: &[u8]) -> Result<CString, String> {
    let text = |bytes| CString::new(bytes).map_err(|error| error.to_string());
    let alone = text(query.to_vec())?;
    // SAFETY: the parser returns a list of raw statements, each with a node.
    let tags: Vec<_> = unsafe {
        let statements = list::items::<RawStmt>(pg_sys::pg_parse_query(alone.as_ptr()));
        statements.map(|raw| (*(*raw).stmt).type_).collect()
    };
    match tags[..] {
        // EXECUTE is refused, as it evaluates its arguments and fills the plan cache.
        [NodeTag::T_SelectStmt | NodeTag::T_InsertStmt | NodeTag::T_UpdateStmt | NodeTag::T_DeleteStmt | NodeTag::T_MergeStmt | NodeTag::T_DeclareCursorStmt] => {
            text([b"EXPLAIN (FORMAT JSON) ", query].concat())
        }
        _ => Err("cvmtune.explain takes one SELECT, INSERT, UPDATE, DELETE, MERGE or DECLARE, without EXPLAIN".into()),
    }
}

pub fn run(command: &CStr) -> Result<String, String> {
    // SAFETY: the result is read between connecting and finishing. After an error the server
    // finishes for us. pgrx's wrapper would take a transaction id, which a standby cannot give.
    unsafe {
        pg_sys::SPI_connect();
        pg_sys::SPI_execute(command.as_ptr(), false, 0);
        let table = pg_sys::SPI_tuptable
            .as_ref()
            .filter(|table| table.numvals == 1);
        let json =
            table.and_then(|table| widen(pg_sys::SPI_getvalue(*table.vals, table.tupdesc, 1)));
        pg_sys::SPI_finish();
        json.ok_or_else(|| "EXPLAIN gave no plan".into())
    }
}

pub fn relation_name(relation: Oid) -> Option<String> {
    // SAFETY: it returns null or a string.
    unsafe { widen(pg_sys::get_rel_name(relation)) }
}

pub fn narrow(text: &str) -> Vec<u8> {
    text.chars()
        .map(|char| u8::try_from(char).unwrap_or(b'?'))
        .collect()
}

unsafe fn widen(text: *const c_char) -> Option<String> {
    // SAFETY: the caller passes null or a string.
    let bytes = unsafe { text.as_ref().map(|text| CStr::from_ptr(text).to_bytes()) };
    Some(bytes?.iter().copied().map(char::from).collect())
}
