//! Safe wrappers for the planner's structs.
//!
//! The planner frees a path as soon as a better one is added to its relation. So each path has one
//! owner, which cannot be copied: a [`Rel`], a [`Lists`] or a [`Candidate`]. Whatever may free a
//! path takes its owner by value or by `&mut`, and a [`Path`] only borrows from the owner.
//!
//! An owner that is dropped frees nothing, and leaves that to the planner's memory context. No
//! owner outlives `'hook`, the hook's call, because GEQO resets that context between calls.

#![allow(unsafe_code)]

mod join;
mod level;
mod one_index;
mod path;
mod rel;
mod scan;

pub use join::{Hidden, Join};
pub use level::Level;
pub use path::{Address, Operator, Path};
pub use rel::{Candidate, Lists};
pub use scan::{Scan, Source};
