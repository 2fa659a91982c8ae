//! A band is the runs of one statement that have the same stock plan at about the same cost. This
//! is its verdict, and what replays and the DBA do to that.
//!
//! A run's estimated cost must be within a factor of 1.41 of the band's first cost. A generic plan
//! has one cost, and so one band, whatever its parameters' values.

use super::candidate::{Check, Outcome, Slowest};
use super::{
    Candidate, Decision, Kind, PlanFingerprint, Reason, RunTimes, StatementId, Totals, Winner,
};
use crate::Units;
use crate::cost::FORMULAS_VERSION;

const TOLERATED_SLOW_RUNS: u32 = 3;

/// No band is `Learning`, `Trying` or `Skipped`. Those describe a statement that has no verdict yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Observed,
    Learning,
    Waiting,
    Trying,
    Skipped,
    Stock,
    Recommended,
    Adopted,
}

/// What the DBA has said about a winner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Answer {
    Accepted,
    Declined,
}

/// Whose acceptance lets a session run a winner. Anyone may set the mode, so a session under
/// `guarded` must not be able to change the plans of one under `recommend`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Consent {
    #[default]
    Dba,
    Guard,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum BandState {
    Observed,
    Stock,
    Recommended(Winner),
    Adopted(Winner),
    /// The winner was adopted, and waits for a replay to clear it.
    Suspended(Winner),
    /// It is no band of runs, but says that all of the statement's stock plans are made with these costs.
    Kept(Units),
}

/// The slowest client's run that a winner is suspended for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Alarm {
    pub ms: f32,
    /// Whether it computed for so long that no cold cache or hiccup can account for it.
    pub is_gross: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Band {
    pub statement: StatementId,
    pub stock: PlanFingerprint,
    /// The stock plan's time when the verdict was reached.
    pub stock_ms: Option<f64>,
    pub is_pinned: bool,
    pub runs: u64,
    /// The replayed runs of candidates.
    pub trials: u64,
    /// The clients' runs of the stock plan.
    pub before: Totals,
    /// What the winner's runs would have taken at the mean of `before`, less what they took.
    pub saved_ms: f64,
    /// The time that its replays have taken.
    pub lost_ms: f64,
    pub decided_at_us: Option<i64>,
    pub last_used_us: i64,
    pub(super) state: BandState,
    pub(super) reason: Reason,
    pub(super) answer: Option<Answer>,
    /// Whether the planner no longer gives the winner, which is kept in case it does again. Beside
    /// a recommendation, it says that the earlier winner was lost.
    pub(super) is_lost: bool,
    /// The winner's slowest replay when it was last restored.
    pub(super) cleared_ms: f64,
    /// So many runs that only `cleared_ms` allows have it suspended all the same.
    pub(super) tolerated_slow_runs: u32,
    /// The saving when a check last found it no slower than the stock plan.
    pub(super) saved_when_checked_ms: f64,
    pub(super) alarm: Option<Alarm>,
    /// The saving when it was last restored after a slow run that no replay could explain.
    pub(super) saved_when_excused_ms: Option<f64>,
    /// So many runs in a row that do not get the winner have it checked.
    pub(super) tolerated_misses: u32,
    /// The kind and the time of a winner that was withdrawn.
    pub(super) loser: Option<(Kind, Option<f64>)>,
    /// On a standby, the primary's decision when it was last copied.
    pub(super) followed: Option<Decision>,
    /// The version of the cost formulas under which the winner's settings last gave its plan.
    pub(super) formulas: u32,
    /// The times that have just changed the verdict, until the history takes them.
    pub(super) deciding_times: Option<RunTimes>,
}

impl Verdict {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Observed => "observed",
            Self::Learning => "learning",
            Self::Waiting => "waiting",
            Self::Trying => "trying",
            Self::Skipped => "skipped",
            Self::Stock => "stock",
            Self::Recommended => "recommended",
            Self::Adopted => "adopted",
        }
    }
}

