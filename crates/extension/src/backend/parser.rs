//! The entry point of the hook that sees a statement before it is rewritten.

#![allow(unsafe_code)]

use std::sync::OnceLock;

use pgrx::pg_sys::{self, JumbleState, ParseState, Query};

use super::texts::{self, Key};
use crate::planner::{identity, lists};
use crate::server::errors;
use crate::settings::{self, Mode};
use crate::store;

static PREVIOUS: OnceLock<pg_sys::post_parse_analyze_hook_type> = OnceLock::new();

pub fn install() {
    // SAFETY: plain globals, and a server process has one thread.
    unsafe {
        pg_sys::EnableQueryId();
        PREVIOUS.get_or_init(|| pg_sys::post_parse_analyze_hook);
        pg_sys::post_parse_analyze_hook = Some(analyzed);
    }
}

unsafe extern "C-unwind" fn analyzed(
    state: *mut ParseState,
    query: *mut Query,
    jumble: *mut JumbleState,
) {
    // SAFETY: these are the server's arguments, and this frame has no destructor to jump over.
    unsafe {
        if let Some(&Some(previous)) = PREVIOUS.get() {
            previous(state, query, jumble);
        }
        if settings::mode() != Mode::Off && lists::is_new(&*query) {
            errors::hook(|| {
                lists::note(query);
                Ok(())
            });
        }
        if settings::consent().is_some()
            && (*query).commandType != pg_sys::CmdType::CMD_UTILITY
            && let Some(statement) = identity::of_query(query).filter(|&it| store::is_timed(it))
            && let Some(source) = (*state).p_sourcetext.as_ref()
        {
            let key = Key::new(
                statement,
                std::ffi::CStr::from_ptr(source),
                (*query).stmt_location,
            );
            errors::hook(|| texts::note_text(key, query, None));
        }
    }
}
