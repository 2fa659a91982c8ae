//! The latest few run times of one plan.

use super::rule::LEAST_MS;
use crate::statistics::median;

const KEPT: usize = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Times {
    /// The newest comes first.
    ms: [f32; KEPT],
    count: u8,
}

impl Times {
    pub fn push(&mut self, ms: f64) {
        self.ms.rotate_right(1);
        self.ms[0] = ms.max(LEAST_MS) as f32;
        self.count = (self.count + 1).min(KEPT as u8);
    }

    /// Gives the newest first.
    pub fn iter(&self) -> impl Iterator<Item = f64> + Clone {
        self.ms.into_iter().take(self.count.into()).map(f64::from)
    }

    pub fn median(&self) -> Option<f64> {
        median(self.iter())
    }

    pub(super) fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.iter().sum::<f64>() / f64::from(self.count))
    }

    pub(super) fn upper_quartile(&self) -> Option<f64> {
        let mut ms = self.ms;
        let kept = ms.get_mut(..self.count.into())?;
        kept.sort_unstable_by(f32::total_cmp);
        kept.get(kept.len() * 3 / 4).copied().map(f64::from)
    }
}
