//! The planner hook, which decides the plan that a statement gets.

mod cheap;
mod entry;
mod rule;

pub use entry::install;
