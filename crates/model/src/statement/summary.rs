//! A copy of one entry, from which every view is built.

use super::{Band, Obstacle, PlanFingerprint, StatementId, Totals, Verdict};

#[derive(Debug, Clone)]
pub struct Summary {
    pub id: StatementId,
    /// The query ids that it has run under. There is at least one.
    pub queryids: Vec<i64>,
    pub bands: Vec<Band>,
    /// The runs while the statement had no adopted plan. `after` has the others.
    pub before: Totals,
    pub after: Totals,
    pub replay_ms: f64,
    pub trials: u64,
    /// A recent stock plan and the time of the latest run, while its runs are counted.
    pub latest: Option<(PlanFingerprint, i64)>,
    pub obstacle: Option<Obstacle>,
    pub has_samples: bool,
    /// Whether the DBA has asked for a search that has not yet ended.
    pub is_requested: bool,
    /// The stock plan of the band whose two plans are in the notes.
    pub noted_band: Option<PlanFingerprint>,
}

impl Summary {
    /// The query id that the views show.
    pub fn queryid(&self) -> i64 {
        self.queryids.first().copied().unwrap_or(self.id.queryid)
    }

    /// It is absent until a winner has run whose stock plan the clients have timed.
    pub fn saved_ms(&self) -> Option<f64> {
        let each = self.bands.iter().map(|band| band.saved_ms);
        each.filter(|&ms| ms != 0.0).reduce(|sum, ms| sum + ms)
    }

    /// Whether a winner has ceased to run with no other in its place: under a pin, or since `since_us`.
    pub fn misses_a_winner(&self, since_us: i64) -> bool {
        self.leading_band().is_some_and(|band| {
            let is_news = band.is_pinned || band.is_lost() || band.decided_at_us >= Some(since_us);
            band.misses_its_winner() && is_news
        })
    }

    pub fn keeps_costs(&self) -> bool {
        self.bands.iter().any(|band| band.kept_costs().is_some())
    }

    pub fn is_pinned(&self) -> bool {
        self.bands.iter().any(|band| band.is_pinned)
    }

    pub fn last_used_us(&self) -> Option<i64> {
        let bands = self.bands.iter().map(|band| band.last_used_us);
        bands.chain(self.latest.map(|(_, at_us)| at_us)).max()
    }

    pub fn has_the_plans_of(&self, band: &Band) -> bool {
        (self.noted_band).is_some_and(|stock| stock.is_like(&band.stock))
    }

    /// The settled band that the DBA most needs to know of.
    pub fn leading_band(&self) -> Option<&Band> {
        let rank = |band: &&Band| {
            (
                band.verdict() == Verdict::Recommended,
                !band.is_lost(),
                band.proved().is_some(),
                self.has_the_plans_of(band),
                band.stock_ms.map(|ms| (ms * 1e3) as u64),
            )
        };
        let is_a_verdict = |band: &&Band| band.is_settled() && band.kept_costs().is_none();
        self.bands.iter().filter(is_a_verdict).max_by_key(rank)
    }

    /// The statement's verdict and its reason. `hold` is why no replay may run now. Returns `None`
    /// if only its history is left.
    pub fn verdict(&self, hold: Option<&str>) -> Option<(Verdict, String)> {
        let of = |band: &Band| (band.verdict(), band.reason().into());
        Some(match (self.leading_band(), self.obstacle, hold) {
            (band, Some(obstacle), _) if band.and_then(Band::proved).is_none() => {
                (Verdict::Skipped, obstacle.describe())
            }
            (Some(band), ..) => of(band),
            _ if self.latest.is_none() => of(self.bands.first()?),
            _ if !self.has_samples => (Verdict::Learning, "it has no sample yet".into()),
            (.., Some(hold)) => (Verdict::Waiting, hold.into()),
            (.., None) => (
                Verdict::Trying,
                "its samples are being replayed, or are next in turn".into(),
            ),
        })
    }

    /// The band that stands for a statement which takes time and has no verdict yet.
    pub fn open_band(&self) -> Option<Band> {
        let (stock, used_us) = self.latest.filter(|_| self.leading_band().is_none())?;
        let mut band = Band::observed(self.id, stock, used_us);
        (band.runs, band.stock_ms) = (self.before.calls, self.before.mean_ms());
        (band.trials, band.lost_ms) = (self.trials, self.replay_ms);
        Some(band)
    }
}
