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
    /// The change was tried on this machine and gained nothing, so it is no longer advised.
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
    fn rank(&self) -> (AdviceState, bool, bool, i64, Item) {
        let is_harmless = !self.change.as_ref().is_some_and(|it| it.is_withdrawal);
        let speedup = self.change.as_ref().and_then(|change| change.gain.speedup);
        let loss = (-1e6 * speedup.unwrap_or(1.0)) as i64;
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
    all.sort_by_key(Advice::rank);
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
    let trial = change.as_ref().and_then(|change| change.trial.as_ref());
    let verified = (facts.verified.iter())
        .filter(|verified| Some(&verified.trial) == trial)
        .max_by_key(|verified| verified.verified_at);
    if let Some((change, verified)) = change.as_mut().zip(verified) {
        match verified.verdict() {
            Verdict::Gain => change.gain = verified.gain(),
            Verdict::NoGain => (state, change.gain) = (AdviceState::NoGain, verified.gain()),
            Verdict::Unclear => change.gain.text += &format!(" {}", verified.gain().text),
        }
    }
    if state == AdviceState::Open && change.as_ref().is_some_and(|it| is_made(it, facts)) {
        state = AdviceState::Applied;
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
