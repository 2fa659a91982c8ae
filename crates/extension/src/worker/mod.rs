//! The worker that replays samples, away from any client. The model searches, and this module
//! plans and runs what it asks for.
//!
//! Each statement gets a process of its own, connected to the sample's database as the sample's
//! user. It holds no snapshot and no lock between two runs.

mod definitions;
mod evaluations;
mod executor;
mod fence;
mod job;
mod launcher;
mod lookout;
mod memory;
mod orders;
mod planning;
mod priority;
mod replayer;
mod terms;
mod transaction;

pub use fence::fence_in_if_helping;
pub use launcher::{Launcher, hold};
pub use planning::{intercept, is_planning, names_the_same_objects};
