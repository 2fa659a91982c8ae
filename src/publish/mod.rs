//! What the daemon shows over HTTP. It is handed a snapshot: a scrape measures nothing.

mod exposition;
mod extension;
pub mod health;
pub mod http;
pub mod metrics;
mod settings;
mod snapshot;
mod totals;

pub use snapshot::{Snapshot, Status};
