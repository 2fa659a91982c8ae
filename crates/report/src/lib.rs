//! Formats results for a person to read, in a terminal or a browser. Every command goes through
//! here, so that numbers are rounded alike and users' text is always escaped.

pub mod curve;
mod document;
pub mod html;
mod numbers;
pub mod plot;
pub mod text;
pub mod timelines;
pub mod unit;

pub use document::{Block, Check, Field, Table};
