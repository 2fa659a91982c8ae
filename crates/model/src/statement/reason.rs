//! Why a band has the verdict that it has.

/// The aliases are reasons that release 0.1.0 stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Reason {
    WouldChange,
    PlansChanged,
    Tuned,
    SamePlan,
    #[cfg_attr(
        feature = "serde",
        serde(
            alias = "slower",
            alias = "slowed",
            alias = "cancelled",
            alias = "incomparable",
            alias = "writes"
        ),
        serde(alias = "new", alias = "differs", alias = "unpinned"),
        serde(alias = "times_changed", alias = "parameters_moved")
    )]
    NoFaster,
    Failed,
    Pinned,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "faster_in_replay", alias = "faster")
    )]
    Faster,
    StockTimedOut,
    OtherRows,
    SlowerOnASample,
    Suspended,
    RowsUncompared,
    OtherOrder,
    TiesUnderLimit,
    TiesUnderDistinctOn,
    TiesInWindow,
    TiesInAggregate,
    MayFail,
    FormulasChanged,
    RowCountsChanged,
    SlowerForClients,
    RefutedBefore,
    Lost,
    Kept,
    LockOrder,
    MostlyPlanning,
}

impl Reason {
    /// A winner with one of these runs only after the DBA has accepted it.
    const CAUTIONS: [Self; 10] = [
        Self::StockTimedOut,
        Self::RowsUncompared,
        Self::OtherOrder,
        Self::TiesUnderLimit,
        Self::TiesUnderDistinctOn,
        Self::TiesInWindow,
        Self::TiesInAggregate,
        Self::MayFail,
        Self::RefutedBefore,
        Self::LockOrder,
    ];

    pub fn needs_acceptance(self) -> bool {
        Self::CAUTIONS.contains(&self)
    }

    /// The reason for acceptance that a text from the extension quotes.
    pub fn caution_in(text: &str) -> Option<Self> {
        (Self::CAUTIONS.into_iter()).find(|it| text.contains(it.as_str()))
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::WouldChange => "the calibrated plan differs from stock's",
            Self::PlansChanged => "the winning parameters now give another plan",
            Self::FormulasChanged => {
                "under this release's cost formulas, the stored winner's settings give another plan"
            }
            Self::RowCountsChanged => "the data no longer gives the winner's row counts",
            Self::SlowerForClients => {
                "the winner was far slower for clients than the stock plan, and no replay could show why"
            }
            Self::RefutedBefore => {
                "the candidate is faster in replays, but so was an earlier winner that was far slower for clients"
            }
            Self::Lost => {
                "the winner can no longer be planned, as after a change to an index or the statistics, so the stock plan runs"
            }
            Self::Kept => {
                "it is planned with the earlier cost settings, as the new ones are not proved harmless for it"
            }
            Self::LockOrder => {
                "the candidate is faster, but could lock or write rows in another order, which can bring deadlocks and can change which of several matching rows is used"
            }
            Self::MostlyPlanning => "most of its time is planning, which a winner would do twice",
            Self::Tuned => "cvmtune tune found it faster",
            Self::SamePlan => "no candidate has a plan of its own",
            Self::NoFaster => "the candidate was not clearly faster",
            Self::Failed => "the candidate failed with an error",
            Self::Pinned => "it was pinned to the stock plan",
            Self::Faster => "the candidate was clearly faster",
            Self::StockTimedOut => {
                "the candidate finished and the stock plan did not, so their rows were not compared"
            }
            Self::OtherRows => "the faster candidate gave other rows than the stock plan",
            Self::SlowerOnASample => "the candidate was slower for some of the statement's values",
            Self::Suspended => {
                "a run of the adopted plan was far slower, so it is being checked again"
            }
            Self::RowsUncompared => {
                "the candidate is faster, but its rows could not be compared with the stock plan's"
            }
            Self::OtherOrder => {
                "the candidate is faster, but returns rows that tie in the ORDER BY in another order"
            }
            Self::TiesUnderLimit => {
                "the candidate is faster, but could return other rows, as they are picked by a LIMIT, an OFFSET or a first-row fetch from an order that may have ties; add a unique column to the ORDER BY"
            }
            Self::TiesUnderDistinctOn => {
                "the candidate is faster, but could return other rows, as DISTINCT ON picks them from an order that may have ties; add a unique column to the ORDER BY"
            }
            Self::TiesInWindow => {
                "the candidate is faster, but could return other values, as a window's order may have ties; add a unique column to its ORDER BY"
            }
            Self::TiesInAggregate => {
                "the candidate is faster, but could return other values, as an aggregate or array collects rows in an order that may have ties; give it an ORDER BY with a unique column"
            }
            Self::MayFail => {
                "the candidate is faster, but evaluates an expression that can fail, such as a cast, on rows that the stock plan may never reach"
            }
        }
    }
}