impl Band {
    /// Makes a band that has no verdict, as `observe` does for a plan that would change.
    pub fn observed(statement: StatementId, stock: PlanFingerprint, now_us: i64) -> Self {
        Self {
            statement,
            stock,
            stock_ms: None,
            is_pinned: false,
            runs: 0,
            trials: 0,
            before: Totals::default(),
            saved_ms: 0.0,
            lost_ms: 0.0,
            decided_at_us: None,
            last_used_us: now_us,
            state: BandState::Observed,
            reason: Reason::WouldChange,
            answer: None,
            is_lost: false,
            cleared_ms: 0.0,
            tolerated_slow_runs: TOLERATED_SLOW_RUNS,
            saved_when_checked_ms: 0.0,
            alarm: None,
            saved_when_excused_ms: None,
            tolerated_misses: 2,
            loser: None,
            followed: None,
            formulas: FORMULAS_VERSION,
            deciding_times: None,
        }
    }

    /// Takes the outcome of a search. A winner is only recommended, unless `consent` is the guard's
    /// and the winner is safe.
    pub fn note_search(&mut self, outcome: &Outcome, consent: Consent, now_us: i64) {
        let is_kept = match self.state {
            // The DBA has put this plan here during the search.
            BandState::Adopted(_) => true,
            // A withdrawal's reason says more than that no other plan won.
            BandState::Stock => outcome.winner.is_none(),
            _ => false,
        };
        if is_kept || self.is_pinned && !self.has_lost_its_plan() {
            return;
        }
        self.is_lost = self.misses_its_winner();
        self.state = (outcome.winner).map_or(BandState::Stock, BandState::Recommended);
        // The replays are as blind as they were.
        let is_refuted = self.reason == Reason::SlowerForClients;
        self.reason = if is_refuted {
            Reason::RefutedBefore
        } else {
            outcome.reason
        };
        (self.stock_ms, self.decided_at_us) = (outcome.stock_ms, Some(now_us));
        (self.cleared_ms, self.saved_when_excused_ms) = (0.0, None);
        (self.formulas, self.tolerated_slow_runs) = (FORMULAS_VERSION, TOLERATED_SLOW_RUNS);
        // An acceptance was of another plan. A refusal still keeps the guard from accepting.
        self.answer.take_if(|answer| *answer == Answer::Accepted);
        self.adopt_if_allowed(consent);
    }

    /// Takes the result of checking the winner again.
    pub fn note_check(&mut self, check: Check, slowest: Slowest, now_us: i64) {
        let Some(&winner) = self.proved().filter(|_| !self.is_pinned) else {
            return;
        };
        self.deciding_times = Some(check.times);
        // The clients have moved on to values for which stock is not as slow as it was for them before.
        if check.objection == Some(Reason::SlowerOnASample) {
            self.saved_ms = self.saved_ms.min(self.saved_when_checked_ms);
        }
        self.saved_when_checked_ms = self.saved_ms;
        let caution = match check.objection {
            Some(fault) if !fault.needs_acceptance() => return self.settle_on_stock(fault, now_us),
            // Rows that agreed before are no worse because stock has become too slow to compare.
            Some(Reason::RowsUncompared) => Some(self.reason).filter(|it| it.needs_acceptance()),
            caution => caution,
        };
        // `cvmtune tune --apply` has accepted its plan only as a safe one.
        let is_accepted = self.answer == Some(Answer::Accepted) && self.reason != Reason::Tuned;
        self.reason = caution.unwrap_or(self.reason);
        if caution.is_some() && !is_accepted {
            self.state = BandState::Recommended(winner);
            self.answer.take_if(|answer| *answer == Answer::Accepted);
        } else if self.is_suspended() {
            self.end_suspension(winner, slowest, now_us);
        }
    }

    /// Takes the result of planning the adopted winner again.
    pub fn note_planning(&mut self, is_planned: bool) {
        self.is_lost = !is_planned && matches!(self.state, BandState::Adopted(_));
    }

