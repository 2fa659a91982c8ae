//! The hooks that decide the plan that a statement gets, and that sample it.

mod cheap;
mod entry;
mod rule;
mod sampling;

use crate::server;

pub fn install() {
    entry::install();
    // Samples go to shared memory.
    if server::is_preloading() {
        sampling::install();
    }
}
