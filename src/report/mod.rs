//! Tables, plots and numbers for a person to read.

pub mod curve;
pub mod html;
pub mod plot;
pub mod text;
