//! Says where this machine's overhead is, and what to change about it. `docs/advise.md` has each
//! rule, with its source.
//!
//! A rule gives an exact change only where the facts show that it is safe. Where they are missing
//! it says which would help, and where a change could keep PostgreSQL from starting it is left to
//! the administrator.

mod change;
mod facts;
mod gain;
mod initramfs;
mod item;
mod patroni;
mod recent;
pub mod report;
mod reverted;
mod rules;
#[cfg(test)]
mod tests;
mod trial;

use serde::Serialize;

pub use change::{Change, Effect, Step};
pub use facts::Facts;
pub use gain::{Basis, Gain};
pub use item::Item;
pub use recent::RecentPast;
pub use reverted::steps_after_removing;
pub use rules::{ALLOCATOR_VARIABLES, DROP_IN_FOLDERS, drop_in_item};
pub use trial::{Load, Outcome, Trial, Verdict, Verified};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AdviceState {
    /// The change is advised.
    Open,
    /// The change is made, and waits for a restart or a boot.
    Applied,
    /// The change gained nothing in a trial here, or what it would lower takes too little time.
    NoGain,
    /// Something costs time, but no change is safe.
    Blocked,
    Right,
    NotApplicable,
    /// The facts do not suffice to judge it.
    Unknown,
}

/// What would let a rule judge, or give a more exact change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Root,
    Connection,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Advice {
    pub item: Item,
    pub state: AdviceState,
    /// What was found here, in whole sentences.
    pub measured: String,
    pub needs: Option<Need>,
    pub change: Option<Change>,
    pub verified: Option<Verified>,
}

impl Advice {
    /// Whether a change is advised and is not in effect yet. It is absent if that is unknown.
    pub fn is_open(&self) -> Option<bool> {
        (self.state != AdviceState::Unknown).then_some(matches!(
            self.state,
            AdviceState::Open | AdviceState::Applied
        ))
    }

    /// Sorts what is open first. What can do harm, and then a full pool, come before any gain.
    /// A gain that was verified counts as it is, and any other as the share of time that it can lower.
    fn rank(&self, facts: &Facts) -> (AdviceState, bool, bool, i64, Item) {
        let is_harmless = !self.change.as_ref().is_some_and(|it| it.is_withdrawal);
        let gain = self.change.as_ref().map(|change| &change.gain);
        let saved = gain.and_then(|gain| Some(1.0 - 1.0 / gain.speedup?));
        let lowered = (facts.overhead.as_ref()).and_then(|it| recent::share_of(self.item, it));
        let share = match self.item {
            _ if gain.is_some_and(|gain| gain.basis == Basis::Verified) => saved,
            // These two also save copies that no share covers.
            Item::SharedBuffers | Item::WorkMem => {
                lowered.into_iter().chain(saved).reduce(f64::max)
            }
            _ => lowered.or(saved),
        };
        let loss = (-1e6 * share.unwrap_or_default()) as i64;
        (
            self.state,
            is_harmless,
            self.item != Item::BouncePool,
            loss,
            self.item,
        )
    }
}

/// Judges every item, and ranks them.
pub fn advise(facts: &Facts) -> Vec<Advice> {
    let mut all = Vec::from(Item::ALL.map(|item| judge(item, facts)));
    all.sort_by_key(|advice| advice.rank(facts));
    all
}

fn judge(item: Item, facts: &Facts) -> Advice {
    let rules::Judged {
        mut state,
        measured,
        needs,
        mut change,
    } = rules::judge(item, facts);
    if let Some(change) = change.as_mut().filter(|_| facts.is_under_patroni()) {
        patroni::adapt(change);
    }
    let mut is_worthwhile = true;
    if let Some(change) = change.as_mut().filter(|it| !it.is_withdrawal)
        && let Some(recent) = facts.recent.gain(item, facts.huge_page_saving_ns)
    {
        (change.gain, is_worthwhile) = recent;
    }
    let speedup = change.as_ref().and_then(|it| it.gain.speedup);
    is_worthwhile &= !facts.recent.rules_out(item, speedup);
    let trial = change.as_ref().and_then(|change| change.trial.as_ref());
    let verified = (facts.verified.iter())
        .filter(|verified| Some(&verified.trial) == trial)
        .max_by_key(|verified| verified.verified_at);
    if let Some((change, verified)) = change.as_mut().zip(verified) {
        match verified.verdict() {
            Verdict::Gain => (is_worthwhile, change.gain) = (true, verified.gain()),
            Verdict::NoGain => (state, change.gain) = (AdviceState::NoGain, verified.gain()),
            Verdict::Unclear => change.gain.text += &format!(" {}", verified.gain().text),
        }
    }
    if state == AdviceState::Open && change.as_ref().is_some_and(|it| is_made(it, facts)) {
        state = AdviceState::Applied;
    }
    if state == AdviceState::Open && !is_worthwhile {
        state = AdviceState::NoGain;
    }
    Advice {
        item,
        state,
        measured,
        needs,
        change,
        verified: verified.cloned(),
    }
}

/// Whether every step that `--apply` can take has been taken, by anyone.
fn is_made(change: &Change, facts: &Facts) -> bool {
    let is_taken = |step: &Step| match step {
        Step::WriteFile { path, text } => facts.drop_ins.get(path).is_some_and(|it| it.1 == *text),
        Step::AlterSystem { setting, .. } => {
            (facts.server.iter()).any(|server| server.pending_restart.contains(setting.as_str()))
        }
        Step::Run { .. } | Step::ByHand { .. } => true,
    };
    change.steps.iter().any(Step::is_automatic) && change.steps.iter().all(is_taken)
}
