//! The guard: which plan a statement keeps, decided from its own run times. `docs/guard.md`
//! explains the rule.
//!
//! All state is of fixed size and holds no pointer, so it can live in shared memory. The caller
//! provides the time, the random numbers and the lock.

#[cfg(feature = "serde")]
mod archive;
mod band;
mod candidate;
mod reason;
mod record;
mod table;
#[cfg(test)]
mod tests;
mod trying;
mod watch;

#[cfg(feature = "serde")]
pub use archive::Archive;
pub use band::{Band, Conditions, End, Reading, Run, Verdict, Want};
pub(crate) use candidate::differ_twofold;
pub use candidate::{Basis, Candidate, Kind, PlanFingerprint};
pub use reason::{Hold, Reason};
pub use record::{Record, Winner};
pub(crate) use table::marked;
pub use table::{
    Approach, Begun, Change, Common, MOST_TRIALS, Standing, Start, StatementId, Table, WAYS,
    is_known,
};
