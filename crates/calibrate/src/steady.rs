//! Gives the level of several sweeps, which stays where it is until they show that it has moved.
//!
//! A measurement keeps its value while that lies within the interval of the last five sweeps. It
//! also keeps it when the new sweep lies within the interval in force, unless no sweep's own
//! interval holds the value any more. Otherwise it becomes the sweeps' median. So a lasting change
//! is followed within five sweeps.

use cvmtune_model::cost::{Curve, KNOT_BYTES};
use cvmtune_probe::Interval;

use super::Level;
use super::intervals::{Intervals, covering};
use super::miss_curve::SHARE_DEAD_BAND;

/// `before` is the level that was in force until the last of these sweeps.
pub(super) fn level(oldest_first: &[Level], before: Option<Level>) -> Option<Level> {
    let (median, latest) = (Level::median(oldest_first)?, oldest_first.last()?);
    if latest.intervals.is_none() {
        return Some(median);
    }
    // One disturbed sweep must not widen the interval, but of two none is known to be the one.
    let outliers = usize::from(oldest_first.len() > 2);
    let mut values = median.values();
    let mut intervals = values.map(Interval::at);
    for (at, (value, interval)) in values.iter_mut().zip(&mut intervals).enumerate() {
        let sweeps = Vec::from_iter(oldest_first.iter().map(|it| it.spread().each()[at]));
        let (usual, widest) = (covering(&sweeps, outliers)?, covering(&sweeps, 0)?);
        let old = before.and_then(|it| Some((it.values()[at], it.intervals?.each()[at])));
        if let Some((old, old_interval)) = old {
            // A value that no recent sweep supports must go, or a noisy first sweep would stay for ever.
            let is_no_news = old_interval.contains(latest.values()[at]) && widest.contains(old);
            if is_no_news || usual.contains(old) {
                *value = old;
            }
        }
        *interval = usual.including(*value);
    }
    let mut level = median.with_values(values);
    level.intervals = Some(Intervals::of_each(intervals));
    // The shares describe the same curve as the budget, and so stay with it.
    let same_knee = |it: &Level| it.cache_budget_bytes == level.cache_budget_bytes;
    let old_shares = before.filter(same_knee).and_then(|it| it.miss_shares);
    level.miss_shares =
        (old_shares.filter(|&old| is_supported(old, oldest_first))).or(level.miss_shares);
    Some(level)
}

/// A budget at the reported L3 stays there while the curve changes, so the shares need their own test.
fn is_supported(shares: Curve, sweeps: &[Level]) -> bool {
    KNOT_BYTES.iter().all(|&bytes| {
        let seen = sweeps
            .iter()
            .filter_map(|it| Some(it.miss_shares?.at(bytes)));
        let near = Interval {
            low: shares.at(bytes) - SHARE_DEAD_BAND,
            high: shares.at(bytes) + SHARE_DEAD_BAND,
        };
        Interval::over(seen).is_some_and(|seen| seen.overlaps(near))
    })
}

#[cfg(test)]
mod tests;
