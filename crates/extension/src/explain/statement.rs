//! Running EXPLAIN on a user's text.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};

use cvmtune_model::search::constants;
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

pub fn relation_name(relation: Oid) -> Option<String> {
    // SAFETY: it returns null or a string.
    let name = unsafe { CStr::from_ptr(pg_sys::get_rel_name(relation).as_ref()?) };
    Some(constants::widen(name.to_bytes()))
}
