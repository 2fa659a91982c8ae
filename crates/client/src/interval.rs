//! Estimates a median, and how far it can be trusted.

use serde::{Deserialize, Serialize};

/// The widest that an interval may be, as the ratio of its ends.
const MAX_WIDTH_RATIO: f64 = 1.5;
const MIN_SAMPLES: usize = 7;

/// About a 95% confidence interval for the median, which assumes nothing of the noise's shape.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Interval {
    pub const fn exactly(value: f64) -> Self {
        Self {
            low: value,
            median: value,
            high: value,
        }
    }

    /// Returns `None` if there are too few samples.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut samples: Vec<_> = samples
            .into_iter()
            .filter(|sample| sample.is_finite())
            .collect();
        samples.sort_by(f64::total_cmp);
        let count = Some(samples.len()).filter(|&count| count >= MIN_SAMPLES)?;
        // The median's rank is binomial, with a deviation of √n / 2.
        let outside = (count as f64 / 2.0 - (count as f64).sqrt()) as usize;
        Some(Self {
            low: samples[outside],
            median: samples[count / 2],
            high: samples[count - 1 - outside],
        })
    }

    pub fn is_narrow(&self) -> bool {
        self.low > 0.0 && self.high <= self.low * MAX_WIDTH_RATIO
    }

    /// Applies `change`, which must preserve order, to the median and both ends.
    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self {
            low: change(self.low),
            median: change(self.median),
            high: change(self.high),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_the_true_median_nineteen_times_in_twenty() {
        let mut random = fastrand::Rng::with_seed(1);
        let holds = |_: &u32| {
            Interval::of((0..31).map(|_| random.f64()))
                .is_some_and(|found| (found.low..found.high).contains(&0.5))
        };
        assert!((0..1000).filter(holds).count() >= 930);
    }

    #[test]
    fn outliers_do_not_widen_it_but_scatter_does() {
        let steady = (0..30).map(|at| if at % 10 == 0 { 100.0 } else { 1.0 });
        assert_eq!(Interval::of(steady), Some(Interval::exactly(1.0)));
        assert!(
            !Interval::of((0..9).map(|at| f64::from(1 + at)))
                .unwrap()
                .is_narrow()
        );
        assert_eq!(Interval::of([1.0; 6]), None);
    }
}
