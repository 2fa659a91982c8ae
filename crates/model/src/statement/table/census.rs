//! Counts every statement for a while, the cheap ones too, to weigh them for a proof and to watch it.
//!
//! Timing costs each run some microseconds, so its entry lasts only for one count. The proof
//! keeps what it needs of each statement in a list of its own.
//!
//! A count takes in up to `cvmtune.max_statements` cheap statements. The proof covers a fifth as
//! many, those with the most time. A slow statement counts by about its last hour. Serializable
//! transactions are not counted, and the shares of the server's time leave them out.

use std::sync::atomic::Ordering::Relaxed;

use super::{Entry, Table};
use crate::proof::Stage;
use crate::proof::watch::{self, Watched};
use crate::statement::activity::SAMPLES;
use crate::statement::{Band, StatementId, Totals};

/// Cheap statements' samples leave this many blocks, and a sixteenth as many samples, to the slow ones.
const RESERVED_BLOCKS: usize = 1024;

/// A statement of the proof.
#[derive(Debug, Clone, Copy)]
pub(super) struct Member {
    pub id: StatementId,
    /// The user to replay it as, until that is done.
    pub user: Option<u32>,
    /// When its entry's counting began, and that entry's runs when they were last read.
    read: (u32, Totals),
    pub watched: Watched,
}

impl Table {
    pub fn got_slower(&self, id: StatementId) -> bool {
        (self.entry(id).and_then(|it| it.activity.as_ref())).is_some_and(|it| it.got_slower)
    }

    pub(super) fn is_counted(&self, id: StatementId) -> bool {
        self.entry(id).is_some_and(|it| it.activity.is_some())
    }

    /// A cheap statement displaces no other. Once one finds no room, no more are offered.
    pub(super) fn admit(&mut self, id: StatementId) -> bool {
        let has_a_slot =
            self.find(id).is_some() || self.marks.bucket(id).any(|it| self.at(it).is_none());
        self.proof.admitted += 1;
        let has_room = has_a_slot && self.proof.admitted <= self.entries.len() / 2;
        self.marks.1.fetch_and(has_room, Relaxed);
        has_room
    }

    /// Whether it holds samples and a text for the proof, and is no longer timed.
    pub(super) fn is_resting(&self, entry: &Entry) -> bool {
        [Stage::Proving, Stage::Proved].contains(&self.proof.progress.stage)
            && entry.activity.as_ref().is_some_and(|it| it.is_cheap)
    }

    pub(super) fn is_sampled_for_the_proof(&self, entry: &Entry) -> bool {
        self.proof.progress.stage == Stage::Counting
            && self.blocks.vacant().min(16 * self.samples.vacant()) > RESERVED_BLOCKS
            && (entry.activity.as_ref()).is_some_and(|it| {
                it.is_sampled_for_a_proof(self.samples.iter(entry.samples).count(), self.now_us)
            })
    }

    pub(super) fn set_counting(&mut self, is_counting: bool) {
        (self.proof.is_counting, self.proof.admitted) = (is_counting, 0);
        self.marks.1.store(is_counting, Relaxed);
    }

    /// Ends the count, and forgets the cheap statements unless the proof needs their samples.
    pub(super) fn end_the_count(&mut self) {
        self.set_counting(false);
        let is_cheap =
            |it: &Entry| (it.activity.as_ref()).is_some_and(|it| it.is_cheap && !it.got_slower);
        for slot in self.chosen(is_cheap) {
            match self.proof.progress.stage {
                Stage::Proving | Stage::Proved => self.tidy(slot),
                _ => self.stop_counting(slot),
            }
        }
        let has_ended = ![Stage::Proving, Stage::Proved].contains(&self.proof.progress.stage);
        for slot in self.chosen(|it| has_ended && self.samples.iter(it.samples).count() > SAMPLES) {
            let list = self.at(slot).map(|it| it.samples).unwrap_or_default();
            let links = Vec::from_iter(self.samples.iter(list).map(|(link, _)| link));
            (links.into_iter().rev().skip(SAMPLES))
                .for_each(|link| _ = self.drop_sample(slot, link));
        }
    }