    /// Takes the lasting shapes of a stored winner from a planning that has given it.
    pub fn note_shapes(&mut self, stock: &PlanFingerprint, plan: &PlanFingerprint) {
        if let BandState::Adopted(winner) = &mut self.state {
            winner.candidate.plan.lasting_shape = plan.lasting_shape;
            self.stock.lasting_shape = stock.lasting_shape;
        }
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost && matches!(self.state, BandState::Adopted(_))
    }

    /// Whether the planner has ceased to give its winner, and no other runs in its place.
    pub fn misses_its_winner(&self) -> bool {
        let is_gone = [Reason::PlansChanged, Reason::FormulasChanged].contains(&self.reason);
        self.is_lost || self.state == BandState::Stock && is_gone
    }

    /// Whether its winner has failed for a client in a way that a new search would not see.
    pub fn is_refuted(&self) -> bool {
        let is_the_clients = [Reason::Failed, Reason::SlowerForClients].contains(&self.reason);
        self.state == BandState::Stock && is_the_clients && self.loser.is_some()
    }

    /// Ties a winner that was stored or handed over to the expressions of its first check.
    pub fn note_expressions(&mut self, stock_expressions: Option<u32>) {
        if let BandState::Recommended(winner) | BandState::Adopted(winner) = &mut self.state {
            let own = &mut winner.candidate.stock_expressions;
            *own = own.or(stock_expressions);
        }
    }

    /// The winner, if it was found with prices under other formulas than today's.
    pub fn winner_to_migrate(&self) -> Option<&Candidate> {
        let candidate = &self.proved()?.candidate;
        (self.formulas != FORMULAS_VERSION && candidate.config.prices.is_some())
            .then_some(candidate)
    }

    /// Takes the result of planning that winner again. A pin stays, but cannot keep a plan that
    /// nothing makes any more.
    pub fn note_migration(&mut self, is_still_planned: bool, now_us: i64) {
        match is_still_planned {
            _ if self.winner_to_migrate().is_none() => {}
            true => self.formulas = FORMULAS_VERSION,
            false => self.settle_on_stock(Reason::FormulasChanged, now_us),
        }
    }

    /// Such a band is searched again even if it is pinned.
    pub fn has_lost_its_plan(&self) -> bool {
        (self.state, self.reason) == (BandState::Stock, Reason::FormulasChanged)
    }

    pub fn verdict(&self) -> Verdict {
        match self.state {
            BandState::Observed => Verdict::Observed,
            BandState::Stock | BandState::Kept(_) => Verdict::Stock,
            BandState::Adopted(_) if self.is_lost => Verdict::Stock,
            BandState::Recommended(_) => Verdict::Recommended,
            BandState::Adopted(_) => Verdict::Adopted,
            BandState::Suspended(_) => Verdict::Waiting,
        }
    }

