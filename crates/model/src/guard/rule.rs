//! Whether one plan is clearly faster or slower than stock's.

use super::times::Times;

/// One run of this many times stock's slower runs is enough.
pub const FAR_SLOWER: f64 = 3.0;
/// After two runs, it is enough that the better one took this many times as long.
const SLOWER: f64 = 1.2;
/// A smaller gain is not worth a second plan.
const FASTER: f64 = 0.96;
const LEAST_ROUNDS: usize = 3;
const ROUNDS_FOR_A_SMALL_GAIN: usize = 5;
/// Of the logarithm of a run's time. A few runs can agree closely by luck.
const LEAST_DEVIATION: f64 = 0.02;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Judgement {
    Open,
    Slower,
    NoFaster,
    /// With its time over stock's.
    Faster(f64),
}

pub struct Evidence<'a> {
    /// The candidate's first run, which may have met cold caches.
    pub warm_up_ms: f64,
    /// Its runs since.
    pub trials: &'a Times,
    /// The stock runs that took turns with those.
    pub controls: &'a Times,
    /// The latest stock runs of any kind. They can drop a candidate, but never adopt one.
    pub stock: &'a Times,
}

pub fn judge(evidence: &Evidence) -> Judgement {
    let Evidence {
        warm_up_ms,
        trials,
        controls,
        stock,
    } = *evidence;
    let Some(slow_stock_ms) = stock.upper_quartile() else {
        return Judgement::Open;
    };
    let latest_ms = trials.iter().next().unwrap_or(warm_up_ms);
    let best_ms = trials.iter().fold(warm_up_ms, f64::min);
    if latest_ms > FAR_SLOWER * slow_stock_ms
        || trials.len() > 0 && best_ms > SLOWER * slow_stock_ms
    {
        return Judgement::Slower;
    }

    let rounds = trials.len();
    if rounds < LEAST_ROUNDS || controls.len() < rounds {
        return Judgement::Open;
    }
    let ((own, own_variance), (stocks, stock_variance)) =
        (log_moments(trials), log_moments(controls));
    let ratio = (own - stocks).exp();
    let deviation = f64::midpoint(own_variance, stock_variance)
        .sqrt()
        .max(LEAST_DEVIATION);
    let error = deviation * (1.0 / rounds as f64 + 1.0 / controls.len() as f64).sqrt();
    // Student's t, with a higher bar for the early looks.
    let is_beyond_noise = (stocks - own) / error >= 2.0 + 6.0 / rounds as f64;
    // Its own slow runs count in full, and stock's not at all.
    let mean_ms = trials.iter().sum::<f64>() / rounds as f64;
    let saves_time = controls
        .median()
        .is_some_and(|median_ms| mean_ms < median_ms);

    if ratio <= FASTER && is_beyond_noise && saves_time {
        Judgement::Faster(ratio)
    } else if ratio >= 1.0
        || rounds >= ROUNDS_FOR_A_SMALL_GAIN && ratio > FASTER
        || trials.is_full()
    {
        Judgement::NoFaster
    } else {
        Judgement::Open
    }
}

/// The mean and the variance of the logarithms, of two times or more.
fn log_moments(times: &Times) -> (f64, f64) {
    let (logs, count) = (times.iter().map(f64::ln), times.len() as f64);
    let mean = logs.clone().sum::<f64>() / count;
    (
        mean,
        logs.map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0),
    )
}
