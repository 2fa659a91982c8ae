//! The worker that replays samples, away from any client. It is the only judge of plans on a server. The model
//! searches, and this module plans and runs what it asks for.
//!
//! Each statement gets a process of its own, connected to the sample's database as the sample's
//! user. It holds no snapshot and no lock between two runs.

mod coldness;
mod definitions;
mod executor;
mod finding;
mod job;
mod launcher;
mod memory;
mod overdue;
mod planning;
mod priority;
mod proof;
mod reader;
mod reading;
mod replayer;
mod restrictions;
mod transaction;
mod watchdog;

pub use launcher::hold;
pub use planning::{intercept, is_planning, names_the_same_objects};
pub use reader::register;
pub use restrictions::restrict_if_helping;
