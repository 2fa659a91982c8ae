//! What the benchmarks share: the table of figures, a server, and measuring a process from outside.

// Each benchmark uses a part.
#![allow(dead_code)]

pub mod analytics;
pub mod backend;
pub mod eviction;
pub mod pgbench;
pub mod process;
pub mod stage;
pub mod table;
pub mod workload;

use cvmtune_model::{experiment, statistics};

/// Typical of what the daemon measures.
pub const PARAMETERS: [(&str, &str); 4] = [
    ("cvmtune.eta_dm", "2e-5"),
    ("cvmtune.eta_rmp", "0.008"),
    ("cvmtune.alpha_rmp", "2.2"),
    ("cvmtune.cache_budget", "3MB"),
];

pub fn median(values: Vec<f64>) -> f64 {
    statistics::median(values).unwrap_or(f64::NAN)
}

/// The order in which to run `arms` arms, for `rounds` rounds.
pub fn turns(arms: usize, rounds: usize) -> impl Iterator<Item = usize> {
    experiment::schedule(arms, rounds, || fastrand::u32(..))
}

/// Measures side 0 and side 1 in turns, in random order within each round. Gives side 1's
/// median, and side 0's as that times the median of the rounds' ratios, which cancels slow drift.
pub fn in_turns<const N: usize>(
    rounds: usize,
    mut measure: impl FnMut(usize) -> anyhow::Result<[f64; N]>,
) -> anyhow::Result<[[f64; 2]; N]> {
    let mut pairs = Vec::new();
    for _ in 0..rounds {
        let mut pair = [[0.0; N]; 2];
        for side in turns(2, 1) {
            pair[side] = measure(side)?;
        }
        pairs.push(pair);
    }
    Ok(std::array::from_fn(|at| {
        let peer = median(pairs.iter().map(|[_, peer]| peer[at]).collect());
        [
            peer * median(
                pairs
                    .iter()
                    .map(|[ours, peer]| ours[at] / peer[at])
                    .collect(),
            ),
            peer,
        ]
    }))
}
