//! Trials in the background: which statements are sampled, and how a faster plan is searched for.
//! `docs/replays.md` explains both.
//!
//! A client only ever runs the stock plan or one that has already proved faster. So a trial can be
//! cut off the moment it falls behind, and can afford bold candidates.

pub mod constants;
#[cfg(feature = "serde")]
pub mod counts;
#[cfg(feature = "serde")]
pub mod finding;
pub mod hazard;
mod sample;
mod search;
mod statement;
mod statements;
#[cfg(test)]
mod tests;

pub use sample::{Call, Measured, Replayable, SAMPLE_BYTES, Sample, SessionSetting, Unseen, Value};
pub use search::{Counted, Outcome, Planned, Ran, Replayer, Search};
pub use statement::{Execution, Obstacle, Statement, Totals};
pub use statements::{Note, STATEMENT_BYTES, Statements};
