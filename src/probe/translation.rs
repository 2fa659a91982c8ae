//! What a TLB miss adds to a load.

use super::arena::{Arena, LINE_BYTES, Pages};
use super::timer::{Timer, median};
use super::{ProbeError, Translation, chain};

const PAGES: usize = 65_536;
/// The chains are compared by their medians over this many turns.
const ROUNDS: usize = 5;

/// Takes the sweep's arena, because the one on small pages must not be resident beside it.
pub fn measure(
    mut arena: Arena,
    huge_pages: bool,
    timer: &mut Timer,
) -> Result<Translation, ProbeError> {
    let page_bytes = rustix::param::page_size();
    let pages = PAGES.min(arena.bytes().len() / page_bytes);
    let spread = |page| line_in(page, page_bytes / LINE_BYTES);

    let mut on_huge = Vec::new();
    if huge_pages {
        for _ in 0..ROUNDS {
            on_huge.push(chain::latency_ns(arena.bytes(), pages, spread, timer)?);
        }
    }
    drop(arena);

    let mut arena = Arena::new((pages * page_bytes) as u64, Pages::Small, timer)?;
    let (mut on_small, mut packed) = (Vec::new(), Vec::new());
    // In turns, so that a neighbour's burst falls on both.
    for _ in 0..ROUNDS {
        on_small.push(chain::latency_ns(arena.bytes(), pages, spread, timer)?);
        packed.push(chain::latency_ns(arena.bytes(), pages, |line| line, timer)?);
    }
    let on_small_ns = median(&mut on_small);
    Ok(Translation {
        pages: pages as u64,
        small_against_huge_ns: huge_pages.then(|| on_small_ns - median(&mut on_huge)),
        equal_footprint_ns: on_small_ns - median(&mut packed),
    })
}

/// The one line of `page` that the chain uses. A fixed offset would crowd the lines into a few
/// cache sets, and so would, on huge pages, an offset whose period is a power of two.
fn line_in(page: usize, lines_in_page: usize) -> usize {
    page * lines_in_page + page % (lines_in_page - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_fall_evenly_on_the_sets_of_any_cache() {
        for sets in [64, 1024, 2048, 32_768] {
            let mut lines_in_set = vec![0; sets];
            for page in 0..PAGES {
                assert_eq!(line_in(page, 64) / 64, page);
                lines_in_set[line_in(page, 64) % sets] += 1;
            }
            let fullest = lines_in_set.into_iter().max().unwrap();
            assert!(fullest <= PAGES / sets * 64 / 63 + 1, "{sets}: {fullest}");
        }
    }
}
