//! The one rule for "faster" and "slower". `docs/benchmarks.md` has its measured error rates.
//!
//! The test is paired: it looks only at each round's ratio of the candidate's time to stock's, so
//! a load that drifts slowly cancels out. It is sequential: it may be asked after every round, and
//! its error rate still holds. An ordinary t-test that was asked that often would not keep its own.
//!
//! The test is a t-test on the logarithms of the ratios. A statement's k candidates share its error
//! budget of 5%, so a result is beyond noise when twice its Bayes factor reaches k / 0.05. It also
//! needs at least 3 rounds for one candidate, 4 for up to six, and 5 for up to 25.
//!
//! The rule compares typical runs, so a plan that is much slower on rare runs can be adopted before
//! such a run is seen.

/// The share of statements that may adopt one of their candidates when none is faster than stock.
const ERROR_BUDGET: f64 = 0.05;
/// A smaller gain is not worth a second plan.
const FASTER_RATIO: f64 = 0.96;
const SLOWER_RATIO: f64 = 1.1;
/// However noisy its runs are, a candidate is kept in while it may still be this fast.
const LARGE_GAIN_RATIO: f64 = 0.7;
/// The least deviation that a round's log ratio is taken to have. A few can agree closely by luck.
const LEAST_DEVIATION: f64 = 0.028;
/// The variance of the effect sizes that the test is best at finding, in a round's deviations.
const PRIOR_VARIANCE: f64 = 4.0;
/// Shorter times count as this, so that they have a logarithm.
pub(super) const LEAST_MS: f64 = 1e-3;

/// All that the rule keeps of the rounds so far. Its size does not grow with them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Rounds {
    count: u32,
    log_ratio_sum: f64,
    log_ratio_square_sum: f64,
}

impl Rounds {
    pub fn push(&mut self, stock_ms: f64, candidate_ms: f64) {
        let log_ratio = (candidate_ms.max(LEAST_MS) / stock_ms.max(LEAST_MS)).ln();
        self.count = self.count.saturating_add(1);
        self.log_ratio_sum += log_ratio;
        self.log_ratio_square_sum += log_ratio * log_ratio;
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// The geometric mean of the candidate's time over stock's. It is 1 before the first round.
    pub fn ratio(&self) -> f64 {
        (self.log_ratio_sum / f64::from(self.count.max(1))).exp()
    }

    /// `candidates` is how many share the error budget, this one included.
    pub fn is_faster(&self, candidates: usize) -> bool {
        self.looks_faster() && self.is_beyond_noise(candidates)
    }

    pub fn is_slower(&self, candidates: usize) -> bool {
        self.looks_slower() && self.is_beyond_noise(candidates)
    }

    /// Whether it took at least 4% less time, if perhaps by chance.
    pub fn looks_faster(&self) -> bool {
        self.ratio() <= FASTER_RATIO
    }

    /// The ratios that the same test does not rule out. Like the test, it may be asked after
    /// every round. It is absent until there are rounds enough to rule any out.
    pub fn interval(&self, candidates: usize) -> Option<[f64; 2]> {
        let half_width = self.least_errors(candidates)? * self.standard_error();
        Some([-half_width, half_width].map(|side| self.ratio() * side.exp()))
    }

    /// Whether it took over 10% longer, if perhaps by chance. That is reason enough not to adopt it.
    pub fn looks_slower(&self) -> bool {
        self.ratio() > SLOWER_RATIO
    }

    /// Whether more rounds would most likely be wasted. A small gain gets up to ten.
    pub fn is_futile(&self) -> bool {
        let has_had_its_rounds = match self.count {
            ..3 => false,
            3..5 => self.ratio() >= 1.0,
            5..10 => self.ratio() > FASTER_RATIO,
            10.. => true,
        };
        // The bar is higher early on, when the deviation itself is still a guess.
        let bar = 3.0 + 9.0 / f64::from(self.count);
        has_had_its_rounds && self.errors_above(LARGE_GAIN_RATIO) > bar
    }

    /// This keeps no error rate, so it may only end a candidate.
    pub fn is_likely_above(&self, ratio: f64) -> bool {
        self.count >= 3 && self.errors_above(ratio) > 2.5
    }

    fn is_beyond_noise(&self, candidates: usize) -> bool {
        (self.least_errors(candidates)).is_some_and(|least| self.errors_above(1.0).abs() >= least)
    }

    /// The standard errors by which a mean must differ, if any number of them would do yet.
    ///
    /// A sequential t-test. If the two plans are equal, their Bayes factor has at most one chance
    /// in x of ever reaching x (Ville's inequality), and half of that chance is on each side.
    fn least_errors(&self, candidates: usize) -> Option<f64> {
        let (rounds, error_rate) = (
            f64::from(self.count),
            ERROR_BUDGET / candidates.max(1) as f64,
        );
        // A neighbour that is either on or off gives two kinds of run. One round in four then
        // shows the same large gain by chance, and a t-test would take that sameness for proof.
        if 0.25_f64.powf(rounds) > error_rate / 2.0 {
            return None;
        }
        // The factor is ((1 + f) / (1 + f / spread))^(n / 2) / √spread, where f is t² / (n - 1).
        // This solves for the t at which twice the factor reaches 1 / error_rate.
        let spread = 1.0 + rounds * PRIOR_VARIANCE;
        let base = (spread.sqrt() / (2.0 * error_rate)).powf(2.0 / rounds);
        (base < spread).then(|| ((rounds - 1.0) * (base - 1.0) / (1.0 - base / spread)).sqrt())
    }

    /// Student's t: the standard errors by which the mean lies above `ratio`. It needs two rounds.
    fn errors_above(&self, ratio: f64) -> f64 {
        (self.log_ratio_sum / f64::from(self.count) - ratio.ln()) / self.standard_error()
    }

    fn standard_error(&self) -> f64 {
        let rounds = f64::from(self.count);
        let mean = self.log_ratio_sum / rounds;
        let variance = (self.log_ratio_square_sum - rounds * mean * mean) / (rounds - 1.0);
        (variance.max(LEAST_DEVIATION.powi(2)) / rounds).sqrt()
    }
}

/// Collects pairs of stock's time and the candidate's.
impl FromIterator<(f64, f64)> for Rounds {
    fn from_iter<T: IntoIterator<Item = (f64, f64)>>(pairs: T) -> Self {
        let mut rounds = Self::default();
        for (stock_ms, candidate_ms) in pairs {
            rounds.push(stock_ms, candidate_ms);
        }
        rounds
    }
}
