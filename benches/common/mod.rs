//! What the benchmarks share: the table of figures, and measuring a process from outside.

// Each benchmark uses a part.
#![allow(dead_code)]

pub mod process;
pub mod table;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Measures side 0 and side 1 in turns, each going first in every other round. Gives side 1's
/// median, and side 0's as that times the median of the rounds' ratios, which cancels slow drift.
pub fn in_turns(
    rounds: usize,
    mut measure: impl FnMut(usize) -> anyhow::Result<f64>,
) -> anyhow::Result<[f64; 2]> {
    let (mut ratios, mut peers) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        let mut values = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            values[side] = measure(side)?;
        }
        ratios.push(values[0] / values[1]);
        peers.push(values[1]);
    }
    let peer = median(peers);
    Ok([median(ratios) * peer, peer])
}
