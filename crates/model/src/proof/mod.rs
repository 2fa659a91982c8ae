//! Proves that settings for a whole server make its workload faster, and no statement slower.
//!
//! Settings also reach statements that nobody has seen, so they are chosen on one half of the
//! statements and confirmed on the other, by the one rule. Only a plan that changes is run, and its
//! runs serve all settings that give it.
//!
//! 1. Each case is planned under each candidate, and a changed plan counts by its statement's
//!    calls.
//! 2. One half ranks the candidates. Of the best three, the first is proved that makes the other
//!    half faster, and by 2% or more.
//! 3. All statements are checked for losers under that candidate. One loses if its new plan is over
//!    10% slower, fails, gives other rows, is not safe or gets more JIT, or if either plan scans an
//!    index that can be approximate.

mod candidates;
mod progress;
#[cfg(test)]
mod tests;
pub(crate) mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use self::candidates::{Choice, Costs, MOST_CANDIDATES, candidates};
pub use self::progress::{Progress, Refusal, Request, Stage};
use crate::experiment::{FAR_SLOWER_RATIO, Rounds, schedule};
use crate::search::Ran;
use crate::statistics::median;

/// So many of the fastest candidates get a confirmation, and share its error budget.
const MOST_CONFIRMED: usize = 3;
/// A smaller share of the time is not worth the risk to the statements that were not seen.
pub const LEAST_SAVING: f64 = 0.02;
/// What is found on a smaller share of the time says too little about the rest.
pub const LEAST_COVERAGE: f64 = 0.2;
/// A shorter limit is finer than a run can be cut off.
const LEAST_LIMIT_MS: f64 = 10.0;
/// After so many rounds, a plan that takes under this share of the present one's time is no loser.
const CLEARED_AFTER: [(u32, f64); 3] = [(1, 0.5), (2, 0.85), (4, 1.02)];
const USUAL_ROUNDS: u32 = 8;
const MOST_ROUNDS: u32 = 24;

/// A statement with one set of constants.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Case {
    pub statement: u64,
    /// The clients' calls that it stands for.
    pub calls: f64,
    /// What the clients' runs took, which spares running a plan that does not change.
    pub clients_ms: Option<f64>,
}

/// What new settings would do to one case.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(tag = "harm", rename_all = "snake_case"))]
pub enum Harm {
    Slower {
        present_ms: f64,
        /// It is absent if the new plan was cut off.
        ms: Option<f64>,
    },
    Fails,
    OtherRows,
    OtherOrder,
    RowsUncompared,
    ApproximateIndex,
    /// It falls under the rule for plans that are not safe, or gets more JIT, which no replay can time.
    NotSafe,
}

/// Plans and runs the cases, which are known by their numbers. `None` is the present settings.
pub trait Workload {
    type Settings: Copy;
    type Stop;

    /// Returns a hash of the plan, or `None` if the case cannot be planned.
    fn plan(
        &mut self,
        case: usize,
        settings: Option<&Self::Settings>,
    ) -> Result<Option<u64>, Self::Stop>;
    fn run(
        &mut self,
        case: usize,
        settings: Option<&Self::Settings>,
        limit_ms: f64,
    ) -> Result<Ran, Self::Stop>;
    /// Returns what a client could see of the new plan besides its time. Both plans have run.
    fn harm(&mut self, case: usize, settings: &Self::Settings) -> Result<Option<Harm>, Self::Stop>;
    /// Whether a statement that would lose can keep its present plans.
    fn can_keep(&self) -> bool {
        false
    }
    /// The longest that any run of the case may take.
    fn limit_ms(&self, case: usize) -> f64;
    fn dice(&mut self) -> u32;
}

