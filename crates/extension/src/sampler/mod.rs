//! The client's side of the trials in the background: it times statements, and samples the slow ones.
//!
//! A statement that has never been slow costs two looks at the clock, and takes no lock.

mod capture;
mod receiver;
pub mod store;
mod texts;
mod timing;

pub use texts::{known_select, note_text};
pub use timing::{is_timed, time};
