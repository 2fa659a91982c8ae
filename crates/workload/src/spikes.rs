//! Finds the runs of a measurement that stand out from the others.

use cvmtune_model::statistics::median;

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
}
