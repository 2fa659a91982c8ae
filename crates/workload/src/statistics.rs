//! Summaries of a handful of times.

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let low = values.get(values.len().checked_sub(1)? / 2)?;
    Some((low + values.get(values.len() / 2)?) / 2.0)
}

/// The standard deviation of these values themselves, not of a population behind them.
pub fn deviation(values: &[f64]) -> Option<f64> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (!values.is_empty()).then(|| (squares / count).sqrt())
}

/// Whether `low` is the smaller in nine tenths of all pairings. With five of each, chance alone
/// does that once in 63 times (the Mann-Whitney test).
pub fn is_clearly_below(low: &[f64], high: &[f64]) -> bool {
    let below = |value: &f64| high.iter().filter(|&other| value < other).count();
    let wins: usize = low.iter().map(below).sum();
    wins > 0 && wins * 10 >= low.len() * high.len() * 9
}

/// How much worse than the others' median a run must be to stand out.
pub const SPIKE_RATIO: f64 = 1.3;

/// The runs that stand out, each with its value over the median of the others.
pub fn spikes(runs: &[(usize, f64)], is_higher_better: bool) -> Vec<(usize, f64)> {
    let mut sorted: Vec<_> = runs.iter().map(|run| run.1).collect();
    sorted.sort_by(f64::total_cmp);
    // A run that stands out is on the worse side, so any such leaves the same median behind.
    let others = if is_higher_better {
        sorted.split_first()
    } else {
        sorted.split_last()
    };
    let Some(usual) = others
        .and_then(|(_, others)| median(others.iter().copied()))
        .filter(|&usual| usual > 0.0)
    else {
        return Vec::new();
    };
    let stands_out = |ratio: f64| {
        if is_higher_better {
            ratio < 1.0 / SPIKE_RATIO
        } else {
            ratio > SPIKE_RATIO
        }
    };
    let ratios = runs.iter().map(|&(run, value)| (run, value / usual));
    ratios.filter(|&(_, ratio)| stands_out(ratio)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_match_ones_worked_out_on_paper() {
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), Some(3.0));
        assert_eq!(median([]), None);
        assert_eq!(deviation(&[1.0, 5.0]), Some(2.0));
        assert_eq!(deviation(&[]), None);
    }

    #[test]
    fn only_a_run_on_the_worse_side_is_a_spike() {
        let runs = [
            (1, 10.0),
            (2, 5.0),
            (3, 10.0),
            (4, 20.0),
            (5, 12.0),
            (6, 10.0),
        ];
        assert_eq!(spikes(&runs, false), [(4, 2.0)]);
        assert_eq!(spikes(&runs, true), [(2, 0.5)]);
        assert_eq!(spikes(&[(1, 10.0)], false), []);
    }

    #[test]
    fn overlapping_times_are_not_clearly_apart() {
        let high = [10.0, 11.0, 12.0, 13.0, 14.0];
        assert!(is_clearly_below(&[7.0, 8.0, 9.0, 9.0, 11.5], &high));
        assert!(!is_clearly_below(&[7.0, 8.0, 9.0, 9.0, 12.5], &high));
        assert!(!is_clearly_below(&[], &high));
    }
}
