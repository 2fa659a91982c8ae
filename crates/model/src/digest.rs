//! Summarises a result's rows in little memory, so that two results can be compared row by row.

use std::hash::{DefaultHasher, Hash, Hasher};

/// The object ids of two built-in types, which PostgreSQL never changes.
const FLOAT8: u32 = 701;
const NUMERIC: u32 = 1700;
/// The order of a summation may move a `double precision` by this share. A `real` has no digits to
/// spare, so it must be equal.
const FLOAT8_TOLERANCE: f64 = 1e-11;
/// A result with more of them agrees only if every bit does.
const MOST_FLOATS: usize = 1 << 16;

#[derive(Debug, Clone, Default)]
pub struct Digest {
    pub rows: u64,
    is_ordered: bool,
    exact: RowHashes,
    without_floats: RowHashes,
    /// For each row, the hash of its other columns and then the bits of its floats.
    float_rows: Vec<u64>,
    floats_in_a_row: usize,
}

#[derive(Debug, Clone, Copy, Default)]
struct RowHashes {
    in_order: u64,
    in_any_order: u64,
}

/// Between `Agree` and `Differ`, a later one is worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Agreement {
    Agree,
    /// One side never finished, or the result has too many floats to compare.
    Unchecked,
    /// The rows are the same, but those that tie in the statement's order come in another order.
    Reordered,
    Differ,
    /// Stock's own rows change from run to run.
    NotRepeatable,
}

impl RowHashes {
    fn add(&mut self, row: u64) {
        let mut hasher = DefaultHasher::new();
        (self.in_order, row).hash(&mut hasher);
        self.in_order = hasher.finish();
        self.in_any_order = self.in_any_order.wrapping_add(row);
    }
}

impl Digest {
    /// `is_ordered` says whether the statement gives its rows an order.
    pub fn new(is_ordered: bool) -> Self {
        Self {
            is_ordered,
            ..Self::default()
        }
    }

    /// Adds a row. Each column comes as its type's OID and its value as text.
    pub fn add<'a>(&mut self, row: impl Iterator<Item = (u32, Option<&'a [u8]>)>) {
        let (mut hasher, mut floats) = (DefaultHasher::new(), Vec::new());
        for (kind, value) in row {
            match kind {
                FLOAT8 => {
                    let number = value.and_then(finite);
                    value.filter(|_| number.is_none()).hash(&mut hasher);
                    number.is_some().hash(&mut hasher);
                    floats.push(number.unwrap_or_default().to_bits());
                }
                // The display scale is ignored, because a group of 1.0 and 1.00 shows whichever came first.
                NUMERIC => value.map(without_trailing_zeros).hash(&mut hasher),
                _ => value.hash(&mut hasher),
            }
        }
        let others = hasher.finish();
        floats.hash(&mut hasher);
        self.exact.add(hasher.finish());
        self.without_floats.add(others);
        (self.rows, self.floats_in_a_row) = (self.rows + 1, floats.len());
        if !floats.is_empty() && self.has_every_float() {
            self.float_rows.push(others);
            self.float_rows.extend(floats);
        }
    }

    fn has_every_float(&self) -> bool {
        (self.rows as usize).saturating_mul(self.floats_in_a_row) <= MOST_FLOATS
    }

    fn compare(&self, other: &Self) -> Agreement {
        let same_rows = match self.is_ordered {
            true => Agreement::Reordered,
            false => Agreement::Agree,
        };
        let (ours, theirs) = (self.without_floats, other.without_floats);
        if (self.rows, ours.in_any_order) != (other.rows, theirs.in_any_order) {
            return Agreement::Differ;
        }
        if self.exact.in_order == other.exact.in_order {
            return Agreement::Agree;
        }
        let mut rows = [self, other]
            .map(|digest| Vec::from_iter(digest.float_rows.chunks(1 + digest.floats_in_a_row)));
        let are_near = |[ours, theirs]: &[Vec<&[u64]>; 2]| {
            (ours.iter().zip(theirs)).all(|(one, other)| is_near(one, other))
        };
        if self.has_every_float() && ours.in_order == theirs.in_order && are_near(&rows) {
            return Agreement::Agree;
        }
        if self.exact.in_any_order == other.exact.in_any_order {
            return same_rows;
        }
        if !self.has_every_float() {
            return Agreement::Unchecked;
        }
        rows.iter_mut().for_each(|rows| rows.sort_unstable());
        match are_near(&rows) {
            true => same_rows,
            false => Agreement::Differ,
        }
    }
}

