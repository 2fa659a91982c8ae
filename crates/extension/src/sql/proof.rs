//! The proof of the server's costs, as `cvmtune settings apply` and the feed drive it.

use std::sync::atomic::Ordering::Relaxed;

use cvmtune_model::proof::{Refusal, Request};
use pgrx::JsonB;
use pgrx::prelude::*;

use super::refuse;
use super::verdicts::{not_preloaded, save};
use crate::{shared, store};

/// A null cancels the proof that is under way.
#[pg_extern]
fn cvmtune_prove(request: Option<JsonB>) -> Option<i64> {
    let shared = shared::get().unwrap_or_else(|| not_preloaded());
    let Some(JsonB(request)) = request else {
        store::write(|table| table.refuse_proof(Refusal::Cancelled));
        return None;
    };
    let request: Request = serde_json::from_value(request)
        .unwrap_or_else(|why| refuse(format!("this is no request of this release's cvmtune command ({why}); restart PostgreSQL after an upgrade")));
    let proof = store::write(|table| table.request_proof(request));
    shared
        .pace
        .has_a_request
        .fetch_or(request.is_awaited, Relaxed);
    proof
}

#[pg_extern]
fn cvmtune_protect(proof: i64) -> bool {
    let is_protected =
        store::write(|table| table.protect(proof)).unwrap_or_else(|| not_preloaded());
    save();
    is_protected
}

#[pg_extern]
fn cvmtune_proof() -> Option<JsonB> {
    let progress = store::read(|table| *table.proof()).unwrap_or_else(|| not_preloaded());
    serde_json::to_value(progress).ok().map(JsonB)
}