/// What the half that did not choose the settings gains from them.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Gain {
    /// The half's time under the present settings, weighted by calls.
    pub present_ms: f64,
    pub saving: f64,
    pub interval: Option<[f64; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Finding<L = Vec<(usize, Harm)>> {
    Proved(Gain),
    ChangesNoPlan,
    /// They were no faster on the half that chooses.
    NoFaster,
    /// The half that confirms has no plan that they change.
    Unconfirmed,
    /// The half that confirms gained too little, or nothing beyond noise.
    NoClearGain(Gain),
    /// The half that confirms takes this share more time, if none of it keeps its plan.
    SlowerUnseen(f64),
    /// These would lose, and cannot keep their plans.
    Harms(L),
    /// Faster candidates were confirmed in its place.
    Outranked,
}

impl<L> Finding<L> {
    pub fn map<M>(self, losers: impl FnOnce(L) -> M) -> Finding<M> {
        match self {
            Self::Proved(gain) => Finding::Proved(gain),
            Self::ChangesNoPlan => Finding::ChangesNoPlan,
            Self::NoFaster => Finding::NoFaster,
            Self::Unconfirmed => Finding::Unconfirmed,
            Self::NoClearGain(gain) => Finding::NoClearGain(gain),
            Self::SlowerUnseen(share) => Finding::SlowerUnseen(share),
            Self::Harms(all) => Finding::Harms(losers(all)),
            Self::Outranked => Finding::Outranked,
        }
    }
}

/// The runs of one case's other plan.
#[derive(Default)]
struct Trial {
    first: Option<Ran>,
    /// The present plan's time and its own, in each round.
    rounds: Vec<(f64, f64)>,
    was_last_cut_off: bool,
    has_failed: bool,
}

pub struct Proof<'a, W> {
    workload: &'a mut W,
    cases: &'a [Case],
    /// A case that fails under the present settings has no plan, and is in neither half.
    present_plans: Vec<Option<u64>>,
    present_ms: HashMap<usize, Option<f64>>,
    trials: HashMap<(usize, Option<u64>), Trial>,
    pub choosing: Vec<usize>,
    pub confirming: Vec<usize>,
    /// The statements that keep their plans under the settings whose losers were last looked for.
    pub kept: BTreeSet<u64>,
}

/// A case, and the hash of the plan that it gets in place of its present one.
type Move = (usize, Option<u64>);

impl<'a, W: Workload> Proof<'a, W> {
    /// Halves the statements. Those whose plans `likely` settings change are shared out first, so
    /// that each half gets some. A statement's cases stay together.
    pub fn new(
        workload: &'a mut W,
        cases: &'a [Case],
        likely: &[W::Settings],
    ) -> Result<Self, W::Stop> {
        let present_plans = (0..cases.len()).map(|case| workload.plan(case, None));
        let mut proof = Self {
            present_plans: present_plans.collect::<Result<_, _>>()?,
            workload,
            cases,
            present_ms: HashMap::new(),
            trials: HashMap::new(),
            choosing: Vec::new(),
            confirming: Vec::new(),
            kept: BTreeSet::new(),
        };
        let mut statements = BTreeMap::<u64, (usize, Vec<usize>)>::new();
        for (at, case) in cases.iter().enumerate() {
            if proof.present_plans[at].is_some() {
                let (moves, members) = statements.entry(case.statement).or_default();
                members.push(at);
                for settings in likely {
                    *moves += proof.moves(&[at], settings)?.len();
                }
            }
        }
        let mut statements = Vec::from_iter(statements.into_values());
        statements.sort_by_key(|(moves, members)| std::cmp::Reverse(moves.div_ceil(members.len())));
        for (rank, (_, members)) in statements.into_iter().enumerate() {
            match rank % 2 {
                0 => proof.choosing.extend(members),
                _ => proof.confirming.extend(members),
            }
        }
        Ok(proof)
    }

    /// Returns a finding for each candidate. At most one is proved.
    pub fn judge(&mut self, candidates: &[W::Settings]) -> Result<Vec<Finding>, W::Stop> {
        let (mut findings, mut faster) = (Vec::new(), Vec::new());
        for (at, settings) in candidates.iter().enumerate() {
            let saved_ms = self.screen(settings)?;
            let all = [&self.choosing[..], &self.confirming].concat();
            findings.push(if saved_ms > 0.0 {
                faster.push((at, saved_ms));
                Finding::Outranked
            } else if self.moves(&all, settings)?.is_empty() {
                Finding::ChangesNoPlan
            } else {
                Finding::NoFaster
            });
        }
        // A DBA who must mend the losers by hand needs their names.
        let mildest = findings.iter().position(|it| *it == Finding::NoFaster);
        if let Some(at) = mildest.filter(|_| faster.is_empty() && !self.workload.can_keep()) {
            let losers = self.losers(&candidates[at])?;
            if !losers.is_empty() {
                findings[at] = Finding::Harms(losers);
            }
        }
        // The sort is stable, so the earlier one stays ahead among those that give the same plans.
        faster.sort_by(|one, other| other.1.total_cmp(&one.1));
        let (rivals, mut confirmations) = (faster.len().min(MOST_CONFIRMED), 0);
        let mut judged = HashMap::new();
        for (at, _) in faster {
            let settings = &candidates[at];
            // Settings that give the same plans are no new rival.
            let moves = self.moves(&[&self.choosing[..], &self.confirming].concat(), settings)?;
            if let Some(&twin) = judged.get(&moves) {
                findings[at] = Finding::clone(&findings[twin]);
                continue;
            }
            judged.insert(moves, at);
            let losers = self.losers(settings)?;
            findings[at] = match losers[..] {
                [] => {
                    confirmations += 1;
                    self.confirm(settings, rivals)?
                }
                _ => Finding::Harms(losers),
            };
            if matches!(findings[at], Finding::Proved(_)) || confirmations == rivals {
                break;
            }
        }
        Ok(findings)
    }