    pub fn reason(&self) -> &'static str {
        match self.state {
            BandState::Suspended(_) => Reason::Suspended.as_str(),
            BandState::Adopted(_) if self.is_lost => Reason::Lost.as_str(),
            _ => self.reason.as_str(),
        }
    }

    pub fn kept_costs(&self) -> Option<Units> {
        match self.state {
            BandState::Kept(costs) => Some(costs),
            _ => None,
        }
    }

    /// Whether losing it could change a plan.
    pub(super) fn holds_a_plan(&self) -> bool {
        self.proved().is_some() || self.kept_costs().is_some()
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.state, BandState::Suspended(_))
    }

    pub fn is_settled(&self) -> bool {
        self.state != BandState::Observed
    }

    /// The plan that won, whether or not it runs.
    pub fn proved(&self) -> Option<&Winner> {
        match &self.state {
            BandState::Recommended(winner)
            | BandState::Adopted(winner)
            | BandState::Suspended(winner) => Some(winner),
            BandState::Observed | BandState::Stock | BandState::Kept(_) => None,
        }
    }

    /// The plan that a session runs in place of stock's.
    pub fn winner(&self, consent: Consent) -> Option<&Candidate> {
        let is_allowed = consent == Consent::Guard || self.answer == Some(Answer::Accepted);
        match &self.state {
            BandState::Adopted(winner) if is_allowed => Some(&winner.candidate),
            _ => None,
        }
    }

    /// The kind and the time of the winner, or else of the last one that was withdrawn.
    pub fn candidate(&self) -> Option<(Kind, Option<f64>)> {
        let winner = self.proved().map(|it| (it.candidate.kind, Some(it.ms)));
        (winner.or(self.loser)).or(self.kept_costs().map(|_| (Kind::Kept, None)))
    }

    pub fn awaits_acceptance(&self) -> bool {
        self.proved().is_some() && self.answer != Some(Answer::Accepted) || self.is_undone()
    }

    /// Without a winner, this only takes an undo back.
    pub fn accept(&mut self) {
        self.answer = self.proved().map(|_| Answer::Accepted);
        if let BandState::Recommended(winner) = self.state {
            (self.state, self.is_lost) = (BandState::Adopted(winner), false);
        }
    }

    /// The band with its winner in force, if that is safe. A check that finds it not safe ends that.
    pub(super) fn tuned(&self) -> Option<Self> {
        let (BandState::Recommended(mut winner) | BandState::Adopted(mut winner)) = self.state
        else {
            return None;
        };
        winner.candidate.kind = Kind::Tuned;
        (!self.reason.needs_acceptance()).then_some(Self {
            state: BandState::Adopted(winner),
            reason: Reason::Tuned,
            is_lost: false,
            answer: Some(Answer::Accepted),
            ..*self
        })
    }

    /// The application may bind other types, so its own first sample gives the expressions.
    pub(super) fn copied_to(mut self, statement: StatementId) -> Self {
        if let BandState::Adopted(winner) = &mut self.state {
            winner.candidate.stock_expressions = None;
        }
        self.followed = None;
        (self.statement, self.runs, self.saved_ms) = (statement, 0, 0.0);
        self.saved_when_checked_ms = 0.0;
        self
    }

    pub fn is_undone(&self) -> bool {
        self.answer == Some(Answer::Declined)
    }

    pub fn can_be_undone(&self) -> bool {
        matches!(self.state, BandState::Adopted(_) | BandState::Suspended(_))
    }

    /// Goes back to the stock plan, and keeps the winner as a recommendation.
    pub fn undo(&mut self) {
        if let BandState::Adopted(winner) | BandState::Suspended(winner) = self.state {
            (self.state, self.answer) = (BandState::Recommended(winner), Some(Answer::Declined));
            (self.alarm, self.is_lost) = (None, false);
        }
    }

    /// Freezes the verdict. A band that runs no winner is pinned to the stock plan.
    pub fn pin(&mut self, to_stock: bool, now_us: i64) {
        match self.state {
            BandState::Kept(_) => {}
            BandState::Stock if !self.has_lost_its_plan() => {}
            BandState::Adopted(_) if !to_stock => self.accept(),
            _ => self.settle_on_stock(Reason::Pinned, now_us),
        }
        self.is_pinned = true;
    }

    pub(super) fn may_be_adopted(&self, consent: Consent) -> bool {
        matches!((self.state, self.answer), (BandState::Recommended(_), None))
            && consent == Consent::Guard
            && !self.reason.needs_acceptance()
            && !self.is_pinned
    }

    pub(super) fn adopt_if_allowed(&mut self, consent: Consent) {
        if let Some(&winner) = self.proved().filter(|_| self.may_be_adopted(consent)) {
            (self.state, self.is_lost) = (BandState::Adopted(winner), false);
        }
    }

    pub(super) fn settle_on_stock(&mut self, reason: Reason, now_us: i64) {
        (self.loser, self.alarm, self.is_lost) = (self.candidate(), None, false);
        (self.state, self.reason, self.decided_at_us) = (BandState::Stock, reason, Some(now_us));
    }
}