fn is_near(one: &[u64], other: &[u64]) -> bool {
    let mut floats = (one.iter().zip(other).skip(1))
        .map(|(&one, &other)| (f64::from_bits(one), f64::from_bits(other)));
    one.first() == other.first()
        && floats.all(|(one, other)| (one - other).abs() <= FLOAT8_TOLERANCE * one.abs())
}

fn finite(text: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    number.is_finite().then_some(number)
}

fn without_trailing_zeros(mut number: &[u8]) -> &[u8] {
    if number.contains(&b'.') {
        while let [rest @ .., b'0'] = number {
            number = rest;
        }
    }
    number.strip_suffix(b".").unwrap_or(number)
}

impl Agreement {
    pub fn of(stock: &[Digest], others: &[Digest]) -> Self {
        let Some(first) = stock.first() else {
            return Self::Unchecked;
        };
        let worst = |digests: &[Digest]| digests.iter().map(|it| first.compare(it)).max();
        match worst(stock) {
            Some(Self::Differ) => Self::NotRepeatable,
            _ => worst(others).unwrap_or(Self::Unchecked),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Agreement::*;
    use super::*;

    const TEXT: u32 = 25;
    const FLOAT4: u32 = 700;

    type Row<'a> = (Option<&'a str>, f64);

    fn compare(is_ordered: bool, stock: &[Row], other: &[Row]) -> Agreement {
        let digest = |rows: &[Row]| {
            let mut digest = Digest::new(is_ordered);
            for (text, number) in rows {
                let number = number.to_string();
                let float = (FLOAT8, Some(number.as_bytes()));
                digest.add([(TEXT, text.map(str::as_bytes)), float].into_iter());
            }
            [digest]
        };
        Agreement::of(&digest(stock), &digest(other))
    }

    #[test]
    fn a_numeric_is_compared_without_its_display_scale_and_a_real_exactly() {
        for (kind, one, other, expected) in [
            (NUMERIC, "10", "10.00", Agree),
            (NUMERIC, "0.5", "0.50", Agree),
            (NUMERIC, "10", "1", Differ),
            (NUMERIC, "10.0", "1.0", Differ),
            (FLOAT4, "4.497612e+06", "4.497608e+06", Differ),
        ] {
            let [stock, other] = [one, other].map(|number| {
                let mut digest = Digest::default();
                digest.add([(kind, Some(number.as_bytes()))].into_iter());
                [digest]
            });
            assert_eq!(Agreement::of(&stock, &other), expected, "{one}");
        }
    }

    #[test]
    fn rounding_does_not_count_and_order_only_where_the_statement_has_one() {
        let (a, b) = (Some("a"), Some("b"));
        let stock = [(a, 0.1 + 0.2 + 0.3), (b, 1e300), (None, f64::NAN)];
        let mut rounded = [(a, 0.3 + 0.2 + 0.1), (b, 1e300), (None, -f64::NAN)];
        assert_eq!(compare(true, &stock, &rounded), Agree);
        rounded.reverse();
        assert_eq!(compare(false, &stock, &rounded), Agree);
        assert_eq!(compare(true, &stock, &rounded), Reordered);
        assert_eq!(
            compare(true, &[(a, 1.0), (a, 2.0)], &[(a, 2.0), (a, 1.0)]),
            Reordered
        );
        for other in [
            [(a, 0.600_000_001), (b, 1e300), (None, f64::NAN)],
            [(b, 0.6), (a, 1e300), (None, f64::NAN)],
            [(a, 0.6), (b, 1e300), (Some(""), f64::NAN)],
            [(a, 0.6), (b, 1e300), (None, 0.0)],
        ] {
            assert_eq!(compare(false, &stock, &other), Differ, "{other:?}");
        }
        assert_eq!(
            compare(false, &[(a, 0.0), (a, 0.0)], &[(b, 0.0), (b, 0.0)]),
            Differ
        );
        assert_eq!(compare(false, &[(a, 1e-20)], &[(a, 2e-20)]), Differ);
    }

    #[test]
    fn errors_in_many_rows_do_not_cancel() {
        let rows = |error: f64| {
            Vec::from_iter((0..1000).map(|at| (None, 20.0 + error * f64::from(at % 2 * 2 - 1))))
        };
        assert_eq!(compare(false, &rows(0.0), &rows(1e-6)), Differ);
    }

    #[test]
    fn too_many_floats_agree_only_if_they_are_equal() {
        let stock = Vec::from_iter((0..=MOST_FLOATS).map(|at| (None, at as f64)));
        let mut other = Vec::from_iter(stock.iter().rev().copied());
        assert_eq!(compare(false, &stock, &other), Agree);
        other[0].1 += 0.5;
        assert_eq!(compare(false, &stock, &other), Unchecked);
    }
}
