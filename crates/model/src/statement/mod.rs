//! One entry for each statement: its totals, texts, samples, bands and history. `docs/guard.md`
//! explains them.
//!
//! The table has a fixed size and holds no pointer, so it can live in shared memory. The caller
//! provides the lock. A method that takes `&self` needs it only shared, and may still count a run,
//! as the counters are atomic. One that takes `&mut self` needs it exclusively.

mod activity;
#[cfg(feature = "serde")]
mod archive;
mod band;
mod candidate;
mod counters;
mod history;
mod id;
mod obstacle;
mod pool;
mod reason;
mod record;
mod run;
mod sample;
mod summary;
mod table;
#[cfg(test)]
mod tests;

pub use activity::{FADING_SECONDS, Totals};
#[cfg(feature = "serde")]
pub use archive::{Archive, NotesFile};
pub use band::{Answer, Band, Consent, Verdict};
pub use candidate::{Candidate, Check, Kind, LiveCosts, Outcome, PlanFingerprint, Slowest, Winner};
pub use history::{Event, EventKind, RunTimes};
pub use id::StatementId;
pub use obstacle::Obstacle;
pub use pool::{Heap, Memory};
pub use reason::Reason;
pub use record::Record;
pub use run::{CountedRun, End, Run};
pub use sample::{Call, Measured, Replayable, SAMPLE_BYTES, Sample, SessionSetting, Unseen, Value};
pub use summary::Summary;
pub use table::{
    Change, Checked, Common, Decision, Marks, Note, ProofJob, Sizes, Step, StoredNotes, Table,
    Turn, steps_to_follow, waits_ms,
};
