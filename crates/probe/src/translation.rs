//! Measures the time that a TLB miss adds to a load.
//!
//! A chase over many pages is compared with one over as many lines packed together. That is
//! translation only while both find their lines in the cache. A long chain comes back to a line
//! so seldom that other cores and guests evict it, and the miss would be taken for translation.
//!
//! `equal_footprint_ns` is the difference between those two chases, with the spread one on small
//! pages. Each chase counts with its fastest lap, and the figure is the median of the rounds.
//! `small_against_huge_ns` is that figure less the same one on huge pages. Both are differences, so
//! noise can make them negative.
//!
//! The page tables stay in the cache here. A TLB miss costs more when they come from DRAM, as they
//! can under a large working set or a contended cache. On a contended host the probe can read high,
//! probably because the spread chase's page tables are evicted during the packed one's turn. An
//! arena under 256 MiB puts the pages closer together, which can give a lower time.

use super::arena::{Arena, LINE_BYTES, Pages};
use super::chain::Chain;
use super::timer::{Timer, median};
use super::{ProbeError, Repeats, Translation};

/// This is twice the entries of the largest TLB, and a lap still takes well under a millisecond.
const PAGES: usize = 8192;
/// The pages are at most this far apart, which gives each its own cache line of the page table.
const LARGEST_STRIDE: usize = 8;
/// The sets of the largest L2 repeat after this many pages.
const PAGES_IN_WAY: usize = 32;
const ROUNDS: usize = 7;
const LAPS: usize = 48;
const FEWEST_LAPS: usize = 4;
const SAMPLE_LOADS: usize = 2048;

/// Consumes the sweep's arena, which must be freed before the one on small pages is mapped.
pub fn measure(
    arena: Arena,
    huge_pages: bool,
    timer: &mut Timer,
    repeats: &mut Repeats,
) -> Result<Translation, ProbeError> {
    let page_bytes = rustix::param::page_size();
    let stride = (arena.size_bytes() / page_bytes / PAGES).clamp(1, LARGEST_STRIDE);
    let span_bytes = (PAGES * stride * page_bytes).min(arena.size_bytes());
    let pages = span_bytes / page_bytes / stride;
    let mut packed = Arena::new((pages * LINE_BYTES) as u64, Pages::Small, timer)?;
    let mut packed = Chain::new(packed.bytes(), pages, |line| line);
    let mut rounds_ns = |mut arena: Arena, timer: &mut Timer| {
        // Each round takes other pages, so that no one placement in the caches decides.
        let round_ns = |round| {
            let line_of = |nth| line_in(nth, stride, round, page_bytes / LINE_BYTES);
            let mut spread = Chain::new(arena.bytes(), pages, line_of);
            Ok(fastest_ns(&mut spread, timer)? - fastest_ns(&mut packed, timer)?)
        };
        (0..ROUNDS).map(round_ns).collect::<Result<_, _>>()
    };

    if let Some(arena) = huge_pages.then_some(arena) {
        repeats.on_huge_pages_ns = rounds_ns(arena, timer)?;
    }
    let on_small = Arena::new(span_bytes as u64, Pages::Small, timer)?;
    repeats.on_small_pages_ns = rounds_ns(on_small, timer)?;
    let on_small_ns = median(&mut repeats.on_small_pages_ns);
    Ok(Translation {
        pages: pages as u64,
        small_against_huge_ns: huge_pages
            .then(|| on_small_ns - median(&mut repeats.on_huge_pages_ns)),
        equal_footprint_ns: on_small_ns,
    })
}

/// Returns the time of a load in the fastest lap, as a disturbance can only add data misses.
fn fastest_ns(chain: &mut Chain, timer: &mut Timer) -> Result<f64, ProbeError> {
    let mut laps = Vec::new();
    while laps.len() < if timer.is_late() { FEWEST_LAPS } else { LAPS } {
        timer.check_deadline()?;
        laps.extend(lap_ns(chain, timer));
    }
    Ok(laps.into_iter().fold(f64::INFINITY, f64::min))
}

/// Returns the mean time of a load in one lap, or `None` if every sample was preempted.
fn lap_ns(chain: &mut Chain, timer: &mut Timer) -> Option<f64> {
    let kept: Vec<_> = (0..PAGES / SAMPLE_LOADS)
        .filter_map(|_| timer.sample(|| chain.advance(SAMPLE_LOADS)))
        .map(|took| took.as_nanos() as f64 / SAMPLE_LOADS as f64)
        .collect();
    timer.samples_kept += kept.len() as u64;
    (!kept.is_empty()).then(|| kept.iter().sum::<f64>() / kept.len() as f64)
}

/// The `nth` line of the chain, in one of the `nth` group of `stride` pages. A fixed page or offset
/// would crowd a few sets of the TLB or the cache, and so would a period that is a power of two.
fn line_in(nth: usize, stride: usize, round: usize, lines_in_page: usize) -> usize {
    let period = lines_in_page - 1;
    let page = nth * stride + (nth / period * stride / PAGES_IN_WAY + round) % stride;
    page * lines_in_page + nth % period
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_has_its_own_page_and_they_spread_over_the_sets_of_any_cache() {
        for (stride, round) in [(8, 0), (8, 5), (4, 1), (2, 6), (1, 3)] {
            for sets in [64, 1024, 2048] {
                let mut lines_in_set = vec![0; sets];
                for nth in 0..PAGES {
                    let line = line_in(nth, stride, round, 64);
                    assert_eq!(line / 64 / stride, nth);
                    lines_in_set[line % sets] += 1;
                }
                let fullest = lines_in_set.into_iter().max().unwrap();
                let even = PAGES / sets * 64 / 63;
                assert!(fullest <= even + 2, "{stride} {sets}: {fullest}");
            }
        }
    }
}
