//! Finds out by timing whether any candidate plan is faster than stock.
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
    Candidate(usize),
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Judgement {
    #[default]
    Open,
    /// With its time over stock's.
    Faster(f64),
    NoFaster,
    Slower,
    /// The caller took it out, as when it failed or gave other rows.
    Withdrawn,
}

/// One candidate's runs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Trials {
    pub judgement: Judgement,
    /// The first run may meet cold caches, so it can reject a candidate but is in no round.
    warm_up_ms: Option<f64>,
    times: Times,
    /// The warm-up is a turn too.
    turns: u32,
    cut_offs: u32,
    rounds: Rounds,
}

impl Trials {
    pub fn median_ms(&self) -> Option<f64> {
        self.times.median().or(self.warm_up_ms)
    }
}

/// Stock against up to `N` candidates.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Experiment<const N: usize> {
    /// How many candidates share the statement's error budget, in this experiment and in others.
    rivals: usize,
    candidates: [Option<Trials>; N],
    /// Stock's runs in the rounds.
    controls: Times,
    stock_turns: u32,
    /// Stock's latest runs of any kind. They can reject a candidate, but never adopt one.
    recent_stock: Times,
}

impl<const N: usize> Experiment<N> {
    /// Stock must be warm already. `recent_stock` has any times that are known of it.
    pub fn new(candidates: usize, rivals: usize, recent_stock: Times) -> Self {
        Self {
            rivals,
            candidates: std::array::from_fn(|at| (at < candidates).then(Trials::default)),
            controls: Times::default(),
            stock_turns: 1,
            recent_stock,
        }
    }

    /// What to run next, or none once every candidate is judged. `dice` is any random number.
    pub fn next(&self, dice: u32) -> Option<Arm> {
        let open = self.open().map(|(at, it)| (Arm::Candidate(at), it.turns));
        open.clone().next()?;
        schedule::next_arm(open.chain([(Arm::Stock, self.stock_turns)]), dice)
    }

    /// Takes the time of the run that [`Self::next`] asked for.
    pub fn note(&mut self, arm: Arm, ms: f64) {
        match arm {
            Arm::Stock => {
                self.controls.push(ms);
                self.recent_stock.push(ms);
                self.stock_turns = self.stock_turns.saturating_add(1);
            }
            Arm::Candidate(at) => {
                let Some(trials) = self.open_mut(at) else {
                    return;
                };
                trials.turns = trials.turns.saturating_add(1);
                match trials.warm_up_ms {
                    None => trials.warm_up_ms = Some(ms),
                    Some(_) => trials.times.push(ms),
                }
            }
        }
        if let Some(slow_stock_ms) = self.recent_stock.upper_quartile() {
            (0..N).for_each(|at| _ = self.judge(at, slow_stock_ms));
        }
    }

    /// How long a candidate's next run is worth waiting for, where a run can be cut off. It is
    /// less if another candidate has shown that it is far faster than stock.
    pub fn cut_off_ms(&self, at: usize) -> Option<f64> {
        let rivals = (self.candidates())
            .filter(|&(other, trials)| other != at && trials.judgement != Judgement::Withdrawn)
            .filter_map(|(_, trials)| trials.times.upper_quartile().or(trials.warm_up_ms));
        let by_stock_ms = CUT_OFF_RATIO * self.recent_stock.upper_quartile()?;
        Some(rivals.fold(by_stock_ms, |ms, rival_ms| {
            ms.min(FAR_SLOWER_RATIO * rival_ms)
        }))
    }

    /// Takes a run that was cut off. However early that was, it counts as far behind stock, so it
    /// cannot help a candidate to win. One is rejected once most of its runs, and two, are cut off.
    pub fn note_cut_off(&mut self, at: usize, ms: f64) {
        let stock_ms = self.recent_stock.upper_quartile().unwrap_or(ms);
        self.note(Arm::Candidate(at), ms.max(CUT_OFF_RATIO * stock_ms));
        if let Some(trials) = self.open_mut(at) {
            trials.cut_offs += 1;
            if trials.cut_offs >= 2 && 2 * trials.cut_offs > trials.turns {
                trials.judgement = Judgement::Slower;
            }
        }
    }

    pub fn withdraw(&mut self, at: usize) {
        if let Some(trials) = self.open_mut(at) {
            trials.judgement = Judgement::Withdrawn;
        }
    }

    /// Each candidate's number and runs.
    pub fn candidates(&self) -> impl Iterator<Item = (usize, &Trials)> + Clone {
        self.candidates.iter().flatten().enumerate()
    }

    /// The candidates that are not judged yet.
    pub fn open(&self) -> impl Iterator<Item = (usize, &Trials)> + Clone {
        (self.candidates()).filter(|(_, trials)| trials.judgement == Judgement::Open)
    }

    /// The fastest winner, or else the candidate that ran fastest.
    pub fn best(&self) -> Option<(usize, &Trials)> {
        let rank = |trials: &Trials| match trials.judgement {
            Judgement::Faster(ratio) => (false, ratio),
            _ => (true, trials.median_ms().unwrap_or(f64::MAX)),
        };
        self.candidates().min_by(|(_, one), (_, other)| {
            let (one, other) = (rank(one), rank(other));
            one.0.cmp(&other.0).then(one.1.total_cmp(&other.1))
        })
    }

    pub fn stock_median_ms(&self) -> Option<f64> {
        self.controls.median()
    }

    fn open_mut(&mut self, at: usize) -> Option<&mut Trials> {
        let trials = self.candidates.get_mut(at)?.as_mut()?;
        (trials.judgement == Judgement::Open).then_some(trials)
    }

    fn judge(&mut self, at: usize, slow_stock_ms: f64) -> Option<()> {
        let (rivals, controls, stock_turns) = (self.rivals, self.controls, self.stock_turns);
        let trials = self.open_mut(at)?;
        let warm_up_ms = trials.warm_up_ms?;
        let latest_ms = trials.times.iter().next().unwrap_or(warm_up_ms);
        let best_ms = trials.times.iter().fold(warm_up_ms, f64::min);
        if trials.turns > 1 && best_ms > FAR_SLOWER_RATIO * slow_stock_ms {
            trials.judgement = Judgement::Slower;
        } else if trials.turns == stock_turns && trials.rounds.count() + 1 < stock_turns {
            let rounds = &mut trials.rounds;
            rounds.push(controls.iter().next()?, latest_ms);
            // A plan that is mostly fast and now and then very slow may save no time at all.
            let saves_time = trials.times.mean()? < controls.median()?;
            if rounds.is_faster(rivals) && saves_time {
                trials.judgement = Judgement::Faster(rounds.ratio());
            } else if rounds.is_futile() || rounds.count() >= MOST_ROUNDS {
                trials.judgement = match rounds.looks_slower() {
                    true => Judgement::Slower,
                    false => Judgement::NoFaster,
                };
            }
        }
        Some(())
    }
}
