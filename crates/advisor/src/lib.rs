//! Turns facts about the machine, the daemon and the server into findings and advice, each with
//! its cause and its fix. The commands and the status page all show these, so they cannot
//! disagree. Nothing here does I/O, so a test of a rule needs only made-up facts.

pub mod advice;
pub mod findings;
pub mod health;
pub mod overhead;
mod status;

pub use status::Status;
