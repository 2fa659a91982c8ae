//! Tables, plots and numbers for a person to read.

pub mod curve;
pub mod html;
pub mod lines;
pub mod plot;
pub mod text;
pub mod timelines;
pub mod unit;