    /// Lists the statements that are counted and take most time, with their shares of it.
    pub(super) fn list_members(&mut self) {
        let known = std::collections::HashMap::<_, _>::from_iter(
            self.members.iter().flatten().map(|it| (it.id, it.read)),
        );
        let least_seconds = f64::from(self.proof.progress.request.count_seconds).max(1.0);
        let member = |(_, entry): (usize, &Entry)| {
            let activity = entry.activity.as_ref()?;
            let mut member = Member {
                id: entry.id,
                user: self.user_for(entry),
                read: known.get(&entry.id).copied().unwrap_or_default(),
                watched: Watched::default(),
            };
            let is_adopted =
                self.holds(entry, Band::can_be_undone) && activity.after.get().calls > 0;
            let all_time = if is_adopted {
                &activity.after
            } else {
                &activity.before
            };
            member.watched.before = Some(self.new_runs(&mut member))
                .filter(|&it| Watched::has_enough(it))
                .unwrap_or(all_time.get());
            member.watched.share = activity.ms_per_second(least_seconds, self.now_us);
            Some(member)
        };
        let mut all = Vec::from_iter(self.all().filter_map(member));
        all.sort_by_key(|it| std::cmp::Reverse(it.watched.share.to_bits()));
        let total: f64 = all.iter().map(|it| it.watched.share).sum();
        let mut all = all.into_iter().map(|mut member| {
            member.watched.share /= total.max(f64::MIN_POSITIVE);
            member
        });
        self.members.fill_with(|| all.next());
    }

    /// Adds each member's new runs to those from before the change, or else to those since.
    pub(super) fn read_members(&mut self, is_before: bool) {
        for at in 0..self.members.len() {
            self.members[at] = self.members[at].map(|mut member| {
                let runs = self.new_runs(&mut member);
                let Watched { before, recent, .. } = &mut member.watched;
                let totals = if is_before { before } else { recent };
                *totals = *totals + runs;
                member
            });
        }
    }

    /// Compares the members' runs with those from before, and gives the slower ones the earlier
    /// costs back. They are also searched first.
    pub(super) fn compare_members(&mut self) {
        self.read_members(false);
        let mut all = Vec::from_iter(self.members.iter_mut().flatten().map(|it| &mut it.watched));
        self.proof.comparison = watch::compare(&mut all, self.proof.comparison);
        for at in 0..self.members.len() {
            if let Some(mut member) =
                self.members[at].filter(|it| it.watched.is_slower() && !it.watched.is_kept)
                && self.keep_costs(member.id)
            {
                member.watched.is_kept = true;
                self.members[at] = Some(member);
                self.proof.progress.slower += 1;
                self.find(member.id)
                    .inspect(|&slot| self.drop_samples(slot));
            }
        }
        self.mark_slower(Watched::is_slower);
    }

    pub(super) fn mark_slower(&mut self, is_slower: impl Fn(&Watched) -> bool) {
        for (id, is_slower) in Vec::from_iter(
            self.members
                .iter()
                .flatten()
                .map(|it| (it.id, is_slower(&it.watched))),
        ) {
            let Some(activity) = self.activity_mut(id) else {
                continue;
            };
            let is_news = is_slower && !activity.got_slower;
            activity.got_slower = is_slower;
            if let Some(slot) = self.find(id).filter(|_| is_news) {
                self.reopen(slot);
            }
        }
    }

    fn new_runs(&self, member: &mut Member) -> Totals {
        let Some(activity) = self.entry(member.id).and_then(|it| it.activity.as_ref()) else {
            return Totals::default();
        };
        let now = (activity.since, activity.all_runs());
        let (since, earlier) = std::mem::replace(&mut member.read, now);
        match now
            .1
            .calls
            .checked_sub(earlier.calls)
            .filter(|_| since == now.0)
        {
            Some(calls) => Totals {
                calls,
                ms: (now.1.ms - earlier.ms).max(0.0),
            },
            None => now.1,
        }
    }
}
