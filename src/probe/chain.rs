//! A random cycle through cache lines, in which each load gives the address of the next.

use std::hint::black_box;
use std::time::Duration;

use super::ProbeError;
use super::arena::LINE_BYTES;
use super::timer::Timer;

type Word = [u8; 8];
const WORDS_IN_LINE: usize = LINE_BYTES / size_of::<Word>();
/// The share of a shared cache that a chase can hold depends on its pace, so the quick lap
/// that warms the lines is followed by some of the real thing.
const SETTLE: Duration = Duration::from_millis(10);

/// Nanoseconds a load, over a cycle of `count` lines. The `n`th is line `line_of(n)` of `memory`.
pub fn latency_ns(
    memory: &mut [u8],
    count: usize,
    line_of: impl Fn(usize) -> usize,
    timer: &mut Timer,
) -> Result<f64, ProbeError> {
    let (words, _) = memory.as_chunks_mut();
    let order = shuffled(count, fastrand::u64(..)).map(|n| line_of(n) * WORDS_IN_LINE);
    let mut at = link(words, order.clone());
    timer.check_deadline()?;
    // These loads do not wait for each other, so a whole lap is cheap even in DRAM. It leaves
    // the caches as a lap of the chase would.
    black_box(order.fold(0, |sum, word| sum ^ u64::from_ne_bytes(words[word])));
    timer.ns_per_unit(SETTLE, |loads| at = chase(words, at, loads))
}

/// Points each word of `order` at the next, and the last at the first, which it returns.
fn link(words: &mut [Word], mut order: impl Iterator<Item = usize>) -> usize {
    let first = order.next().unwrap_or(0);
    let last = order.fold(first, |from, to| {
        words[from] = (to as u64).to_ne_bytes();
        to
    });
    words[last] = (first as u64).to_ne_bytes();
    first
}

/// Only the load is on the critical path, so bounds checks and optimisation level do not show.
#[inline(never)]
fn chase(words: &[Word], mut at: usize, loads: usize) -> usize {
    for _ in 0..loads {
        at = u64::from_ne_bytes(words[at]) as usize;
    }
    black_box(at)
}

/// Each of `0..count` once, in an order that no prefetcher follows. It is computed, since a
/// stored order would take memory and cache from the chain.
fn shuffled(count: usize, seed: u64) -> impl Iterator<Item = usize> + Clone {
    let span = count.next_power_of_two() as u64;
    let (mask, shift) = (span - 1, span.ilog2() / 2 + 1);
    // Adding, multiplying by an odd number and folding the high bits down each permute `0..span`.
    let round = move |value: u64, key: u64| {
        let value = value.wrapping_add(key).wrapping_mul(0x9E37_79B9_7F4A_7C15) & mask;
        value ^ (value >> shift)
    };
    (0..span)
        .map(move |n| round(round(round(n, seed), seed >> 21), seed >> 42) as usize)
        .filter(move |&n| n < count)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    proptest::proptest! {
        #[test]
        fn a_chain_is_one_cycle_through_every_word(count in 1..3000usize, seed: u64) {
            let mut words = vec![Word::default(); count];
            let first = link(&mut words, shuffled(count, seed));
            let mut at = first;
            let mut seen = HashSet::new();
            for _ in 0..count {
                at = chase(&words, at, 1);
                seen.insert(at);
            }
            proptest::prop_assert_eq!((at, seen.len()), (first, count));
        }
    }

    #[test]
    fn the_order_has_no_stride_and_seldom_stays_in_a_page() {
        for seed in [0, 1, u64::MAX, 0x1234_5678_9ABC_DEF0] {
            let order: Vec<_> = shuffled(1 << 16, seed).collect();
            let steps = || order.windows(2).map(|pair| (pair[0], pair[1]));
            let strides: HashSet<_> = steps().map(|(from, to)| to.wrapping_sub(from)).collect();
            // A true shuffle gives about 48,000 and 63.
            assert!(strides.len() > 45_000, "{} strides", strides.len());
            assert!(steps().filter(|(from, to)| from / 64 == to / 64).count() < 130);
        }
    }
}
