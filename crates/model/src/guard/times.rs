//! The latest few run times.

const KEPT: usize = 8;
/// So that a logarithm exists.
const LEAST_MS: f64 = 1e-3;

/// The newest first.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Times {
    ms: [f32; KEPT],
    count: u8,
}

impl Times {
    pub fn push(&mut self, ms: f64) {
        self.ms.rotate_right(1);
        self.ms[0] = ms.max(LEAST_MS) as f32;
        self.count = (self.count + 1).min(KEPT as u8);
    }

    pub fn len(&self) -> usize {
        self.count.into()
    }

    pub fn is_full(&self) -> bool {
        self.len() == KEPT
    }

    pub fn iter(&self) -> impl Iterator<Item = f64> + Clone {
        self.ms.into_iter().take(self.len()).map(f64::from)
    }

    /// None unless there are that many.
    pub fn latest(&self, count: u8) -> Option<Self> {
        (self.count >= count).then_some(Self { count, ..*self })
    }

    /// Of an even number, the lower of the middle two: noise only adds time.
    pub fn median(&self) -> Option<f64> {
        self.ranked(self.len().checked_sub(1)? / 2)
    }

    pub fn upper_quartile(&self) -> Option<f64> {
        self.ranked(self.len() * 3 / 4)
    }

    fn ranked(&self, rank: usize) -> Option<f64> {
        let mut ms = self.ms;
        let kept = ms.get_mut(..self.len())?;
        kept.sort_unstable_by(f32::total_cmp);
        kept.get(rank).copied().map(f64::from)
    }
}