    /// Returns the time that the settings save on the half that chooses, from one run of each plan.
    pub fn screen(&mut self, settings: &W::Settings) -> Result<f64, W::Stop> {
        let mut saved_ms = 0.0;
        for changed @ (case, _) in self.moves(&self.choosing.clone(), settings)? {
            let Some(present_ms) = self.present_ms(case)? else {
                continue;
            };
            let limit_ms = self.far_behind(case, present_ms);
            let ran = match self.trials.entry(changed).or_default().first {
                Some(ran) => ran,
                None => self.workload.run(case, Some(settings), limit_ms)?,
            };
            self.trials.entry(changed).or_default().first = Some(ran);
            let ms = match ran {
                Ran::Took(ms) => ms,
                Ran::CutOff | Ran::Failed => limit_ms,
            };
            saved_ms += self.cases[case].calls * (present_ms - ms);
        }
        Ok(saved_ms)
    }

    /// The time of the half that chooses, under the present settings.
    pub fn choosing_ms(&mut self) -> Result<f64, W::Stop> {
        self.total_ms(&self.choosing.clone())
    }

    fn total_ms(&mut self, cases: &[usize]) -> Result<f64, W::Stop> {
        let mut total_ms = 0.0;
        for &case in cases {
            let ms = match self.cases[case].clients_ms {
                None => self.present_ms(case)?,
                known => known,
            };
            total_ms += self.cases[case].calls * ms.unwrap_or_default();
        }
        Ok(total_ms)
    }

    fn moves(&mut self, cases: &[usize], settings: &W::Settings) -> Result<Vec<Move>, W::Stop> {
        let mut moves = Vec::new();
        for &case in cases {
            let plan = self.workload.plan(case, Some(settings))?;
            if plan != self.present_plans[case] {
                moves.push((case, plan));
            }
        }
        Ok(moves)
    }

    /// The first run only warms the caches, unless it does not finish. Returns `None` if it fails.
    fn present_ms(&mut self, case: usize) -> Result<Option<f64>, W::Stop> {
        if let Some(&known) = self.present_ms.get(&case) {
            return Ok(known);
        }
        let limit_ms = self.workload.limit_ms(case);
        let ms = match self.workload.run(case, None, limit_ms)? {
            Ran::Took(first_ms) => match self.workload.run(case, None, limit_ms)? {
                Ran::Took(ms) => Some(ms.min(first_ms)),
                _ => Some(first_ms),
            },
            Ran::CutOff => Some(limit_ms),
            Ran::Failed => None,
        };
        self.present_ms.insert(case, ms);
        Ok(ms)
    }

    fn far_behind(&self, case: usize, ms: f64) -> f64 {
        ((FAR_SLOWER_RATIO * ms).max(LEAST_LIMIT_MS)).min(self.workload.limit_ms(case))
    }

    /// Returns the times of a round, which is run if it is new. They are absent if a plan fails.
    fn round(
        &mut self,
        changed @ (case, _): Move,
        settings: &W::Settings,
        round: u32,
    ) -> Result<Option<(f64, f64)>, W::Stop> {
        let Some(present_ms) = self.present_ms(case)? else {
            return Ok(None);
        };
        let (most_ms, limit_ms) = (
            self.workload.limit_ms(case),
            self.far_behind(case, present_ms),
        );
        let trial = self.trials.entry(changed).or_default();
        while trial.rounds.len() <= round as usize && !trial.has_failed {
            let mut ms = [most_ms, limit_ms];
            for arm in Vec::from_iter(schedule(2, 1, || self.workload.dice())) {
                let settings = (arm == 1).then_some(settings);
                let ran = self.workload.run(case, settings, ms[arm])?;
                if let Ran::Took(took_ms) = ran {
                    ms[arm] = took_ms;
                }
                trial.has_failed |= ran == Ran::Failed;
                if settings.is_some() {
                    trial.was_last_cut_off = ran == Ran::CutOff;
                }
            }
            // The server may have become busier, and a run that is cut off must still be far behind.
            if trial.was_last_cut_off {
                ms[1] = ms[1].max(FAR_SLOWER_RATIO * ms[0]);
            }
            trial.rounds.push(ms.into());
        }
        Ok((trial.rounds.get(round as usize).copied()).filter(|_| !trial.has_failed))
    }

