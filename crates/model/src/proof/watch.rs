//! Compares the clients' times before and after a change of the server's costs.
//!
//! The two are hours apart, and meanwhile the load and the data change too. So the statements whose
//! plans stay as they were show how far all times have drifted, and that is taken out.
//!
//! A statement is slower at 1.25 times its earlier mean over at least three calls, or at twice that
//! mean if the proof saw no change in its plan.

use crate::statement::Totals;
use crate::statistics::median;

const LEAST_CALLS: u64 = 3;
const LEAST_KEPT_MS: f64 = 10.0;
/// A larger drift may be the settings' own doing, on values that were not sampled.
const MOST_DRIFT: f64 = 1.5;
/// A statement whose plan is not known to have changed counts only from this ratio on.
const LEAST_UNEXPLAINED_RATIO: f64 = 2.0;
const SLOWER_RATIO: f64 = 1.25;
/// The whole is slower at the first ratio in two comparisons in a row, or at the second in one.
const WHOLE_RATIOS: [f64; 2] = [1.1, 2.0];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Watched {
    /// Its share of the server's time before the change.
    pub share: f64,
    pub before: Totals,
    /// The runs that have not been compared yet.
    pub recent: Totals,
    /// Whether the proof found that its plan changes. It is absent if it could not be replayed.
    pub has_moved: Option<bool>,
    /// Whether it is planned with the earlier costs, so that the new ones explain nothing of its time.
    pub is_kept: bool,
    /// Its latest time over that before, without the drift.
    ratio: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Comparison {
    pub saving: Option<f64>,
    /// Whether the earlier settings should come back.
    pub is_slower: bool,
}

impl Watched {
    pub fn is_slower(&self) -> bool {
        self.ratio > Some(SLOWER_RATIO)
    }

    /// Whether no replay speaks for it. One cheap run is not worth a verdict's room.
    pub fn is_unproved(&self) -> bool {
        self.has_moved.is_none() && (self.before.calls > 1 || self.before.ms > LEAST_KEPT_MS)
    }

    pub fn has_enough(runs: Totals) -> bool {
        runs.calls >= LEAST_CALLS
    }

    fn new_ratio(&self) -> Option<f64> {
        let before_ms = self.before.mean_ms().filter(|&ms| ms > 0.0)?;
        Some(
            self.recent
                .mean_ms()
                .filter(|_| Self::has_enough(self.recent))?
                / before_ms,
        )
    }
}

/// Uses up the recent runs. Between two comparisons, a statement that got slower gets its plans back.
pub fn compare(all: &mut [&mut Watched], earlier: Comparison) -> Comparison {
    let unmoved = all
        .iter()
        .filter(|it| it.is_kept || it.has_moved == Some(false));
    let drift = median(unmoved.filter_map(|it| it.new_ratio()))
        .map_or(1.0, |drift| drift.clamp(1.0 / MOST_DRIFT, MOST_DRIFT));
    let mut has_news = false;
    for statement in all.iter_mut() {
        let Some(ratio) = statement.new_ratio().map(|ratio| ratio / drift) else {
            continue;
        };
        let counts = statement.has_moved == Some(true) || ratio >= LEAST_UNEXPLAINED_RATIO;
        statement.ratio = Some(if counts && !statement.is_kept {
            ratio
        } else {
            1.0
        });
        (statement.recent, has_news) = (Totals::default(), true);
    }
    let compared = || all.iter().filter_map(|it| Some((it.share, it.ratio?)));
    let before: f64 = compared().map(|(share, _)| share).sum();
    if !has_news || before <= 0.0 {
        return earlier;
    }
    let whole = compared().map(|(share, ratio)| share * ratio).sum::<f64>() / before;
    let earlier_whole = earlier.saving.map_or(1.0, |saving| 1.0 - saving);
    Comparison {
        saving: Some(1.0 - whole),
        is_slower: whole.min(earlier_whole) > WHOLE_RATIOS[0]
            || whole > WHOLE_RATIOS[1] && before > 0.5,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Synthetic statements of 10 ms, with equal shares. The first has moved.
    fn compared(windows: &[&[f64]]) -> (Comparison, Vec<bool>) {
        let totals = |ms: f64| Totals {
            calls: 10,
            ms: 10.0 * ms,
        };
        let count = windows[0].len();
        let mut all = Vec::from_iter((0..count).map(|at| Watched {
            share: 1.0 / count as f64,
            before: totals(10.0),
            has_moved: Some(at == 0),
            ..Watched::default()
        }));
        let mut comparison = Comparison::default();
        for window in windows {
            (all.iter_mut().zip(*window)).for_each(|(it, &ms)| it.recent = totals(ms));
            comparison = compare(&mut Vec::from_iter(&mut all), comparison);
        }
        (comparison, all.iter().map(Watched::is_slower).collect())
    }

    #[test]
    fn a_machine_that_is_slower_for_all_hides_no_gain_and_takes_nothing_back() {
        let (comparison, slower) = compared(&[&[7.0, 14.0, 14.0, 14.0][..]; 3]);
        assert!(
            (comparison.saving.unwrap() - 0.125).abs() < 1e-9,
            "{comparison:?}"
        );
        assert!(!comparison.is_slower && !slower.contains(&true));
    }

    #[test]
    fn a_slower_statement_has_one_pause_in_which_to_be_mended() {
        let (slow, mended): (&[f64], &[f64]) = (&[20.0, 10.0, 10.0], &[10.0; 3]);
        let (comparison, slower) = compared(&[slow]);
        assert_eq!(
            (comparison.is_slower, &slower[..]),
            (false, &[true, false, false][..])
        );
        assert!(!compared(&[slow, mended]).0.is_slower);
        assert!(compared(&[slow, slow]).0.is_slower);
        assert!(compared(&[&[90.0, 10.0, 10.0]]).0.is_slower);
    }
}
