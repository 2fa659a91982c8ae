//! Keeps the query ids under which PostgreSQL knows a statement. Each length of an `IN` list has one.

use super::{Entry, Table};
use crate::statement::StatementId;

/// A run looks through all of them.
const MOST_QUERYIDS: usize = 1000;

impl Table {
    /// The statements of a database that have run under this query id.
    pub fn named(&self, dbid: u32, queryid: i64) -> Vec<StatementId> {
        let has_it = |it: &&Entry| {
            it.id.dbid == dbid
                && (it.id.queryid == queryid
                    || self.queryids.values(it.queryids).any(|&it| it == queryid))
        };
        self.all()
            .map(|(_, entry)| entry)
            .filter(has_it)
            .map(|it| it.id)
            .collect()
    }

    pub fn note_queryid(&mut self, id: StatementId, queryid: i64) -> Option<()> {
        let slot = self.find(id)?;
        let is_new = self.is_new_queryid(self.at(slot)?, queryid);
        let entry = self.entries[slot].as_mut().filter(|_| is_new)?;
        // Most statements have only their own, which then needs no room.
        match queryid == id.queryid && entry.queryids.is_empty() {
            true => entry.has_run_as_itself = true,
            false => _ = self.queryids.push(&mut entry.queryids, queryid),
        }
        Some(())
    }

    /// Whether it is worth noting. One for which there is no room is not.
    pub(super) fn is_new_queryid(&self, entry: &Entry, queryid: i64) -> bool {
        let mut known = self.queryids.values(entry.queryids);
        match queryid == entry.id.queryid {
            true if entry.has_run_as_itself || entry.queryids.is_empty() => {
                !entry.has_run_as_itself
            }
            _ => {
                !known.clone().any(|&it| it == queryid)
                    && self.queryids.vacant() > 0
                    && known.nth(MOST_QUERYIDS - 1).is_none()
            }
        }
    }

    /// There is at least one, and the views show the first.
    pub(super) fn queryids_of(&self, entry: &Entry) -> Vec<i64> {
        let mut all = Vec::from_iter(self.queryids.values(entry.queryids).copied());
        if entry.has_run_as_itself || all.is_empty() {
            all.push(entry.id.queryid);
        }
        all.reverse();
        all
    }
}
