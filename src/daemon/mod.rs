//! The daemon: its config, its schedule, its stored state and its child processes.

mod child;
pub mod config;
pub mod errand;
mod event_loop;
mod helper;
pub mod places;
mod schedule;
mod state;
pub mod store;
pub mod sweeper;
pub mod visit;

pub use event_loop::run;
