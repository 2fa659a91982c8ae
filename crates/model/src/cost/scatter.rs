//! Finds how scattered the rows of neighbouring index entries are.
//!
//! The statistics cannot tell scattered rows from rows in runs, such as the lines of an order, as
//! both have a correlation near 0. So the extension reads a few leaves of a B-tree. For other
//! indexes, the square of the correlation gives the part of a scan that is in order, as in
//! PostgreSQL.

/// A page that one of this many pages before it was is still in the processor's cache.
const RECENT_PAGES: usize = 16;
/// Fewer entries than this say too little.
const LEAST_ENTRIES: usize = 100;

/// The share of entries that lead to another page than those just before, from the table's block
/// numbers in some of the index's leaves.
///
/// It is rounded to a power of √2, so that backends which look at different moments plan alike.
pub fn scatter(leaves: &[Vec<u32>]) -> Option<f64> {
    let (mut entries, mut changes) = (0, 0);
    for (first, rest) in leaves.iter().filter_map(|blocks| blocks.split_first()) {
        let mut pages = vec![first];
        for block in rest {
            if !pages.iter().rev().take(RECENT_PAGES).any(|it| *it == block) {
                pages.push(block);
            }
        }
        entries += rest.len();
        changes += pages.len() - 1;
    }
    let share = changes.max(1) as f64 / entries as f64;
    (entries >= LEAST_ENTRIES).then(|| ((2.0 * share.log2()).round() / 2.0).exp2())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(block: fn(u32) -> u32) -> Option<f64> {
        scatter(&[Vec::from_iter((0..400).map(block)), Vec::new()])
    }

    #[test]
    fn rows_side_by_side_share_a_page_wherever_it_lies() {
        assert_eq!(of(|at| at * 7919 % 10_007), Some(1.0));
        assert_eq!(of(|at| at / 4 * 7919 % 10_007), Some(0.25));
        // Two sessions that fill a page each at the same time scatter nothing.
        assert!(of(|at| at / 100 * 2 + at % 2) < Some(0.02));
        assert_eq!(scatter(&[vec![1, 2, 3]]), None);
    }
}
