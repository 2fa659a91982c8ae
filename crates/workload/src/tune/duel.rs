//! Two plans in turns. Runs are compared round by round, so that a drift in load cancels out.

use crate::runner::{Digest, Run};
use crate::statistics::median;

/// Chance alone wins all of five rounds once in 32 times, and nine of ten once in 93.
pub const ROUNDS: usize = 5;
pub const MOST_ROUNDS: usize = 10;

#[derive(Default)]
pub struct Side {
    pub runs_ms: Vec<f64>,
    pub rows: Vec<Digest>,
}

impl Side {
    pub fn add(&mut self, run: Run) {
        self.runs_ms.push(run.ms);
        self.rows.extend(run.rows);
    }

    /// Twice is no accident, and it need not run again.
    pub fn is_cut_off(&self) -> bool {
        self.runs_ms.len() > self.rows.len() + 1
    }

    pub fn median_ms(&self) -> f64 {
        median(self.runs_ms.iter().copied()).unwrap_or(f64::NAN)
    }

    /// Without end: its last time stands for the rounds that it sat out.
    pub fn rounds_ms(&self) -> impl Iterator<Item = f64> {
        self.runs_ms
            .iter()
            .chain(self.runs_ms.last().into_iter().cycle())
            .copied()
    }
}

/// The challenger's time over the holder's, in each round.
pub fn ratios([holder, challenger]: &[Side; 2]) -> Vec<f64> {
    challenger
        .runs_ms
        .iter()
        .zip(holder.rounds_ms())
        .map(|(ms, holder_ms)| ms / holder_ms)
        .collect()
}

pub fn rounds_lost(ratios: &[f64]) -> usize {
    ratios.iter().filter(|&&ratio| ratio >= 1.0).count()
}

pub fn is_won(ratios: &[f64]) -> bool {
    ratios.len() >= ROUNDS && rounds_lost(ratios) <= ratios.len() / MOST_ROUNDS
}
