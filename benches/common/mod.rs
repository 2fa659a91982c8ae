//! What the benchmarks share: the table of figures, and measuring a process from outside.

pub mod process;
pub mod table;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