    /// Returns the cases that would lose, unless their statements can keep their plans.
    pub fn losers(&mut self, settings: &W::Settings) -> Result<Vec<(usize, Harm)>, W::Stop> {
        let mut losers = Vec::new();
        self.kept.clear();
        for changed @ (case, _) in
            self.moves(&[&self.choosing[..], &self.confirming].concat(), settings)?
        {
            let statement = self.cases[case].statement;
            if self.kept.contains(&statement) {
                continue;
            }
            // A present plan that cannot be run leaves nothing to compare with.
            let harm = match self.present_ms(case)? {
                Some(_) => self.harm(changed, settings)?,
                None => self.workload.can_keep().then_some(Harm::RowsUncompared),
            };
            match harm {
                Some(_) if self.workload.can_keep() => _ = self.kept.insert(statement),
                harm => losers.extend(harm.map(|harm| (case, harm))),
            }
        }
        Ok(losers)
    }

    /// A plan that still looks over 10% slower after all its rounds is a loser, if perhaps by chance.
    fn harm(&mut self, changed: Move, settings: &W::Settings) -> Result<Option<Harm>, W::Stop> {
        let (mut rounds, mut present) = (Rounds::default(), Vec::new());
        let is_settled = |rounds: &Rounds| match rounds.looks_slower() {
            true => rounds.is_slower(1) || rounds.count() >= MOST_ROUNDS,
            false => {
                let clears = |&(count, ratio)| rounds.count() >= count && rounds.ratio() < ratio;
                CLEARED_AFTER.iter().any(clears) || rounds.count() >= USUAL_ROUNDS
            }
        };
        while !is_settled(&rounds) {
            let Some((present_ms, ms)) = self.round(changed, settings, rounds.count())? else {
                return Ok(Some(Harm::Fails));
            };
            rounds.push(present_ms, ms);
            present.push(present_ms);
        }
        if !rounds.looks_slower() {
            return self.workload.harm(changed.0, settings);
        }
        let present_ms = median(present).unwrap_or_default();
        Ok(Some(Harm::Slower {
            present_ms,
            ms: (!self.trials[&changed].was_last_cut_off).then(|| present_ms * rounds.ratio()),
        }))
    }

    /// A round's time is that of all the changed plans in the half that confirms, by their calls.
    /// The gain is what those statements get, so a case that keeps its plan has none. But the half
    /// also stands for statements that nobody has seen or protects, so it must not lose without that.
    fn confirm(&mut self, settings: &W::Settings, rivals: usize) -> Result<Finding, W::Stop> {
        let mut unchanged = self.confirming.clone();
        let mut moves = self.moves(&unchanged, settings)?;
        moves.retain(|(case, _)| self.present_ms.get(case) != Some(&None));
        unchanged.retain(|&case| moves.iter().all(|changed| changed.0 != case));
        if moves.is_empty() {
            return Ok(Finding::Unconfirmed);
        }
        let (mut rounds, mut unprotected, mut changed_ms) =
            (Rounds::default(), Rounds::default(), 0.0);
        while !rounds.is_faster(rivals) && !rounds.is_futile() && rounds.count() < MOST_ROUNDS {
            let (mut present_total_ms, mut total_ms, mut unprotected_ms) = (0.0, 0.0, 0.0);
            for &changed @ (case, _) in &moves {
                let is_kept = self.kept.contains(&self.cases[case].statement);
                let (present_ms, ms) = match self.round(changed, settings, rounds.count())? {
                    Some(both) => both,
                    None if !self.workload.can_keep() => {
                        return Ok(Finding::Harms(vec![(case, Harm::Fails)]));
                    }
                    None => {
                        self.kept.insert(self.cases[case].statement);
                        let present_ms = self.present_ms(case)?.unwrap_or_default();
                        (present_ms, FAR_SLOWER_RATIO * present_ms)
                    }
                };
                present_total_ms += self.cases[case].calls * present_ms;
                total_ms += self.cases[case].calls * if is_kept { present_ms } else { ms };
                unprotected_ms += self.cases[case].calls * ms;
            }
            rounds.push(present_total_ms, total_ms);
            unprotected.push(present_total_ms, unprotected_ms);
            changed_ms += (present_total_ms - changed_ms) / f64::from(rounds.count());
        }
        let present_ms = changed_ms + self.total_ms(&unchanged)?;
        let saving = |ratio: f64| (1.0 - ratio) * changed_ms / present_ms.max(f64::MIN_POSITIVE);
        let gain = Gain {
            present_ms,
            saving: saving(rounds.ratio()),
            interval: (rounds.interval(rivals)).map(|[low, high]| [high, low].map(saving)),
        };
        Ok(match saving(unprotected.ratio()) {
            share if share < 0.0 => Finding::SlowerUnseen(-share),
            _ if rounds.is_faster(rivals) && gain.saving >= LEAST_SAVING => Finding::Proved(gain),
            _ => Finding::NoClearGain(gain),
        })
    }
}
