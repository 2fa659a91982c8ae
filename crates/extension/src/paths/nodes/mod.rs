//! Faces for the planner's structs. They are made only from a hook's arguments, and live only
//! for that call: GEQO frees a whole tour's structs between calls.

#![allow(unsafe_code)]

mod join;
mod one_index;
mod path;
mod rel;
mod scan;

pub use join::{Hidden, Join, Saved};
pub use path::{Operator, Path};
pub use rel::{Candidate, Lists, Rel};
pub use scan::{Scan, Source};
