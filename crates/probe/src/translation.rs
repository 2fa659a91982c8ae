//! Measures the time that a TLB miss adds to a load.

use super::arena::{Arena, LINE_BYTES, Pages};
use super::chain::Chain;
use super::timer::{Timer, median};
use super::{ProbeError, Translation};

const PAGES: usize = 65_536;
const ROUNDS: usize = 9;
const SAMPLE_LOADS: usize = 1024;

/// Consumes the sweep's arena, which must be freed before the one on small pages is mapped.
pub fn measure(
    arena: Arena,
    huge_pages: bool,
    timer: &mut Timer,
) -> Result<Translation, ProbeError> {
    let page_bytes = rustix::param::page_size();
    let pages = PAGES.min(arena.size_bytes() / page_bytes);
    let mut packed = Arena::new((pages * LINE_BYTES) as u64, Pages::Small, timer)?;
    let mut packed = Chain::new(packed.bytes(), pages, |line| line);
    let mut over_packed_ns = |mut arena: Arena, timer: &mut Timer| {
        let line_of = |page| line_in(page, page_bytes / LINE_BYTES);
        let mut spread = Chain::new(arena.bytes(), pages, line_of);
        difference_ns(&mut spread, &mut packed, pages, timer)
    };

    let on_huge = huge_pages.then_some(arena);
    let on_huge_ns = on_huge
        .map(|arena| over_packed_ns(arena, timer))
        .transpose()?;
    let on_small = Arena::new((pages * page_bytes) as u64, Pages::Small, timer)?;
    let on_small_ns = over_packed_ns(on_small, timer)?;
    Ok(Translation {
        pages: pages as u64,
        small_against_huge_ns: on_huge_ns.map(|on_huge_ns| on_small_ns - on_huge_ns),
        equal_footprint_ns: on_small_ns,
    })
}

/// Returns how much longer a load takes in `spread` than in `packed`.
///
/// They take turns, a lap each, so that every line of both waits equally long for its next use.
/// Timed apart, the slower chain loses a contended cache sooner, and its misses would be taken
/// for translation.
fn difference_ns(
    spread: &mut Chain,
    packed: &mut Chain,
    lines: usize,
    timer: &mut Timer,
) -> Result<f64, ProbeError> {
    let mut differences = Vec::new();
    while differences.len() < if timer.is_late() { 1 } else { ROUNDS } {
        timer.check_deadline()?;
        let laps = lap_ns(spread, lines, timer).zip(lap_ns(packed, lines, timer));
        differences.extend(laps.map(|(spread_ns, packed_ns)| spread_ns - packed_ns));
    }
    Ok(median(&mut differences))
}

/// Returns the median time of a load in one lap, or `None` if every sample was preempted.
fn lap_ns(chain: &mut Chain, lines: usize, timer: &mut Timer) -> Option<f64> {
    let mut kept: Vec<_> = (0..lines.div_ceil(SAMPLE_LOADS))
        .filter_map(|_| timer.sample(|| chain.advance(SAMPLE_LOADS)))
        .map(|took| took.as_nanos() as f64 / SAMPLE_LOADS as f64)
        .collect();
    timer.samples_kept += kept.len() as u64;
    (!kept.is_empty()).then(|| median(&mut kept))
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
