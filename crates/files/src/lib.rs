//! Reads the files that users name, and keeps the files that cvmtune stores. Every crate goes
//! through here, so that each file has a size limit, each error names its path, and a kill in the
//! middle of a write loses nothing.

pub mod config;
pub mod input;
pub mod stored;
