//! Runs one of our own queries, which gives one text.
//!
//! Text stays in the database's encoding, a `char` for each byte. That is safe to search and to
//! parse as JSON, since no server encoding uses ASCII's bytes for anything else.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};

use cvmtune_model::search::constants::{narrow, widen};
use pgrx::pg_sys;

/// `value` is that of `$1`, which has the type `text`.
pub fn text(sql: &CStr, value: Option<&str>) -> Option<String> {
    let value = value.map(|it| CString::new(narrow(it)).unwrap_or_default());
    // SAFETY: the result is read between connecting and finishing. After an error the server
    // finishes for us. pgrx's wrapper would take a transaction id, which a standby cannot give.
    unsafe {
        pg_sys::SPI_connect();
        let mut values =
            Vec::from_iter(value.map(|it| pg_sys::cstring_to_text(it.as_ptr()).into()));
        let (count, mut types) = (values.len() as i32, [pg_sys::TEXTOID]);
        pg_sys::SPI_execute_with_args(
            sql.as_ptr(),
            count,
            types.as_mut_ptr(),
            values.as_mut_ptr(),
            std::ptr::null(),
            false,
            0,
        );
        let table = (pg_sys::SPI_tuptable.as_ref()).filter(|table| table.numvals == 1);
        let found =
            table.and_then(|table| pg_sys::SPI_getvalue(*table.vals, table.tupdesc, 1).as_ref());
        let found = found.map(|text| widen(CStr::from_ptr(text).to_bytes()));
        pg_sys::SPI_finish();
        found
    }
}
