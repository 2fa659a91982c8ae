//! Finds out what this machine is, and reads what its kernel counts. Nothing here loads the
//! machine, as the probes do.
//!
//! The privileged helper is built from this crate alone. Whatever is added here, or to the crates
//! that this one uses, runs with `CAP_SYS_ADMIN`, so keep networking and PostgreSQL's client out.

pub mod config;
pub mod helper;
pub mod platform;
pub mod process;
pub mod sample;
