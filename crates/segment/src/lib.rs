//! The segment: a small file through which the daemon hands its parameters to PostgreSQL.
//!
//! docs/segment.md gives the layout and the rules.

#![forbid(unsafe_code)]

mod heartbeat;
mod layout;
mod lock;
mod reader;
mod writer;

pub use heartbeat::{Heartbeat, LIVE_WITHIN};
pub use layout::{Contents, DecodeError, Snapshot};
pub use reader::{ReadError, read};
pub use writer::{WriteError, Writer};
