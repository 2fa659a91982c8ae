//! A random cycle through cache lines, in which each load gives the address of the next.
//!
//! The hot loops are `while` loops: a dev build calls a range's `next` out of line, which takes
//! five times as long as a load from L1.

use std::hint::black_box;

use super::arena::LINE_BYTES;

type Word = [u8; 8];
const WORDS_IN_LINE: usize = LINE_BYTES / size_of::<Word>();

pub struct Chain<'a> {
    words: &'a [Word],
    at: usize,
}

impl<'a> Chain<'a> {
    /// A warmed cycle of `count` lines, of which the `n`th is line `line_of(n)` of `memory`.
    pub fn new(memory: &'a mut [u8], count: usize, line_of: impl Fn(usize) -> usize) -> Self {
        let (words, _) = memory.as_chunks_mut();
        let order = Shuffle {
            count,
            seed: fastrand::u64(..),
        };
        let word_of = |n| line_of(n) * WORDS_IN_LINE;
        let at = link(words, order, word_of);
        // These loads do not wait for each other, so a whole lap is cheap even in DRAM. It
        // leaves the caches as a lap of the chase would.
        let mut sum = 0;
        order.each(|n| sum ^= words[word_of(n)][0]);
        black_box(sum);
        Self { words, at }
    }

    pub fn advance(&mut self, loads: usize) {
        self.at = chase(self.words, self.at, loads);
    }
}

/// Points each word at the next in `order`, and the last at the first, which it returns.
fn link(words: &mut [Word], order: Shuffle, word_of: impl Fn(usize) -> usize) -> usize {
    let mut ends = None;
    order.each(|n| {
        let to = word_of(n);
        let (first, from) = if let Some(ends) = ends {
            ends
        } else {
            (to, to)
        };
        words[from] = (to as u64).to_ne_bytes();
        ends = Some((first, to));
    });
    let (first, last) = ends.unwrap_or_default();
    words[last] = (first as u64).to_ne_bytes();
    first
}

#[inline(never)]
fn chase(words: &[Word], mut at: usize, mut loads: usize) -> usize {
    while loads > 0 {
        at = u64::from_ne_bytes(words[at]) as usize;
        loads -= 1;
    }
    black_box(at)
}

/// Each of `0..count` once, in an order that no prefetcher follows. It is computed, since a
/// stored order would take memory and cache from the chain.
#[derive(Clone, Copy)]
struct Shuffle {
    count: usize,
    seed: u64,
}

impl Shuffle {
    fn each(self, mut visit: impl FnMut(usize)) {
        let Self { count, seed } = self;
        let span = count.next_power_of_two() as u64;
        let (mask, shift) = (span - 1, span.ilog2() / 2 + 1);
        // Adding, multiplying by an odd number and folding the high bits down are all bijections.
        let round = |value: u64, key: u64| {
            let value = value.wrapping_add(key).wrapping_mul(0x9E37_79B9_7F4A_7C15) & mask;
            value ^ (value >> shift)
        };
        let mut step = 0;
        while step < span {
            let n = round(round(round(step, seed), seed >> 21), seed >> 42) as usize;
            if n < count {
                visit(n);
            }
            step += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    proptest::proptest! {
        #[test]
        fn a_chain_is_one_cycle_through_every_word(count in 1..3000usize, seed: u64) {
            let mut words = vec![Word::default(); count];
            let first = link(&mut words, Shuffle { count, seed }, |n| n);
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
            let mut order = Vec::new();
            Shuffle {
                count: 1 << 16,
                seed,
            }
            .each(|n| order.push(n));
            let steps = || order.windows(2).map(|pair| (pair[0], pair[1]));
            let strides: HashSet<_> = steps().map(|(from, to)| to.wrapping_sub(from)).collect();
            // A true shuffle gives about 48,000 strides, and 63 steps within a page.
            assert!(strides.len() > 45_000, "{} strides", strides.len());
            assert!(steps().filter(|(from, to)| from / 64 == to / 64).count() < 130);
        }
    }
}
