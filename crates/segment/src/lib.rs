//! The segment: a small file through which the daemon hands its parameters to PostgreSQL. With a
//! file, no backend ever waits for the daemon, and either can restart without the other.
//! `docs/segment.md` gives the layout and the rules.

#![forbid(unsafe_code)]

mod heartbeat;
mod held;
mod layout;
mod lock;
mod mirror;
mod reader;
mod write_error;
mod writer;

pub use heartbeat::{Heartbeat, LIVE_WITHIN};
pub use held::{Held, SegmentState};
pub use layout::{Contents, DecodeError, Resource, Snapshot};
pub use mirror::Mirror;
pub use reader::{ReadError, read};
pub use write_error::WriteError;
pub use writer::Writer;
