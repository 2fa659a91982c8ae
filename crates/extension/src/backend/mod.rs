//! The hooks that decide the plan that a statement gets, and that sample it.

mod cheap;
mod entry;
mod executor;
mod rule;

pub fn install() {
    entry::install();
    executor::install();
}
