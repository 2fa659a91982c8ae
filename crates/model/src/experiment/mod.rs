//! Finds out by timing whether a candidate plan is faster than stock.
//!
//! An [`Experiment`] says what to run next and judges the times that it is given. The search and
//! `cvmtune tune` only do the running. Measurements of a fixed length, as in `cvmtune evaluate`
//! and the benchmarks, use its two parts: [`schedule`] and [`Rounds`].

mod rule;
mod schedule;
#[cfg(test)]
mod tests;
mod times;

pub use rule::Rounds;
pub use schedule::schedule;
pub use times::Times;

/// A run is far slower if it takes this many times as long as stock's slower runs.
pub const FAR_SLOWER_RATIO: f64 = 3.0;

/// A run may be cut off once it has taken this many times as long as stock's slower runs.
const CUT_OFF_RATIO: f64 = 2.0;

/// Only a very noisy machine uses this many rounds.
const MOST_ROUNDS: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arm {
    Stock,
    Candidate,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Judgement {
    #[default]
    Open,
    /// With its time over stock's.
    Faster(f64),
    NoFaster,
    Slower,
}

/// Stock against one candidate.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Experiment {
    pub judgement: Judgement,
    /// How many candidates share the statement's error budget, in this experiment and in others.
    rivals: usize,
    /// The candidate's first run may meet cold caches, so it can reject it but is in no round.
    warm_up_ms: Option<f64>,
    times: Times,
    /// The warm-up is a turn too.
    turns: u32,
    cut_offs: u32,
    rounds: Rounds,
    /// Stock's runs in the rounds.
    controls: Times,
    stock_turns: u32,
    /// Stock's latest runs of any kind. They can reject the candidate, but never adopt it.
    recent_stock: Times,
}

impl Experiment {
    /// Stock must be warm already. `recent_stock` has any times that are known of it.
    pub fn new(rivals: usize, recent_stock: Times) -> Self {
        Self {
            rivals,
            stock_turns: 1,
            recent_stock,
            ..Self::default()
        }
    }

    /// What to run next, or none once the candidate is judged. `dice` is any random number.
    pub fn next(&self, dice: u32) -> Option<Arm> {
        let arms = [(Arm::Candidate, self.turns), (Arm::Stock, self.stock_turns)];
        schedule::next_arm(arms.into_iter(), dice).filter(|_| self.judgement == Judgement::Open)
    }

    /// Takes the time of the run that [`Self::next`] asked for.
    pub fn note(&mut self, arm: Arm, ms: f64) {
        match arm {
            Arm::Stock => {
                self.controls.push(ms);
                self.recent_stock.push(ms);
                self.stock_turns = self.stock_turns.saturating_add(1);
            }
            Arm::Candidate => {
                self.turns = self.turns.saturating_add(1);
                match self.warm_up_ms {
                    None => self.warm_up_ms = Some(ms),
                    Some(_) => self.times.push(ms),
                }
            }
        }
        if self.judgement == Judgement::Open {
            self.judgement = self.judge().unwrap_or_default();
        }
    }

    /// How long the candidate's next run is worth waiting for, where a run can be cut off.
    pub fn cut_off_ms(&self) -> Option<f64> {
        Some(CUT_OFF_RATIO * self.recent_stock.upper_quartile()?)
    }

    /// Takes a run of the candidate that was cut off. However early that was, it counts as far behind
    /// stock, so it cannot help to win. It is rejected once most of its runs, and two, are cut off.
    pub fn note_cut_off(&mut self, ms: f64) {
        self.note(
            Arm::Candidate,
            ms.max(self.cut_off_ms().unwrap_or(CUT_OFF_RATIO * ms)),
        );
        self.cut_offs += 1;
        if self.judgement == Judgement::Open && self.cut_offs >= 2 && 2 * self.cut_offs > self.turns
        {
            self.judgement = Judgement::Slower;
        }
    }

    pub fn rounds(&self) -> &Rounds {
        &self.rounds
    }

    pub fn median_ms(&self) -> Option<f64> {
        self.times.median().or(self.warm_up_ms)
    }

    pub fn stock_median_ms(&self) -> Option<f64> {
        self.controls.median()
    }

    fn judge(&mut self) -> Option<Judgement> {
        let (slow_stock_ms, warm_up_ms) = (self.recent_stock.upper_quartile()?, self.warm_up_ms?);
        let latest_ms = self.times.iter().next().unwrap_or(warm_up_ms);
        let best_ms = self.times.iter().fold(warm_up_ms, f64::min);
        if self.turns > 1 && best_ms > FAR_SLOWER_RATIO * slow_stock_ms {
            return Some(Judgement::Slower);
        }
        let rounds = &mut self.rounds;
        if self.turns != self.stock_turns || rounds.count() + 1 >= self.stock_turns {
            return None;
        }
        rounds.push(self.controls.iter().next()?, latest_ms);
        // A plan that is mostly fast and now and then very slow may save no time at all.
        let saves_time = self.times.mean()? < self.controls.median()?;
        if rounds.is_faster(self.rivals) && saves_time {
            return Some(Judgement::Faster(rounds.ratio()));
        }
        (rounds.is_futile() || rounds.count() >= MOST_ROUNDS).then(|| match rounds.looks_slower() {
            true => Judgement::Slower,
            false => Judgement::NoFaster,
        })
    }
}
