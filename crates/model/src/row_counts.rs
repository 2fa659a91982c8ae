//! Row counts that a replay has seen, which take the place of the planner's estimates.

/// So many counts are kept, which covers each scan and join of two plans over six tables.
const MOST_COUNTS: usize = 24;
/// An estimate within this factor of the count is no reason to plan again.
const WRONG_RATIO: f64 = 2.0;
/// A count is outdated once the data differs from it by this factor, and by more than a few rows.
const OUTDATED_RATIO: f64 = 4.0;
const FEW_ROWS: f64 = 10.0;

/// Names a scan or a join by its tables, in whatever order they are joined.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Tables(u32);

/// What one scan or join of a plan gave.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Count {
    pub tables: Tables,
    pub rows: f64,
    /// The count divided by the estimate.
    pub error_ratio: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(into = "Vec<(Tables, u32)>", try_from = "Vec<(Tables, u32)>")
)]
pub struct RowCounts {
    counts: [(Tables, u32); MOST_COUNTS],
    length: usize,
}

impl Tables {
    /// Stored verdicts hold this hash, so it must never change.
    pub fn named(name: impl IntoIterator<Item = u8>) -> Self {
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let hash = name.into_iter().fold(0x811C_9DC5, step);
        // Without this mixing, the sum for t1 and t4 could equal that for t2 and t3.
        let mixed = (hash ^ hash >> 15).wrapping_mul(0x2C1B_3C6D);
        Self(mixed ^ mixed >> 13)
    }

    /// Names a table, a CTE or a function by what the statement calls it, where its own name cannot serve.
    pub fn aliased(alias: impl IntoIterator<Item = u8>) -> Self {
        Self::named([0].into_iter().chain(alias))
    }

    /// Names a subquery by the aliases of all that it reads.
    pub fn as_a_subquery(self) -> Self {
        Self::named(self.0.to_le_bytes())
    }

    pub fn joined_with(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl RowCounts {
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn of(&self, tables: Tables) -> Option<f64> {
        let (_, rows) = self.all().iter().find(|(held, _)| *held == tables)?;
        Some(f64::from(*rows).max(1.0))
    }

    /// Adds the new counts that there is room for, and returns whether any was far from its estimate.
    pub fn learn(&mut self, counts: &[Count]) -> bool {
        let mut is_news = false;
        for count in counts {
            if self.of(count.tables).is_none()
                && let Some(place) = self.counts.get_mut(self.length)
            {
                *place = (count.tables, count.rows.round() as u32);
                self.length += 1;
                is_news |= !(1.0 / WRONG_RATIO..=WRONG_RATIO).contains(&count.error_ratio);
            }
        }
        is_news
    }

    /// Whether the data still gives about these counts.
    pub fn still_hold(&self, counts: &[Count]) -> bool {
        counts.iter().all(|count| {
            let found = count.rows.max(1.0);
            (self.of(count.tables))
                .is_none_or(|held| held.max(found) <= OUTDATED_RATIO * held.min(found) + FEW_ROWS)
        })
    }

    fn all(&self) -> &[(Tables, u32)] {
        self.counts.get(..self.length).unwrap_or_default()
    }
}

impl From<RowCounts> for Vec<(Tables, u32)> {
    fn from(counts: RowCounts) -> Self {
        counts.all().into()
    }
}

impl TryFrom<Vec<(Tables, u32)>> for RowCounts {
    type Error = &'static str;

    fn try_from(list: Vec<(Tables, u32)>) -> Result<Self, Self::Error> {
        let mut counts = [Default::default(); MOST_COUNTS];
        let room = (counts.get_mut(..list.len())).ok_or("a winner has over 24 row counts")?;
        room.copy_from_slice(&list);
        Ok(Self {
            counts,
            length: list.len(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_with_like_names_are_told_apart_in_any_order() {
        let pair = |one: &str, other: &str| {
            Tables::named(one.bytes()).joined_with(Tables::named(other.bytes()))
        };
        assert_eq!(pair("t1", "t4"), pair("t4", "t1"));
        assert_ne!(pair("t1", "t4"), pair("t2", "t3"));
        assert_eq!(Tables::named(*b"orders"), Tables(767_706_724));
    }

    #[test]
    fn the_first_counts_stay_and_a_longer_list_is_refused() {
        let counts = Vec::from_iter((0..30).map(|at| Count {
            tables: Tables(at),
            rows: at.into(),
            error_ratio: if at < 2 { 1.5 } else { 0.1 },
        }));
        let mut held = RowCounts::default();
        let news = [&counts[..2], &counts, &counts].map(|counts| held.learn(counts));
        assert_eq!(news, [false, true, false]);
        let found = [0, 23, 24].map(|at| held.of(Tables(at)));
        assert_eq!(found, [Some(1.0), Some(23.0), None]);
        assert_eq!(Vec::from(held).try_into(), Ok(held));
        assert!(RowCounts::try_from(vec![(Tables(0), 1); 25]).is_err());
    }
}
