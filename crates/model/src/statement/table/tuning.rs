//! What `cvmtune tune --apply` asks of the guard: a search at once, and then its safe winners in force.

use super::{Note, Table};
use crate::statement::{Band, Consent, StatementId};

impl Table {
    /// Has the statement's next runs sampled, and all of its samples replayed. Returns `None` if its
    /// runs are not counted.
    pub fn request_search(&mut self, id: StatementId) -> Option<()> {
        self.activity_mut(id)?.request();
        self.reopen(self.find(id)?);
        Some(())
    }

    pub fn is_requested(&self, id: StatementId) -> bool {
        (self.entry(id).and_then(|it| it.activity.as_ref())).is_some_and(|it| it.is_requested)
    }

    /// Puts the safe winners of `searched` in force for a role, also under the query id that the
    /// application gives it. Returns their number, which is 0 if any of those is pinned or undone.
    pub fn apply(
        &mut self,
        searched: StatementId,
        userid: u32,
        logged_queryid: Option<i64>,
    ) -> usize {
        let own = StatementId { userid, ..searched };
        let logged = logged_queryid.map(|queryid| {
            let mut known = self.named(own.dbid, queryid).into_iter();
            let is_like_own = |it: &StatementId| {
                StatementId {
                    queryid: own.queryid,
                    ..*it
                } == own
            };
            known
                .find(is_like_own)
                .unwrap_or(StatementId { queryid, ..own })
        });
        let heirs = Vec::from_iter([own].into_iter().chain(logged.filter(|&it| it != own)));
        let is_held = |&id: &StatementId| self.has(id, |band| band.is_pinned || band.is_undone());
        let Some(summary) = self
            .summary(searched)
            .filter(|_| !heirs.iter().any(is_held))
        else {
            return 0;
        };
        let winners = Vec::from_iter(summary.bands.iter().filter_map(Band::tuned));
        for heir in heirs.into_iter().filter(|_| !winners.is_empty()) {
            for &band in &winners {
                match heir == searched {
                    true => self.update(heir, &band.stock, |own| *own = band),
                    false => _ = self.insert(band.copied_to(heir)),
                }
            }
            if let Some(stock) = summary.noted_band.filter(|_| heir != searched) {
                self.set_noted_band(heir, stock);
                for note in [Note::Query, Note::StockPlan, Note::WinningPlan] {
                    self.note(searched, note)
                        .and_then(|text| self.set_note(heir, note, &text));
                }
            }
        }
        (winners
            .iter()
            .filter(|it| self.winner(own, &it.stock, Consent::Dba).is_some()))
        .count()
    }
}
