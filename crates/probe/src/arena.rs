//! The memory that the probes run over, resident before anything is timed.

use std::ops::Range;

use memmap2::{Advice, MmapMut};
use procfs::process::Process;

use super::ProbeError;
use super::timer::Timer;

pub const HUGE_PAGE_BYTES: u64 = 2 << 20;
pub const LINE_BYTES: usize = 64;
/// The share of an arena that must be on huge pages for it to count as huge.
const HUGE_SHARE: f64 = 0.9;

#[derive(Clone, Copy)]
pub enum Pages {
    Small,
    /// Transparent huge pages, if granted. The reserved pool is left to the database.
    Huge,
}

pub struct Arena {
    map: MmapMut,
    used: Range<usize>,
}

impl Arena {
    pub fn new(bytes: u64, pages: Pages, timer: &Timer) -> Result<Self, ProbeError> {
        let (length, huge_page) = (bytes as usize, HUGE_PAGE_BYTES as usize);
        // Untouched padding at both ends aligns the arena, and gives it its own entry in smaps.
        let mut map = MmapMut::map_anon(length + 2 * huge_page)
            .map_err(|cause| ProbeError::Map { bytes, cause })?;
        let start = huge_page - map.as_ptr().addr() % huge_page;
        let advice = match pages {
            Pages::Small => Advice::NoHugePage,
            Pages::Huge => Advice::HugePage,
        };
        // A kernel without huge pages refuses either advice, and smaps then shows no huge pages.
        let _ = map.advise_range(advice, start, length);

        let used = start..start + length;
        let page_bytes = rustix::param::page_size();
        for stretch in map[used.clone()].chunks_mut(huge_page) {
            timer.check_deadline()?;
            // Make each page unique, or a host that merges equal pages would shrink the arena.
            for page in stretch.chunks_mut(page_bytes) {
                page[8..16].copy_from_slice(&fastrand::u64(..).to_ne_bytes());
            }
        }
        Ok(Self { map, used })
    }

    pub fn size_bytes(&self) -> usize {
        self.used.len()
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.map[self.used.clone()]
    }

    pub fn is_on_huge_pages(&self) -> bool {
        let start = (self.map.as_ptr().addr() + self.used.start) as u64;
        let huge_bytes = || {
            let maps = Process::myself().ok()?.smaps().ok()?;
            let map = maps.iter().find(|map| map.address.0 == start)?;
            map.extension.map.get("AnonHugePages").copied()
        };
        huge_bytes().is_some_and(|bytes| bytes as f64 >= HUGE_SHARE * self.used.len() as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arena_is_aligned_and_small_pages_are_not_called_huge() {
        let mut arena = Arena::new(2 * HUGE_PAGE_BYTES, Pages::Small, &Timer::start()).unwrap();
        assert_eq!(arena.bytes().len() as u64, 2 * HUGE_PAGE_BYTES);
        assert_eq!(arena.bytes().as_ptr().addr() as u64 % HUGE_PAGE_BYTES, 0);
        assert!(!arena.is_on_huge_pages());
    }
}
