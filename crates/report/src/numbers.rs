//! Writes numbers and times for people to read.

/// Writes three significant digits, which is as many as any of our measurements has.
pub fn number(value: f64) -> String {
    let magnitude = value.abs();
    if magnitude == 0.0 || magnitude >= 100.0 {
        format!("{value:.0}")
    } else if magnitude < 1e-3 {
        format!("{value:.2e}")
    } else {
        let decimals = (2.0 - magnitude.log10().floor()) as usize;
        format!("{value:.decimals$}")
    }
}

/// Writes a round number for an axis, without trailing zeros.
pub fn tick(value: f64) -> String {
    ((value * 1e6).round() / 1e6 + 0.0).to_string()
}

pub fn nanoseconds(ns: f64) -> String {
    match ns.abs() {
        ..1e3 => format!("{} ns", number(ns)),
        ..1e6 => format!("{} µs", number(ns / 1e3)),
        _ => milliseconds(ns / 1e6),
    }
}

pub fn milliseconds(ms: f64) -> String {
    if ms.abs() < 1000.0 {
        format!("{} ms", number(ms))
    } else {
        format!("{} s", number(ms / 1000.0))
    }
}
