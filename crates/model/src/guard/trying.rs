//! An experiment whose runs serve real clients, so that some of them show nothing.

use super::{Candidate, Reason};
use crate::experiment::{Arm, Experiment, Judgement, Limits, Times};

/// They are an earlier winner, the units alone, and the units with penalties.
const MOST_CANDIDATES: usize = 3;
/// A void trial is one that showed nothing, such as one that waited for a lock.
const MOST_VOID_TRIALS: u8 = 4;
/// A stray is a planning or a turn of stock that could not take part. This many in a row end it.
const MOST_STRAYS: u8 = 50;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Entry {
    candidate: Candidate,
    void_trials: u8,
    /// What to report if it ends without a judgement.
    reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Trying {
    entries: [Option<Entry>; MOST_CANDIDATES],
    pub experiment: Experiment<MOST_CANDIDATES>,
    strays: u8,
}

/// What a trial showed.
pub enum Trial {
    Took(f64),
    TookAtLeast(f64),
    Void,
    Rejected(Reason),
}

/// The fastest winner, or else the candidate that ran fastest.
pub struct Best {
    pub candidate: Candidate,
    pub ms: Option<f64>,
    pub reason: Reason,
}

impl Trying {
    /// Of candidates that have the same plan, only the first is tried.
    pub fn new(candidates: impl Iterator<Item = Candidate>, recent_stock: Times) -> Self {
        let mut entries = [None::<Entry>; MOST_CANDIDATES];
        for candidate in candidates {
            let is_its_place = |place: &&mut Option<Entry>| {
                place.is_none_or(|entry| entry.candidate.plan.shape == candidate.plan.shape)
            };
            if let Some(place) = entries.iter_mut().find(is_its_place) {
                place.get_or_insert(Entry {
                    candidate,
                    void_trials: 0,
                    reason: Reason::Incomparable,
                });
            }
        }
        let limits = Limits::cautious(entries.iter().flatten().count());
        Self {
            entries,
            experiment: Experiment::new(limits.candidates, limits, recent_stock),
            strays: 0,
        }
    }

    /// The candidates that are not judged yet.
    pub fn open(&self) -> impl Iterator<Item = &Candidate> {
        (self.experiment.open()).filter_map(|(at, _)| Some(&self.entry(at)?.candidate))
    }

    /// The shape of the plan whose turn it is, or none if it is stock's.
    pub fn next_shape(&self, dice: u32) -> Option<u32> {
        match self.experiment.next(dice)? {
            Arm::Stock => None,
            Arm::Candidate(at) => Some(self.entry(at)?.candidate.plan.shape),
        }
    }

    pub fn note_stray(&mut self) {
        self.strays = self.strays.saturating_add(1);
    }

    /// Keeps the shortest planning time that a candidate has had, because noise only adds time.
    pub fn note_planning(&mut self, again: &Candidate) {
        if let Some((_, Entry { candidate, .. })) = with_shape(&mut self.entries, again.plan.shape)
        {
            candidate.extra_planning_ms = candidate.extra_planning_ms.min(again.extra_planning_ms);
        }
    }

    pub fn note_stock_turn(&mut self, ms: f64) {
        self.strays = 0;
        self.experiment.note(Arm::Stock, ms);
    }

    pub fn note_trial(&mut self, shape: u32, trial: Trial) {
        let Some((at, entry)) = with_shape(&mut self.entries, shape) else {
            return;
        };
        let experiment = &mut self.experiment;
        match trial {
            Trial::Took(ms) => {
                experiment.note(Arm::Candidate(at), ms + entry.candidate.extra_planning_ms);
            }
            Trial::TookAtLeast(ms) if experiment.note_unfinished(at, ms) => {}
            Trial::TookAtLeast(_) | Trial::Void => {
                entry.void_trials = entry.void_trials.saturating_add(1);
                if entry.void_trials >= MOST_VOID_TRIALS {
                    experiment.withdraw(at);
                }
            }
            Trial::Rejected(reason) => {
                entry.reason = reason;
                experiment.withdraw(at);
            }
        }
    }

    pub fn is_over(&self) -> bool {
        self.open().next().is_none() || self.strays >= MOST_STRAYS
    }

    pub fn best(&self) -> Option<Best> {
        let (at, trials) = self.experiment.best()?;
        let entry = self.entry(at)?;
        Some(Best {
            candidate: entry.candidate,
            ms: trials.median_ms(),
            reason: match trials.judgement {
                Judgement::Faster(_) => Reason::Faster,
                Judgement::NoFaster => Reason::NoFaster,
                Judgement::Slower => Reason::Slower,
                Judgement::Open | Judgement::Withdrawn => entry.reason,
            },
        })
    }

    fn entry(&self, at: usize) -> Option<&Entry> {
        self.entries.get(at)?.as_ref()
    }
}

fn with_shape(entries: &mut [Option<Entry>], shape: u32) -> Option<(usize, &mut Entry)> {
    let mut entries = entries.iter_mut().flatten().enumerate();
    entries.find(|(_, entry)| entry.candidate.plan.shape == shape)
}
