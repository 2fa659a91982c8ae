//! Stock and its challengers take turns, in random order within each round.

use super::rule::{self, Evidence, FAR_SLOWER, Judgement};
use super::times::Times;
use super::{Candidate, Reason};

/// An earlier winner, the units alone, and the units with penalties.
const MOST_ENTRANTS: usize = 3;
/// Trials that told nothing, such as those that waited for a lock.
const MOST_VOID_TRIALS: u8 = 4;
/// Plannings or stock turns in a row that could not take part.
const MOST_STRAYS: u8 = 50;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Entrant {
    pub candidate: Candidate,
    warm_up_ms: Option<f64>,
    trials: Times,
    void_trials: u8,
    /// Its time over stock's, or why it is out.
    result: Option<Result<f64, Reason>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Contest {
    entrants: [Option<Entrant>; MOST_ENTRANTS],
    controls: Times,
    strays: u8,
}

/// What a trial showed.
pub enum Showing {
    Took(f64),
    TookAtLeast(f64),
    Nothing,
    Out(Reason),
}

impl Entrant {
    pub fn ms(&self) -> Option<f64> {
        self.trials.median().or(self.warm_up_ms)
    }

    pub fn result(&self) -> Result<f64, Reason> {
        self.result.unwrap_or(Err(Reason::Incomparable))
    }

    fn turns(&self) -> usize {
        usize::from(self.warm_up_ms.is_some()) + self.trials.len()
    }
}

impl Contest {
    /// Of candidates with one plan, the first enters.
    pub fn new(candidates: impl Iterator<Item = Candidate>) -> Self {
        let mut entrants = [None::<Entrant>; MOST_ENTRANTS];
        for candidate in candidates {
            let is_its_place = |place: &&mut Option<Entrant>| {
                place.is_none_or(|entrant| entrant.candidate.plan.shape == candidate.plan.shape)
            };
            if let Some(place) = entrants.iter_mut().find(is_its_place) {
                place.get_or_insert(Entrant {
                    candidate,
                    warm_up_ms: None,
                    trials: Times::default(),
                    void_trials: 0,
                    result: None,
                });
            }
        }
        Self {
            entrants,
            controls: Times::default(),
            strays: 0,
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Entrant> {
        self.entrants
            .iter()
            .flatten()
            .filter(|entrant| entrant.result.is_none())
    }

    /// The shape whose turn it is, or none for stock's.
    pub fn draw(&self, dice: u32) -> Option<u32> {
        // Stock has had its warm-up.
        let stock = (None, 1 + self.controls.len());
        let entrants = self
            .running()
            .map(|entrant| (Some(entrant.candidate.plan.shape), entrant.turns()));
        let mut arms: Vec<_> = entrants.chain([stock]).collect();
        let fewest = arms.iter().map(|&(_, turns)| turns).min();
        arms.retain(|&(_, turns)| Some(turns) == fewest);
        arms.get(dice as usize % arms.len().max(1))?.0
    }

    pub fn note_stray(&mut self) {
        self.strays = self.strays.saturating_add(1);
    }

    /// Planning is timed on each occasion, and the least is the truest.
    pub fn note_planning(&mut self, again: &Candidate) {
        if let Some(Entrant { candidate, .. }) = self.entrant(again.plan.shape) {
            candidate.extra_planning_ms = candidate.extra_planning_ms.min(again.extra_planning_ms);
        }
    }

    pub fn note_control(&mut self, ms: f64, stock: &Times) {
        self.strays = 0;
        self.controls.push(ms);
        self.judge(stock);
    }

    pub fn note_trial(&mut self, shape: u32, showing: Showing, stock: &Times) {
        let Some(entrant) = self.entrant(shape) else {
            return;
        };
        let is_far_slower = |ms| {
            stock
                .upper_quartile()
                .is_some_and(|slow_ms| ms > FAR_SLOWER * slow_ms)
        };
        match showing {
            Showing::Took(ms) => {
                let ms = ms + entrant.candidate.extra_planning_ms;
                match entrant.warm_up_ms {
                    None => entrant.warm_up_ms = Some(ms),
                    Some(_) => entrant.trials.push(ms),
                }
            }
            Showing::TookAtLeast(ms) if is_far_slower(ms) => {
                entrant.result = Some(Err(Reason::Slower))
            }
            Showing::TookAtLeast(_) | Showing::Nothing => {
                entrant.void_trials += 1;
                if entrant.void_trials >= MOST_VOID_TRIALS {
                    entrant.result = Some(Err(Reason::Incomparable));
                }
            }
            Showing::Out(reason) => entrant.result = Some(Err(reason)),
        }
        self.judge(stock);
    }

    pub fn is_over(&self) -> bool {
        self.running().next().is_none() || self.strays >= MOST_STRAYS
    }

    /// The fastest winner, or else the loser that ran fastest.
    pub fn best(&self) -> Option<&Entrant> {
        let rank = |entrant: &Entrant| {
            [entrant.result().ok(), entrant.ms()].map(|value| value.unwrap_or(f64::MAX))
        };
        let order = |one: &&Entrant, other: &&Entrant| {
            rank(one)
                .partial_cmp(&rank(other))
                .unwrap_or(std::cmp::Ordering::Equal)
        };
        self.entrants.iter().flatten().min_by(order)
    }

    pub fn stock_ms(&self) -> Option<f64> {
        self.controls.median()
    }

    fn entrant(&mut self, shape: u32) -> Option<&mut Entrant> {
        let mut entrants = self.entrants.iter_mut().flatten();
        entrants.find(|entrant| entrant.result.is_none() && entrant.candidate.plan.shape == shape)
    }

    fn judge(&mut self, stock: &Times) {
        for entrant in self.entrants.iter_mut().flatten() {
            let (None, Some(warm_up_ms)) = (entrant.result, entrant.warm_up_ms) else {
                continue;
            };
            let evidence = Evidence {
                warm_up_ms,
                trials: &entrant.trials,
                controls: &self.controls,
                stock,
            };
            entrant.result = match rule::judge(&evidence) {
                Judgement::Open => None,
                Judgement::Slower => Some(Err(Reason::Slower)),
                Judgement::NoFaster => Some(Err(Reason::NoFaster)),
                Judgement::Faster(ratio) => Some(Ok(ratio)),
            };
        }
    }
}
