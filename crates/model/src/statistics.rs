//! Summaries of a handful of measurements.

/// Of an even number of values, the median is halfway between the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let low = values.get(values.len().checked_sub(1)? / 2)?;
    Some(low.midpoint(*values.get(values.len() / 2)?))
}

/// Unlike the median, this moves smoothly as values shift from one of two clusters to the other.
pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let logarithms: Vec<_> = values.into_iter().map(f64::ln).collect();
    let mean = logarithms.iter().sum::<f64>() / logarithms.len() as f64;
    (!logarithms.is_empty()).then(|| mean.exp())
}

/// The standard deviation of these values themselves, not of a population behind them.
pub fn deviation(values: &[f64]) -> Option<f64> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (!values.is_empty()).then(|| (squares / count).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_match_ones_worked_out_on_paper() {
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), Some(3.0));
        assert_eq!(median([]), None);
        assert_eq!(
            geometric_mean([1.0, 8.0, 27.0]).map(|it| it as f32),
            Some(6.0)
        );
        assert_eq!(geometric_mean([]), None);
        assert_eq!(deviation(&[1.0, 5.0]), Some(2.0));
        assert_eq!(deviation(&[]), None);
    }
}
